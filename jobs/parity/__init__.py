"""Parity checks: each is one function from its inputs to a typed result."""
