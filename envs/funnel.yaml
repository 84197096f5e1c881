# Entrance, item pages and a cart. Every key but `world` is optional; rlrecsys/envs/chain/funnel.py has the dynamics.
world: funnel
items: 200
topics: 6
slate_sizes: [4, 3, 2]
