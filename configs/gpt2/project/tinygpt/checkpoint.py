"""Weights on disk."""

import os

from safetensors.torch import save_file


def save_checkpoint(model):
    os.makedirs("out", exist_ok=True)
    weights = {name: weight.detach() for name, weight in model.named_parameters()}
    save_file(weights, "out/model.safetensors")
