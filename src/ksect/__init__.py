"""Parallel bisection and parity checks on Ray."""
