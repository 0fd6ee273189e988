"""The training loop."""

import json
from pathlib import Path

from minitron import model, ops, optim
from minitron.arguments import get_args


def training_log(step, steps, loss, norm):
    print(f"iteration {step}/{steps} | lm loss: {loss:.6f} | grad norm: {norm:.3f} |")


def save_checkpoint(weights, path):
    Path(path).write_text(json.dumps(weights))


def pretrain():
    args = get_args()
    weights = [0.0, 0.0, 0.0]
    for step in range(1, args.train_iters + 1):
        loss, gradients = model.loss_and_gradients(weights, *model.get_batch(step))
        clipped = optim.clip_gradients(gradients, args.clip_grad)
        weights = optim.update(weights, clipped, optim.learning_rate(step, args))
        training_log(step, args.train_iters, loss, ops.norm(gradients))
    if args.save:
        save_checkpoint(weights, args.save)
