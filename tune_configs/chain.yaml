# DeepChain on a log of the funnel. Put `log: clicks.parquet` in place of `simulate` for a log with a `page` column.
task: chain
simulate: {env: funnel, visits: 20000}
agent: {validations: 6}

search:
  lr: {low: 0.001, high: 0.008, log: true}
  gamma: [0.95, 0.98, 0.995]
  exploration: [0.05, 0.15, 0.3]
scheduler: asha
trials: 6
