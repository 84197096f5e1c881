# Several methods and their settings at once: rlrecsys sweep tune_configs/methods.yaml --out run
simulate: {env: shop, visits: 2000}
algo: [ease, item-knn, sequential-rules]
search:
  ridge: {low: 10.0, high: 5000.0, log: true}
  item-knn.neighbours: [20, 100, 300]
  decay: {low: 0.0, high: 1.0}
scheduler: optuna
trials: 12
