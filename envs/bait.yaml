# Bait pays 1 and ends the visit; the optimum is 3.4.
world: bait
steps: 5
