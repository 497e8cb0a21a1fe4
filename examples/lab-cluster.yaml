# A Ray cluster of your own machines. Each needs sshd, rsync, and `python3.14` with venv: the same
# release on all. Edit the lines marked EDIT. Then, in the root of a checkout:
#
#     ray up examples/lab-cluster.yaml
#     ray exec examples/lab-cluster.yaml "tst-search run demo --out runs/demo --address auto"
#     ray rsync-down examples/lab-cluster.yaml runs/ runs/
#     ray down examples/lab-cluster.yaml
#
# `ray up` and `ray down` end every Ray process that the SSH user has on these machines.

cluster_name: tst-search-lab
auth_mode: token          # `ray up` copies your ~/.ray/auth_token to each node

provider:
  type: local
  head_ip: 192.0.2.10                     # EDIT: it runs no trials
  worker_ips: [192.0.2.11, 192.0.2.12]    # EDIT

auth:
  ssh_user: researcher                    # EDIT
  ssh_private_key: ~/.ssh/lab-cluster     # EDIT: a key for this alone, since the head gets a copy

# Only the package. The paths are relative to the shell, not to this file.
file_mounts:
  ~/tst-search/README.md: README.md
  ~/tst-search/constraints.txt: constraints.txt
  ~/tst-search/pyproject.toml: pyproject.toml
  ~/tst-search/search_spaces: search_spaces
  ~/tst-search/trainables: trainables
  ~/tst-search/tst_search: tst_search
rsync_exclude: [__pycache__]

setup_commands:
  - $(readlink -f "$(command -v python3.14)") -m venv ~/.tst-search
  - cd ~/tst-search && ~/.tst-search/bin/python -m pip install --quiet --constraint constraints.txt ".[cluster]"
  - grep -qs '.tst-search/bin' ~/.bash_profile || echo '[ ! -f ~/.profile ] || . ~/.profile; export PATH=~/.tst-search/bin:$PATH RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:' >> ~/.bash_profile
head_setup_commands: []
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  # Ray's newer autoscaler leaves one of the listed workers out.
  - export RAY_enable_autoscaler_v2=0; ulimit -n hard; ray start --head --num-cpus=0 --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
