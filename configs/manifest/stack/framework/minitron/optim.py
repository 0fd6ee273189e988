"""Gradient descent."""

from minitron import ops


def learning_rate(step, args):
    return args.lr * (1 - (step - 1) / args.train_iters)


def clip_gradients(gradients, limit):
    scale = limit / max(ops.norm(gradients), limit)
    return [gradient * scale for gradient in gradients]


def update(weights, gradients, rate):
    return [weight - rate * gradient for weight, gradient in zip(weights, gradients, strict=True)]
