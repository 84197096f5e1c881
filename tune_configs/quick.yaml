# A first sweep, with no data file: it writes a small shop's log and trains on that. See docs/sweeps.md.
simulate: {env: shop, visits: 4000}
algo: ppo
user_model: {updates: 300}
simulator: {judge_slates: 5000}
agent: {steps: 150000, validations: 6}

search:
  lr: {low: 0.0003, high: 0.01, log: true}
  gamma: [0.8, 0.9, 0.95]
scheduler: asha
trials: 6
