"""The figures of `ksect compare checkpoints A B`, in the narrowest type that gives them."""

import json
import sys

import torch
from safetensors import safe_open


def dot(a, b):
    """`a @ b` in float32 is wrong in the fourth digit at this size; `sum` adds pairwise."""
    return (a * b).sum()


figures = {}
with safe_open(sys.argv[1], "pt") as first, safe_open(sys.argv[2], "pt") as second:
    for name in first.offset_keys():
        a, b = first.get_tensor(name), second.get_tensor(name)
        if torch.equal(a, b):
            continue
        a, b = a.flatten().float(), b.flatten().float()
        error = (b - a).abs_()
        figures[name] = {
            "count": error.count_nonzero().item(),
            "max_abs": error.max().item(),
            "mean_abs": error.mean().item(),
            "cosine": (dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()).item(),
            "max_rel": error.div_(a.abs_()).nan_to_num_(0, torch.inf).max().item(),
        }
print(json.dumps(figures))
