"""Small checkpoints for tests, and the figures that plain torch gives for them."""

import json
import math

import pytest
import torch
from safetensors.torch import save_file

from ksect.jobs.parity.checkpoints.compare import compare
from ksect.jobs.parity.checkpoints.model import CheckpointOptions
from ksect.jobs.parity.tensors.tensor import DTYPES


def save(path, tensors):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".safetensors":
        save_file({name: each.contiguous().clone() for name, each in tensors.items()}, path)
    else:
        torch.save(tensors, path)
    return path


def save_shards(folder, tensors, count, pattern="model-{:05}-of-{:05}.safetensors"):
    names, weight_map = list(tensors), {}
    for number in range(count):
        shard = pattern.format(number + 1, count)
        save(folder / shard, {name: tensors[name] for name in names[number::count]})
        weight_map |= dict.fromkeys(names[number::count], shard)
    stem, suffix = pattern.partition("-")[0], pattern.rpartition(".")[2]
    index = folder / f"{stem}.{suffix}.index.json"
    index.write_text(json.dumps({"weight_map": weight_map}))
    return index


def save_header(path, header, data=b""):
    raw = json.dumps(header).encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(len(raw).to_bytes(8, "little") + raw + data)
    return path


def save_sparse(path, shapes, dtypes=None):
    """A valid file of zeros, of any size, that takes no room."""
    header, end = {}, 0
    for name, shape in shapes.items():
        dtype = (dtypes or {}).get(name) or "BF16"
        size = math.prod(shape) * DTYPES[dtype].bits // 8
        header[name] = {"dtype": dtype, "shape": list(shape), "data_offsets": [end, end + size]}
        end += size
    with save_header(path, header).open("r+b") as file:
        file.truncate(path.stat().st_size + end)
    return path


def compared(folder, a, b, suffix=".safetensors", **options):
    first, second = save(folder / f"a{suffix}", a), save(folder / f"b{suffix}", b)
    return compare(first, second, CheckpointOptions(**options))


def assert_agrees_with_torch(found, a, b, rtol=0.0, atol=0.0):
    wide = torch.complex128 if a.is_complex() else torch.float64
    a, b = a.to(wide).flatten(), b.to(wide).flatten()
    error = (b - a).abs()
    assert found.count == (error > atol + rtol * a.abs()).sum().item()
    assert found.elements == a.numel()
    assert found.max_abs == pytest.approx(error.max().item(), rel=2e-7, abs=0)
    assert found.max_rel == pytest.approx((error / a.abs())[error > 0].max().item(), rel=3e-7)
    assert found.mean_abs == pytest.approx(error.mean().item(), rel=1e-6, abs=0)
    cosine = (torch.vdot(a, b).real / (a.norm() * b.norm())).item()
    assert 1 - found.cosine == pytest.approx(1 - cosine, rel=1e-5, abs=1e-11)
