# The demo's shop. Every key but `world` is optional; rlrecsys/envs/shop.py defines the dynamics.
world: shop
items: 200
topics: 8
slate_size: 4
bait_share: 0.25
temptation: 1.0
boredom: 0.5
disappointment: 0.6
