# HRL4Ba's agents, on baskets with planted noise. For your own purchases, put `log: FILE` in place of `env`.
# All trials share one recommender, so `base`, `recommender` and `inspected` are set and not searched.
env: noisy-baskets
algo: hrl4ba
agent: {steps: 40000, validations: 4}

search:
  lr: {low: 0.003, high: 0.03, log: true}
  caution: {low: 0.003, high: 0.1, log: true}
  recalled: [20, 30, 50]
scheduler: asha
trials: 8
