# A cluster of your own Linux machines. Put in their addresses, the user and the key, then run from the
# checkout's top folder:
#   ray up -y cluster/own-machines.yaml
# Each machine needs the same Python (3.11 or later), rsync, and one shared folder at /mnt/shared.
# Starting stops any other Ray on them. See docs/cluster.md.
cluster_name: rlrecsys
auth_mode: token

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11]

auth:
  ssh_user: ubuntu
  ssh_private_key: ~/.ssh/rlrecsys # Ray copies it to the head, so make one for this purpose

# Named one by one, since Ray reads all that it mounts, and would read .venv too.
file_mounts:
  ~/rlrecsys-src/cluster: cluster
  ~/rlrecsys-src/envs: envs
  ~/rlrecsys-src/rlrecsys: rlrecsys
  ~/rlrecsys-src/serve: serve
  ~/rlrecsys-src/tune_configs: tune_configs
  ~/rlrecsys-src/constraints.txt: constraints.txt
  ~/rlrecsys-src/pyproject.toml: pyproject.toml
  ~/rlrecsys-src/README.md: README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - bash ~/rlrecsys-src/cluster/install.sh

head_start_ray_commands:
  # The head's record of an earlier cluster would pass its workers off as running.
  - rm -f ${RAY_TMPDIR:-/tmp}/ray/cluster-*.state
  # The newer autoscaler never starts this provider's workers.
  - RAY_enable_autoscaler_v2=0 bash ~/rlrecsys-src/cluster/start.sh --head --autoscaling-config ~/ray_bootstrap_config.yaml
  - python ~/rlrecsys-src/cluster/await_workers.py
worker_start_ray_commands:
  - bash ~/rlrecsys-src/cluster/start.sh --address $RAY_HEAD_IP:6379
