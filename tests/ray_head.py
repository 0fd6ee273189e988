"""A quiet Ray head that says how to join it, and lives until its standard input closes."""

import json
import os
import sys

from ksect.orchestrator.cluster.connection import connect

CPUS = 16

if __name__ == "__main__":
    os.environ["RAY_prestart_worker_first_driver"] = "0"  # noqa: SIM112
    with connect("local", lambda cores: CPUS):
        import ray

        names = ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")
        joining = {name: os.environ[name] for name in names}
        print(json.dumps(joining | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}))
        sys.stdout.flush()
        sys.stdin.read()
