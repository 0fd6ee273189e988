"""Symbolic links that mean in a workspace what they meant in the source."""

import os
from collections.abc import Mapping


def in_workspace(origin: str, origins: Mapping[str, str]) -> str | None:
    """The workspace's path for an absolute path on the driver, if that lies in a source."""
    for source in sorted(origins, key=len, reverse=True):
        if f"{origin}/".startswith(f"{source.rstrip('/')}/"):
            return os.path.normpath(f"{origins[source]}/{origin[len(source) :]}")
    return None


def retarget(link: str, target: str, origins: Mapping[str, str]) -> str:
    """The target for the link at this path in the workspace.

    What led into a source leads into the workspace, so that no trial reads unpatched files or
    writes to the user's. What led elsewhere still leads there.
    """
    sources = {folder: source for source, folder in origins.items()}
    folder = "." if "." in sources else link.partition("/")[0]
    if folder not in sources:
        return target
    parent = os.path.dirname(os.path.relpath(f"/{link}", f"/{folder}"))
    reached = os.path.normpath(os.path.join(parent, target))
    # After a folder's name, ".." may go anywhere, since the folder may be a link.
    if reached.partition("/")[0] not in ("", "..") and ".." not in target.lstrip("./").split("/"):
        return target
    origin = os.path.join(sources[folder], parent, target)
    # The last step stays as it is where it can: a venv's python must keep its name.
    head, tail = os.path.split(origin)
    near = os.path.normpath(os.path.join(os.path.realpath(head), tail))
    for candidate in (near, os.path.realpath(origin)):
        if path := in_workspace(candidate, origins):
            return os.path.relpath(f"/{path}", f"/{os.path.dirname(link)}")
    return target if os.path.isabs(target) else near


def retarget_in_place(root: str, link: str, origins: Mapping[str, str]) -> None:
    """Do that for a link that git has made, if it is still there and inside the workspace."""
    path = os.path.join(os.path.realpath(root), link)
    if os.path.islink(path) and os.path.realpath(os.path.dirname(path)) == os.path.dirname(path):
        target = os.readlink(path)
        if (wanted := retarget(link, target, origins)) != target:
            os.unlink(path)
            os.symlink(wanted, path)
