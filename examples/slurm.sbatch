#!/bin/bash
# Starts Ray on a Slurm allocation, and runs a search on it. Activate the environment that has
# tst-search[cluster], on a file system that the nodes share. The arguments are those of `run`:
#
#     sbatch --gpus-per-node=1 examples/slurm.sbatch yelp-gpu --data yelp --out runs/yelp
#
# sbatch's own options override those below. Before the time limit, the search saves its state,
# and the job requeues itself and resumes. Slurm itself requeues a job that it preempts.

#SBATCH --job-name=tst-search
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail
max_requeues=50  # an epoch that is longer than --time would otherwise requeue forever

# Nodes are shared, so each attempt has its own token, ports and temporary directory.
RAY_AUTH_TOKEN=$(python -c "import secrets; print(secrets.token_hex(32))")
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:
export RAY_TMPDIR=/tmp/ray-$SLURM_JOB_ID-${SLURM_RESTART_COUNT:-0}
srun mkdir --mode=700 "$RAY_TMPDIR"
find_free_port() {
    python -c "import socket; print(socket.create_server(('', 0)).getsockname()[1])"
}
port=$(find_free_port)
address=$SLURMD_NODENAME:$port

ray_options=(
    --block --disable-usage-stats --num-cpus="$SLURM_CPUS_PER_TASK" --object-store-memory=1000000000
    --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0
)
if ((${SLURM_MEM_PER_NODE:-0})); then  # Ray would count the whole node's memory
    ray_options+=(--memory=$((SLURM_MEM_PER_NODE << 20)))
fi

# On preemption, Slurm sends SIGTERM to every process. The head has it blocked, since the search
# dies with its raylet, before it has saved. This script ends the head's process group,
# and Slurm ends the workers' job step. `ray stop` would end other jobs' processes too.
python -c "import os, signal, sys
os.setpgid(0, 0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.execvp('ray', sys.argv[1:])" ray start --head --port="$port" --include-dashboard=false \
    --ray-client-server-port="$(find_free_port)" "${ray_options[@]}" > /dev/null &
head_pid=$!
disown
trap 'kill -KILL -- "-$head_pid"' EXIT
until ray status --address="$address" > /dev/null 2>&1; do
    kill -0 "$head_pid"  # ends the job if the head has failed
    sleep 2
done
if worker_count=$((SLURM_JOB_NUM_NODES - 1)) && ((worker_count)); then
    srun --nodes="$worker_count" --ntasks="$worker_count" --exclude="$SLURMD_NODENAME" \
        --cpus-per-task="$SLURM_CPUS_PER_TASK" \
        ray start --address="$address" "${ray_options[@]}" > /dev/null &
fi

tst-search run "$@" --address="$address" &
search_pid=$!
is_near_time_limit=false
trap 'is_near_time_limit=true; kill -TERM "$search_pid"' USR1
trap : TERM  # on preemption or scancel, Slurm signals the search too: wait for it to save

while kill -0 "$search_pid" 2> /dev/null; do  # a trapped signal ends `wait` early
    wait "$search_pid" || true
done
wait "$search_pid" && status=0 || status=$?
if $is_near_time_limit && ((status > 2 && ${SLURM_RESTART_COUNT:-0} < max_requeues)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
