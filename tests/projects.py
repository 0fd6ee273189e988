"""Small projects whose truth a test knows."""

import json
from pathlib import Path

import psutil
import yaml


def has(name):
    """A shell condition: this trial has that patch."""
    return f'grep -qxF -e {name} "$KSECT_SUBSET"'


def list_project(folder, command, size=12, **keys):
    """A text list p0, p1, ... and an almost empty source. Returns the config's path."""
    (folder / "src").mkdir(parents=True, exist_ok=True)
    (folder / "src" / "model.py").write_text("LOSS = 1\n")
    (folder / "patches.txt").write_text("".join(f"p{i}\n" for i in range(size)))
    test = {"command": command} | keys.pop("test", {})
    return write_config(folder, source="src", patches="patches.txt", test=test, **keys)


def write_config(folder, name="bisect.yaml", **keys):
    path = folder / name
    path.write_text(yaml.safe_dump({"workers": 2} | keys, sort_keys=False))
    return path


def culprits(result):
    assert "culprits" in result, result
    return sorted(culprit["patches"] for culprit in result["culprits"])


def journal(run_folder):
    path = Path(run_folder) / "journal.jsonl"
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("\n")]


def finished(run_folder):
    return [record for record in journal(run_folder) if record["state"] == "finished"]


def snapshot(folder):
    """Every name, mode, time and byte below a folder."""
    seen = {}
    for path in Path(folder).rglob("*"):
        status = path.lstat()
        seen[path] = status.st_mode, status.st_mtime_ns, path.is_file() and path.read_bytes()
    return seen


def processes_with(marker):
    """The live processes whose command line has this word."""
    return [
        process
        for process in psutil.process_iter(["cmdline", "status"])
        if marker in (process.info["cmdline"] or ()) and process.info["status"] != "zombie"
    ]
