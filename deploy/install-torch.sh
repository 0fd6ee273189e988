#!/usr/bin/env bash
# install-torch.sh PYTHON [REQUIREMENT]
# Without an NVIDIA GPU, prefer a CPU build of torch: the default one brings gigabytes of CUDA.
set -euo pipefail
python=$1
requirement=${2:-torch}

install() { "$python" -m pip install --quiet "$@"; }

if "$python" -m pip show --quiet torch 2>/dev/null; then
  exit 0
fi
if ! nvidia-smi -L >/dev/null 2>&1; then
  # First a wheel that pip is set up to find on this machine, then PyTorch's own CPU builds.
  install --no-deps --no-index "$requirement" 2>/dev/null ||
    install --no-deps --retries 0 --timeout 15 \
      --index-url "${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cpu}" "$requirement" ||
    echo "No CPU build of $requirement can be had, so the default one is installed." >&2
fi
install "$requirement"
