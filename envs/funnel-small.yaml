# A funnel small enough that every slate can be enumerated, which checks its dynamic programme.
world: funnel
items: 16
topics: 2
slate_sizes: [3, 2, 2]
