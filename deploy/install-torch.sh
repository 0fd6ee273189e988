#!/usr/bin/env bash
# install-torch.sh PYTHON [REQUIREMENT]
# Without an NVIDIA GPU, prefer a CPU build of torch: the default one brings gigabytes of CUDA.
set -euo pipefail
python=$1
requirement=${2:-torch}

install() { "$python" -m pip install --quiet "$@"; }

# uv knows where PyTorch keeps its CPU builds. It is borrowed for this one step.
install_from_pytorch() (
  tools=$(mktemp -d)
  trap 'rm -rf "$tools"' EXIT
  install --target "$tools" 'uv>=0.7' &&
    "$tools/bin/uv" pip install --quiet --no-cache --no-deps --python "$python" \
      --torch-backend cpu "$requirement"
)

if "$python" -m pip show --quiet torch 2>/dev/null; then
  exit 0
fi
if ! nvidia-smi -L >/dev/null 2>&1; then
  # First a wheel that pip is set up to find on this machine.
  install --no-deps --no-index "$requirement" 2>/dev/null || install_from_pytorch ||
    echo "No CPU build of $requirement can be had, so the default one is installed." >&2
fi
install "$requirement"
