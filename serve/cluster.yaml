# Serves the run that a sweep wrote to the cluster's shared folder. See docs/cluster.md.
http_options:
  host: 127.0.0.1 # reach it with `ray exec`, or through SSH
  port: 8000

applications:
  - name: rlrecsys
    import_path: rlrecsys.serving.application:build
    args:
      run: /mnt/shared/run
      store: ~/rlrecsys-store.sqlite # SQLite is unsafe on a network folder; for more nodes, use PostgreSQL
    deployments:
      - name: Recommendations
        ray_actor_options:
          resources: {"node:__internal_head__": 0.001} # beside its store, on the one node that stays
