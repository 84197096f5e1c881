# A cluster on AWS. Fill in the four CHANGE-ME values (docs/cluster.md says how), then run from this folder:
#   ray up -y cluster.yaml
# It passes Ray's schema check, but has not been run on AWS.
cluster_name: rlrecsys
max_workers: 10
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # an idle worker is terminated, so that its disk costs nothing

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 8}
    node_config:
      <<: &every_node
        ImageId: ami-CHANGE-ME # Ubuntu 24.04 with NVIDIA's driver
        # Your own group. The one that Ray would make opens SSH to the world.
        SecurityGroupIds: [sg-CHANGE-ME]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}}]
      InstanceType: m7i.2xlarge
      # Your own role. The one that Ray would make has full access to EC2 and S3.
      IamInstanceProfile: {Name: head-CHANGE-ME}
  cpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8}
    node_config:
      <<: *every_node
      InstanceType: m7i.2xlarge
      InstanceMarketOptions: {MarketType: spot} # a trial that loses its node goes on elsewhere
  gpu_worker:
    min_workers: 0
    max_workers: 2
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *every_node
      InstanceType: g6.2xlarge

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
  # A new node updates its own packages first, and `apt-get update` cannot be told to wait for the lock.
  - for attempt in $(seq 60); do sudo apt-get update && break; sleep 10; done
  - sudo apt-get -o DPkg::Lock::Timeout=600 install -y nfs-common python3-venv
  # Shared storage: an EFS file system.
  - >-
    sudo mkdir -p /mnt/shared && (mountpoint -q /mnt/shared ||
    sudo mount -t nfs4 -o nfsvers=4.1,hard,noresvport fs-CHANGE-ME.efs.us-west-2.amazonaws.com:/ /mnt/shared) &&
    sudo chown ubuntu /mnt/shared
  - bash ~/rlrecsys-src/cluster/install.sh
head_setup_commands:
  - pip install --quiet boto3 # for the autoscaler

head_start_ray_commands:
  - bash ~/rlrecsys-src/cluster/start.sh --head --autoscaling-config ~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - bash ~/rlrecsys-src/cluster/start.sh --address $RAY_HEAD_IP:6379
