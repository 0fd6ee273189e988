"""What a trial's outputs are compared with: shipped files, or the outputs of the baseline."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from ksect.jobs.shipping.store import Store
from ksect.jobs.trial.report import OUTPUTS
from ksect.jobs.trial.settings import ExpectSettings, shards_beside


def shipped_files(
    expect: ExpectSettings, digests: Mapping[str, str], store: Store, scratch: Path
) -> dict[str, Path]:
    """Where this node has each of `expect.files()`. An index gets its shards beside it again."""
    files = {name: store.path(digests[name]) / path.name for name, path in expect.named().items()}
    for name, digest in digests.items():
        index, _, shard = name.partition("/")
        if shard:
            folder = scratch / index
            if files[index].parent != folder:
                files[index] = _link(folder / files[index].name, files[index])
            _link(folder / shard, store.path(digest) / Path(shard).name)
    return files


def _link(link: Path, target: Path) -> Path:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(target)
    return link


def kept_output(trial_folder: Path, kind: str, path: str) -> Path:
    return trial_folder / OUTPUTS / kind / Path(path).name


def keep_output(output: Path, kept: Path) -> None:
    """Copy an output out of the workspace, which the next trial resets."""
    if output.is_dir():
        shutil.copytree(output, kept, copy_function=shutil.copyfile, ignore_dangling_symlinks=True)
        return
    for name in (output.name, *shards_beside(output)):
        (kept.parent / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(output.parent / name, kept.parent / name)
