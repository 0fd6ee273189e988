"""The update, which loads only once `axpy` has been merged into the framework."""

from minitron.ops import axpy


def fused_update(weights, gradients, rate):
    return axpy(-rate, gradients, weights)
