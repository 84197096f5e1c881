# Five pages with stocks of their own, continuous tastes and trust. See rlrecsys/envs/chain/portal.py.
world: portal
items: 300
slate_sizes: [6, 4, 5, 3, 1]
