"""Schedules and clipping."""

import math


def linear_decay(step, args):
    return args.lr * (args.train_iters - step + 1) / args.train_iters


def cosine_decay(step, args):
    return args.lr * 0.5 * (1 + math.cos(math.pi * (step - 1) / args.train_iters))


def clip_in_one_pass(gradients, limit):
    return [max(-limit, min(limit, gradient)) for gradient in gradients]
