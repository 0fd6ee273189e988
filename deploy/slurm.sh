#!/usr/bin/env bash
# Runs one ksect command on the nodes of a Slurm job. From ksect's clone, with its environment
# active:
#
#   sbatch --nodes 4 --gpus-per-node 8 deploy/slurm.sh bisect /path/to/bisect.yaml
#
# KSECT_DEPLOY        this folder, which all nodes must see      deploy
# KSECT_NODE_OPTIONS  options of node.py, such as --resources '{"NPU": 8}'
#
#SBATCH --job-name ksect
#SBATCH --exclusive
#SBATCH --ntasks-per-node 1
#SBATCH --signal B:TERM@120
set -euo pipefail

node_py=$(realpath -e "${KSECT_DEPLOY:-deploy}/node.py")
python=$(command -v python)
mapfile -t hosts < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=${hosts[0]} # where this script runs
folder=/tmp/ksect-job-$SLURM_JOB_ID
options=()
eval "options=(${KSECT_NODE_OPTIONS:-})"

# In the environment, which srun passes on, the token touches no disk.
RAY_AUTH_TOKEN=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_ADDRESS=${KSECT_HEAD:-$head:$((20000 + SLURM_JOB_ID % 10000))}

steps=()
stop_nodes() {
  kill "${steps[@]}" 2>/dev/null || true
  wait
  srun --overlap rm -rf "$folder"
}
trap stop_nodes EXIT

for host in "${hosts[@]}"; do
  role=worker
  [[ $host != "$head" ]] || role='head'
  srun --overlap --nodes 1 --ntasks 1 --nodelist "$host" --cpu-bind none \
    "$python" "$node_py" "$role" "$RAY_ADDRESS" --folder "$folder" "${options[@]}" >&2 &
  steps+=($!)
done
until (: <>"/dev/tcp/${RAY_ADDRESS/://}") 2>/dev/null; do
  kill -0 "${steps[0]}"
  sleep 1
done

# Two minutes before the time limit, ksect gets SIGTERM and prints the command that resumes.
"$python" -m ksect "$1" --wait-for-nodes "${#hosts[@]}" "${@:2}" &
driver=$!
trap 'kill $driver; wait $driver; exit' TERM
wait $driver
