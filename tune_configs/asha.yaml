# Random draws, of which ASHA stops the weakest early.
env: shop # or `log: clicks.parquet`
algo: ppo
agent: {steps: 400000, validations: 12}

search:
  lr: {low: 0.0003, high: 0.02, log: true}
  gamma: [0.8, 0.9, 0.95, 0.99]
  width: [32, 64]
scheduler: asha
trials: 16
interval: 2 # cuts after 2 and 6 validations
reduction: 3 # each keeps a third
