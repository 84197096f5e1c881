# For `serve run serve/config.yaml` and `serve deploy serve/config.yaml`. See docs/serving.md.
http_options:
  host: 127.0.0.1 # another address needs RLRECSYS_API_KEY, and Ray's own default is every interface
  port: 8000

applications:
  - name: rlrecsys
    import_path: rlrecsys.serving.application:build
    args:
      run: run # on a cluster, an absolute path that every node can read
      explore: 0 # likewise store, explore_among, cache and cache_seconds
    deployments:
      - name: Recommendations
        num_replicas: 1 # each takes one CPU; on several nodes, the store must be PostgreSQL
        max_surge_percent: 100 # on an update, new replicas start before the old ones stop
