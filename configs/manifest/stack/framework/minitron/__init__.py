"""A training framework in miniature."""
