# For `serve run serve/config.yaml` and `serve deploy serve/config.yaml`. See docs/serving.md.
http_options:
  host: 127.0.0.1 # another address needs RLRECSYS_API_KEY, and Ray's own default is every interface
  port: 8000

applications:
  - name: rlrecsys
    import_path: rlrecsys.serving.application:build
    args:
      run: run # on a cluster, an absolute path that every node can read
      store: ~/rlrecsys-store.sqlite # SQLite is unsafe on a shared folder. Without this line, RLRECSYS_STORE counts.
      explore: 0 # likewise explore_among, cache, cache_seconds and retention_days
    deployments:
      - name: Recommendations
        num_replicas: 1 # each takes one CPU
        max_surge_percent: 100 # on an update, new replicas start before the old ones stop
        ray_actor_options:
          resources: {"node:__internal_head__": 0.001} # beside the store; remove this with PostgreSQL
