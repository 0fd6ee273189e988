"""Start a Ray and that many actors, call each once, and stop. It contacts nothing outside."""

import logging
import os
import secrets
import sys
import tempfile

os.environ |= {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}

import ray
from ray._private.node import Node

# The first probes cloud metadata addresses. ksect starts none of the three.
for unwanted in ("start_api_server", "start_monitor", "start_log_monitor"):
    setattr(Node, unwanted, lambda *_, **__: None)


@ray.remote(num_cpus=1)
class Actor:
    def pid(self):
        return os.getpid()


count = int(sys.argv[1])
with tempfile.TemporaryDirectory(dir="/tmp") as folder:
    ray.init(
        address="local",
        num_cpus=count,
        include_dashboard=False,
        object_store_memory=256 * 2**20,
        log_to_driver=False,
        logging_level=logging.ERROR,
        _temp_dir=folder,
    )
    actors = [Actor.remote() for _ in range(count)]
    print(len(set(ray.get([actor.pid.remote() for actor in actors]))))
    ray.shutdown()
