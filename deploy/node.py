#!/usr/bin/env python3
"""Runs one Ray node until SIGTERM, with token auth on and no contact outside the cluster.

`ray start` cannot be kept from probing cloud metadata addresses and a public DNS server, and
`ray stop` kills every Ray on the machine. This does neither.
"""

import argparse
import ipaddress
import json
import os
import signal
import socket
import sys
import time
from pathlib import Path
from unittest.mock import patch

SETTINGS = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or the head reports that reports are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # no search for an address, since we give one
}
HEAD_SECONDS = 300


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["head", "worker"])
    parser.add_argument("address", help="the head's HOST:PORT")
    parser.add_argument("--folder", type=Path, required=True, help="for Ray's logs and sockets")
    parser.add_argument("--cpus", type=int, help="default: all")
    parser.add_argument("--gpus", type=int, help="default: all")
    parser.add_argument("--resources", type=json.loads, help='others, such as {"NPU": 8}')
    parser.add_argument("--object-store-memory", type=int, default=2**30, metavar="BYTES")
    parser.add_argument("--jobs", action="store_true", help="serve `ray job submit` on loopback")
    return parser.parse_args()


def own_address(head: str, port: int) -> str:
    """That of the interface which reaches the head, once the head is up."""
    deadline = time.monotonic() + HEAD_SECONDS
    while True:
        try:
            with socket.create_connection((head, port), timeout=5) as connection:
                return str(connection.getsockname()[0])
        except OSError as error:
            if time.monotonic() > deadline:
                sys.exit(f"no head answers at {head}:{port}: {error}")
            time.sleep(0.2)


def main() -> None:
    arguments = parse_arguments()
    name, _, port = arguments.address.rpartition(":")
    if not name or not port.isdecimal():
        sys.exit(f"{arguments.address}: expected HOST:PORT")
    is_head = arguments.role == "head"
    try:
        head = socket.gethostbyname(name)
    except OSError as error:
        sys.exit(f"{name}: {error.strerror}; give the head's IP address")
    if ipaddress.ip_address(head).is_loopback:
        sys.exit(f"{name} is {head} here, which no other machine can reach; give its IP address")
    if not os.environ.get("RAY_AUTH_TOKEN_PATH") and not os.environ.get("RAY_AUTH_TOKEN"):
        sys.exit("set RAY_AUTH_TOKEN_PATH to a file that holds the cluster's token")
    folder = arguments.folder.absolute()
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.update(SETTINGS)
    os.chdir("/")

    from ray._private import utils  # Ray reads the settings when it is imported
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class QuietNode(Node):
        def start_api_server(self, *positional, **named):
            if arguments.jobs:
                # With this file in its home, the server does not ask which cloud it is in.
                (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
                with patch.dict(os.environ, HOME=str(folder)):
                    super().start_api_server(*positional, **named)

    parameters = RayParams(
        node_ip_address=head if is_head else own_address(head, int(port)),
        gcs_address=None if is_head else f"{head}:{port}",
        gcs_server_port=int(port) if is_head else None,
        num_cpus=arguments.cpus,
        num_gpus=arguments.gpus,
        resources=arguments.resources,
        object_store_memory=arguments.object_store_memory,
        temp_dir=str(folder),
        include_dashboard=arguments.jobs,
        dashboard_host="127.0.0.1",
        dashboard_agent_listen_port=0,
        include_log_monitor=False,
        no_monitor=True,  # no autoscaler can add to these nodes
    )
    if not arguments.jobs:  # told that a dependency is missing, Ray's agent serves no HTTP
        utils.get_dashboard_dependency_error = ImportError
    node = QuietNode(parameters, head=is_head, spawn_reaper=False)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        node.check_version_info()
        print("ready", flush=True)
        while not (dead := [name for name, _ in node.dead_processes()]):
            time.sleep(0.5)
        sys.exit(f"{dead[0]} ended; its log is in {node.get_logs_dir_path()}")
    finally:
        node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


if __name__ == "__main__":
    main()
