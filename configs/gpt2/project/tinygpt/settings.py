"""What a run can be told."""

from dataclasses import dataclass


@dataclass
class Settings:
    seed: int = 7
    steps: int = 12
    batch_size: int = 8
    context: int = 32
    learning_rate: float = 3e-3
