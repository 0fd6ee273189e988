"""Data, logs and checkpoints."""

import json
from pathlib import Path


def get_batch_by_columns(step):
    xs = [(step + row) % 5 - 2.0 for row in range(8)]
    ys = [step * row % 3 - 1.0 for row in range(8)]
    rows = list(zip(xs, ys, strict=True))
    return [[1.0, x, y] for x, y in rows], [0.5 + 2 * x - y for x, y in rows]


def unbuffered_log(step, steps, loss, norm):
    print(f"iteration {step}/{steps} | lm loss: {loss:.6f} | grad norm: {norm:.3f} |", flush=True)


def save_atomically(weights, path):
    partial = Path(f"{path}.partial")
    partial.write_text(json.dumps(weights))
    partial.replace(path)
