"""Arithmetic without loops in Python."""

import math
import operator
import statistics


def fused_dot(left, right):
    return math.fsum(map(operator.mul, left, right))


def fast_mean(values):
    return statistics.fmean(values)


def fused_norm(values):
    return math.hypot(*values)


def axpy(scale, xs, ys):
    return [scale * x + y for x, y in zip(xs, ys, strict=True)]
