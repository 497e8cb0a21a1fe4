# A Ray cluster on AWS: a small head, and spot GPU workers that start when a search needs them and
# terminate five minutes after. Edit the two lines marked EDIT. Then, in the root of a checkout:
#
#     aws cloudformation deploy --region us-east-1 --stack-name tst-search \
#         --template-file aws-stack.yaml --capabilities CAPABILITY_IAM
#     tst-search check-aws cluster.yaml
#     ray up cluster.yaml
#     ray exec cluster.yaml "tst-search run yelp-gpu --data yelp --out s3://BUCKET/yelp --address auto"
#     aws s3 sync s3://BUCKET/yelp runs/yelp
#     ray down cluster.yaml
#
# This file has never been run on AWS. docs/clusters.md says what has.

cluster_name: tst-search  # also the stack's name, and the prefix of its launch templates
max_workers: 8            # EDIT: the most GPUs to pay for at once
upscaling_speed: 100      # start all that a search asks for at once
idle_timeout_minutes: 5
auth_mode: token          # `ray up` copies your ~/.ray/auth_token to each node

# Ray's own security group admits SSH from outside, and nothing else.
provider:
  type: aws
  region: us-east-1       # EDIT: the stack's
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}   # it runs no trials
    node_config:
      LaunchTemplate: {LaunchTemplateName: tst-search-head, Version: $Latest}  # image and role
      InstanceType: m6i.xlarge
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true}}
  gpu:
    min_workers: 0
    resources: {}         # Ray looks up the instance type's
    node_config:
      LaunchTemplate: {LaunchTemplateName: tst-search-worker, Version: $Latest}
      InstanceType: g5.2xlarge
      InstanceMarketOptions: {MarketType: spot}  # delete this line for on-demand instances
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings: *disk
      # A raylet exits when it loses the head. The worker terminates itself after 5 minutes
      # without one, or 40 after boot, which allows for the setup commands.
      InstanceInitiatedShutdownBehavior: terminate
      UserData: |
        #cloud-config
        write_files:
          - path: /var/lib/cloud/scripts/per-boot/tst-search-watchdog
            permissions: "0755"
            content: |
              #!/bin/bash
              exec > /dev/null 2>&1  # cloud-init waits for an open output
              for ((polls_left = 240; polls_left > 0; polls_left--)); do
                sleep 10
                if pgrep -x raylet; then polls_left=31; fi
              done && poweroff &

# Only the package. The paths are relative to the shell, not to this file.
file_mounts:
  ~/tst-search/README.md: README.md
  ~/tst-search/constraints.txt: constraints.txt
  ~/tst-search/pyproject.toml: pyproject.toml
  ~/tst-search/search_spaces: search_spaces
  ~/tst-search/trainables: trainables
  ~/tst-search/tst_search: tst_search
rsync_exclude: [__pycache__]

initialization_commands:
  # At first boot another process holds apt's locks, and `apt-get update` cannot wait for them.
  - timeout 15m bash -c 'until sudo apt-get update && sudo apt-get install --yes pipx; do sleep 10; done'
  - pipx run uv python install 3.14

setup_commands:
  - $(readlink -f "$(command -v python3.14)") -m venv ~/.tst-search
  - cd ~/tst-search && ~/.tst-search/bin/python -m pip install --quiet --constraint constraints.txt ".[cluster]"
  - grep -qs '.tst-search/bin' ~/.bash_profile || echo '[ ! -f ~/.profile ] || . ~/.profile; export PATH=~/.tst-search/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:' >> ~/.bash_profile
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --head --num-cpus=0 --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
