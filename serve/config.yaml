# For `serve run serve/config.yaml` and `serve deploy serve/config.yaml`. See docs/serving.md.
http_options:
  host: 127.0.0.1 # the routes ask for no key, and Ray's own default is every interface
  port: 8000

applications:
  - name: rlrecsys
    import_path: rlrecsys.serving.application:build
    args:
      run: run # on a cluster, an absolute path that every node can read
    deployments:
      - name: Recommendations
        num_replicas: 1 # each takes one CPU
        max_surge_percent: 100 # on an update, new replicas start before the old ones stop
