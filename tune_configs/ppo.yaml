# The default slate method, around its defaults, on a world. Put `log: clicks.parquet` in place of `env`.
env: shop
algo: ppo

search:
  lr: {low: 0.0005, high: 0.008, log: true}
  gamma: [0.9, 0.95, 0.98]
  trace: [0.5, 0.7, 0.9]
  entropy: {low: 0.0005, high: 0.03, log: true}
scheduler: asha
trials: 12
