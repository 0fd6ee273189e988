"""The files that `expect` names, as a node has them."""

from collections.abc import Mapping
from pathlib import Path

from ksect.jobs.shipping.store import Store
from ksect.jobs.trial.settings import ExpectSettings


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
