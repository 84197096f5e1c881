# Population-based training: the weakest trials copy the strongest, and vary their settings.
env: shop
algo: ppo
agent: {steps: 400000, validations: 12}

search:
  lr: {low: 0.0003, high: 0.02, log: true}
  gamma: {low: 0.8, high: 0.99}
scheduler: pbt
trials: 8 # the population
interval: 2 # validations between copies
