#!/bin/bash
# Like most launchers, this sends each worker's output to a file.
set -eu
mkdir -p logs
python pretrain.py --train-iters 5 --use-fused-ops >logs/worker_0.log 2>&1
