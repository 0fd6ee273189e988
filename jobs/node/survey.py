"""What a node says of itself before it gets a trial."""

import hashlib
import os
import platform
import shutil
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ksect.jobs.node.folders import clear_abandoned, work_root


def versions() -> dict[str, str]:
    """Drivers of other releases call this too, so its name and keys must stay."""
    ksect = f"{version('ksect')}+{_code_digest()}"
    return {"python": platform.python_version(), "ray": version("ray"), "ksect": ksect}


def _code_digest() -> str:
    """Of the code that runs on nodes. Tells builds apart that share a version number."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for folder in ("jobs", "orchestrator/cluster"):
        for path in sorted((package / folder).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8]


def survey(work_dir: Path | None) -> dict[str, Any]:
    """Also clears what killed runs left behind, since that frees the disk that is measured."""
    root = work_root(work_dir)
    existing = next(folder for folder in (root, *root.parents) if os.path.exists(folder))
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        problem = f"{existing} is not a folder that can be written to"
        return {"work_dir": str(root), "problem": problem}
    clear_abandoned(root)
    return {"work_dir": str(root), "free_bytes": shutil.disk_usage(existing).free}
