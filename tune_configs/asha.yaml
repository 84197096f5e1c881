# Random draws, of which ASHA stops the weakest early.
env: interest-evolution # or `log: clicks.parquet`
algo: ppo
agent: {steps: 294912, validations: 8}

search:
  lr: {low: 0.0003, high: 0.02, log: true}
  gamma: [0.9, 0.95, 0.99, 0.995]
  width: [32, 64]
scheduler: asha
trials: 12
interval: 2 # cuts after 2 and 6 validations
reduction: 3 # each keeps a third
