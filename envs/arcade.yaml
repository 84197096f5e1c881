# Games or radio stations. Every key but `world` is optional; rlrecsys/envs/arcade.py defines the dynamics.
world: arcade
items: 200
slate_size: 4
drift: 0.1
arriving: 0.3
broken: 0.05
reward: {window: 8, dwell: 50, evenness: 50}
