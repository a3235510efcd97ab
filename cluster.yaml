# A keepseg cluster on AWS: a CPU head, and spot GPU workers that come and go with the work.
# docs/clusters.md explains it. Before `ray up cluster.yaml`, fill in the three CHANGE values, and
# build the wheel that the nodes install: `make wheel`.
cluster_name: keepseg
max_workers: 8
upscaling_speed: 4.0
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
  # Ray's own security group opens SSH to the world. With private addresses and a group of yours,
  # no port is open to it: reach the head over your VPN, or through a bastion.
  use_internal_ips: true

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No CPUs for Ray, so that no trainer is placed here.
    resources: {CPU: 0}
    node_config: &node
      InstanceType: m6i.xlarge
      # CHANGE: a group that admits its own members, and SSH from your network alone.
      SecurityGroupIds: [sg-00000000000000000]
      # CHANGE: a subnet with a NAT gateway, for the installs.
      SubnetIds: [subnet-00000000000000000]
      # CHANGE: a role that may read the data, write the results and, for the head, start nodes.
      IamInstanceProfile: {Name: keepseg}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *node
      InstanceType: g6.2xlarge
      InstanceMarketOptions: {MarketType: spot}

file_mounts:
  ~/keepseg-dist: ./dist
  # Made by `ray get-auth-token --generate`.
  ~/.ray/auth_token: ~/.ray/auth_token

# These replace Ray's defaults, which install a nightly Ray.
setup_commands:
  - test -d ~/keepseg-env || conda create -y -q -p ~/keepseg-env --override-channels -c conda-forge python=3.11
  - grep -q keepseg-env ~/.bashrc || echo 'export PATH=$HOME/keepseg-env/bin:$PATH RAY_AUTH_MODE=token' >> ~/.bashrc
head_setup_commands:
  # faiss-gpu cannot be imported without CUDA's libraries.
  - pip install -q boto3 "$(ls -t ~/keepseg-dist/keepseg-*.whl | head -n 1)[cpu]" ray==2.61.0
worker_setup_commands:
  - pip install -q "$(ls -t ~/keepseg-dist/keepseg-*.whl | head -n 1)[gpu]" ray==2.61.0

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats

# Results go to object storage, and so outlive the cluster:
#   ray dashboard cluster.yaml
#   keepseg submit experiment.yaml --out s3://BUCKET/runs --address http://127.0.0.1:8265
