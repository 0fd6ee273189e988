"""Real files that are not ours to commit. Tests that read them skip where they are absent."""

import os
from pathlib import Path

import pytest


def reference_data(name):
    folder = os.environ.get("KSECT_REFERENCE_DATA")
    if not folder or not (Path(folder) / name).exists():
        pytest.skip("KSECT_REFERENCE_DATA does not name a folder of reference data")
    return Path(folder) / name
