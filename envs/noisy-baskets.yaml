# Baskets with planted noise, for `train --env` and `simulate`. See docs/baskets.md.
# Every key but `world` is optional; rlrecsys/envs/noisy_baskets.py defines the dynamics.
world: noisy-baskets
topics: 20
topic_size: 20
basket_size: 4
errand_chance: 0.3
errand_size: 6
wrapping_chance: 0.8
horizon: 8
