"""Getting a Ray: the program's own, an existing cluster, or a private one that stays quiet."""

import logging
import math
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ksect.jobs.errors import KsectError
from ksect.jobs.limits import MIB
from ksect.jobs.node.folders import Scratch, clear_abandoned, scratch_name, work_root

# Ray reads these when it is imported, so this module imports it late.
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, workers would hang
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # loopback only, and no search for an address
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",
}
_LONGEST_RAY_FOLDER = 43  # its sockets' paths must fit in 107 bytes
_SHUTDOWN_SECONDS = 10


@dataclass(frozen=True)
class Connection:
    # Of a private Ray: the cores it really has, and the environment that ksect was started in.
    cores: int | None = None
    environment: Mapping[str, str] | None = None

    @property
    def private(self) -> bool:
        return self.cores is not None


@contextmanager
def connect(address: str | None, cpus_wanted: Callable[[int], float]) -> Iterator[Connection]:
    """`cpus_wanted(cores)` sizes a private Ray, which may pretend to have more than there are."""
    with ExitStack() as stack:
        if runs_privately(address):
            yield _start_private(cpus_wanted, stack)
            return
        if not _program_has_ray():
            _join(address or os.environ["RAY_ADDRESS"], stack)
        yield Connection()


def runs_privately(address: str | None) -> bool:
    return (
        not _program_has_ray() and (address or os.environ.get("RAY_ADDRESS") or "local") == "local"
    )


def _program_has_ray() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def _join(address: str, stack: ExitStack) -> None:
    if address != "auto":
        _knock(address)
    stack.enter_context(patch.dict(os.environ, _ALWAYS))
    try:
        _init(stack, address=address)
    except Exception as error:
        cause = " ".join(str(error).split())
        raise KsectError(f"--address {address}: cannot join the cluster: {cause}") from None


def _knock(address: str) -> None:
    """Ray would keep trying a wrong address for many minutes."""
    scheme, _, place = address.rpartition("://")
    if scheme:
        raise KsectError(
            f"--address {address}: ksect runs on a node of the cluster. Give the head's "
            "HOST:PORT there, or start ksect through `ray job submit`"
        )
    host, _, port = place.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise KsectError(f"--address {address}: expected HOST:PORT or auto")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise KsectError(f"--address {address}: no Ray cluster answers there: {error}") from None


def _start_private(cpus_wanted: Callable[[int], float], stack: ExitStack) -> Connection:
    environment = dict(os.environ)
    if environment.get("PYTHONPATH"):  # trials run in another folder
        entries = environment["PYTHONPATH"].split(os.pathsep)
        environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, filter(None, entries)))
    parent = work_root(None)
    if len(os.fsencode(parent / scratch_name())) > _LONGEST_RAY_FOLDER:
        parent = Path("/tmp")
    clear_abandoned(parent)
    folder = stack.enter_context(Scratch(parent / scratch_name()))
    # With a token of its own, Ray writes none into the user's home.
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    stack.enter_context(patch.dict(os.environ, _ALWAYS | _PRIVATE | token))

    from ray._private import node, ray_constants, utils

    forget_token = import_module("ray._raylet").AuthenticationTokenLoader.instance().reset_cache
    forget_token()
    stack.callback(forget_token)
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    cores = max(1, int(utils.get_num_cpus(override_docker_cpu_warning=True)))
    # The first of these probes cloud metadata addresses; the others only slow the start.
    unwanted = ("start_api_server", "start_monitor", "start_log_monitor")
    skipped: dict[str, Any] = dict.fromkeys(unwanted, lambda *_, **__: None)
    with patch.multiple(node.Node, **skipped):
        _init(
            stack,
            address="local",
            num_cpus=math.ceil(cpus_wanted(cores)),
            include_dashboard=False,
            object_store_memory=256 * MIB,
            _temp_dir=str(folder),
        )
    return Connection(cores, environment)


def _init(stack: ExitStack, **options: Any) -> None:
    import ray

    stack.callback(_shut_down)
    on_sigterm = signal.getsignal(signal.SIGTERM)
    # Workers import from the driver's folder, which may be the user's source.
    folder = os.open(".", os.O_PATH)
    os.chdir("/")
    try:
        with patch.object(ray._private.utils, "set_sigterm_handler", lambda _: None):
            ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    finally:
        os.fchdir(folder)
        os.close(folder)
        with suppress(ValueError, TypeError):  # not the main thread
            signal.signal(signal.SIGTERM, on_sigterm)


def _shut_down() -> None:
    """Leaving a cluster that is lost can block for good."""
    import ray

    thread = threading.Thread(target=ray.shutdown, daemon=True)
    thread.start()
    thread.join(_SHUTDOWN_SECONDS)
