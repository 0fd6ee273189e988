"""Arithmetic on lists of floats."""

import math


def dot(left, right):
    return sum(a * b for a, b in zip(left, right, strict=True))


def mean(values):
    return sum(values) / len(values)


def norm(values):
    return math.sqrt(dot(values, values))
