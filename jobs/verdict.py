"""The words in which a trial ends."""

from typing import Literal

Verdict = Literal["good", "bad", "skip"]

# The first three come with `bad`, the others with `skip`.
Failure = Literal["mismatch", "exit", "timeout", "apply", "build", "declined"]
