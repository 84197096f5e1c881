# Real effects and confounders, mixed at random. Another seed gives another mix.
world: generated
seed: 1
