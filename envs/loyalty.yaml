# No list changes who comes back. Loyal users stay longer and like the niche items.
world: generated
days: 28
leaving: -0.8
activity: 1.0
loyalty: 1.2
