"""A Ray that lacks what keeps it quiet is not started."""

import pytest

from tests.command import BIN
from tests.hosts import DEPLOY
from tests.projects import list_project

# Stands for a later release of Ray. It also notes whether a node is started.
HOOK = """
import sys
if "node.py" in sys.orig_argv[1] or "gateway_process" in " ".join(sys.orig_argv):
    import os
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    from ray._private import node, ray_constants
    node.Node.__init__ = lambda *_, **__: open({started!r}, "w")
    {change}
"""


@pytest.mark.parametrize(
    ("starter", "change", "cause"),
    [
        ("ksect", "del node.Node.start_api_server", "lacks ray._private.node.Node.start_api_"),
        ("ksect", "ray_constants.ENABLE_RAY_CLUSTER = True", "ignores RAY_ENABLE_WINDOWS_OR_OSX"),
        ("node.py", "del ray_constants.ENABLE_RAY_CLUSTER", "lacks ray._private.ray_constants."),
    ],
)
def test_ksect_says_so_and_starts_nothing(network, starter, change, cause):
    host, started = network.add("head"), network.shared / "started"
    hook = HOOK.format(started=str(started), change=change)
    (network.shared / "sitecustomize.py").write_text(hook)
    commands = {
        "ksect": [BIN / "ksect", "test", list_project(network.driver, "true")],
        "node.py": [BIN / "python", DEPLOY / "node.py", "head", f"{host.ip}:6379", "--folder=ray"],
    }
    env = {"PYTHONPATH": f"{network.shared}:{host.environment().get('PYTHONPATH', '')}"}
    run = host.run(*commands[starter], env=env | {"RAY_AUTH_TOKEN": "0"}, cwd=network.driver)
    assert run.returncode
    assert cause in run.stderr
    assert "cannot keep it from contacting outside addresses; run `pip install" in run.stderr
    assert not started.exists()
