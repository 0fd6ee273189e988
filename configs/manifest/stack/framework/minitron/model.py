"""A linear model and its data."""

from minitron import ops


def get_batch(step):
    inputs = [[1.0, (step + row) % 5 - 2.0, step * row % 3 - 1.0] for row in range(8)]
    return inputs, [0.5 + 2 * x - y for _, x, y in inputs]


def loss_and_gradients(weights, inputs, targets):
    errors = [ops.dot(weights, row) - target for row, target in zip(inputs, targets, strict=True)]
    gradients = [2 * ops.dot(errors, column) / len(errors) for column in zip(*inputs, strict=True)]
    return ops.mean([error * error for error in errors]), gradients
