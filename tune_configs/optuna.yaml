# Optuna's TPE proposes each trial from the earlier ones, and ASHA stops the weakest early.
env: shop
algo: cascade-dqn
agent: {steps: 200000, validations: 12}

search:
  lr: {low: 0.0001, high: 0.01, log: true}
  gamma: {low: 0.8, high: 0.99}
  width: {low: 32, high: 128, log: true}
scheduler: optuna
trials: 16
parallel: 4 # the fewer at once, the more each proposal knows
minutes: 30
