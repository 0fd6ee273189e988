"""The model script."""

from minitron.training import pretrain

pretrain()
