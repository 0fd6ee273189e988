"""Ray's own autoscaler, with the provider that starts its nodes on the same host."""

import json

from tests.command import BIN, finish, wait_until
from tests.orchestrator.cluster.bisection import Bisection

HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"  # what that provider expects
CONFIG = {
    "cluster_name": "test",
    "max_workers": 2,
    "provider": {
        "type": "fake_multinode",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD_ID,
    },
    "head_node_type": "head",
    "available_node_types": {
        "head": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "big": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "max_workers": 2},
    },
    "auth": {},
    "upscaling_speed": 1.0,
    "idle_timeout_minutes": 5,
}


def test_an_autoscaler_brings_the_nodes_that_trials_need(network):
    host = network.add("head")
    config = network.driver / "autoscaler.yaml"
    config.write_text(json.dumps(CONFIG))
    # Without this file in its home, the head would ask which cloud it is in.
    host.path(network.local / "ray_bootstrap_config.yaml").write_text("{}")
    environment = host.joining() | {
        "RAY_ADDRESS": "127.0.0.1:6379",
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
        "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(2**28),
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    }
    options = ["--head", "--num-cpus=0", "--include-dashboard=false"]
    head = host.run(BIN / "ray", "start", *options, "--autoscaling-config", config, env=environment)
    assert head.returncode == 0, head.stderr
    joining = {"RAY_ADDRESS": environment["RAY_ADDRESS"]}

    too_big = Bisection(network, resources={"gpu": 2})
    assert finish(too_big.start(host, env=joining)).returncode == 2
    job = Bisection(network, resources={"gpu": 1})
    job.hold()
    running = job.start(host, env=joining)
    wait_until(lambda: len(job.started()) == 2)
    job.release()
    run = finish(running)
    job.assert_found(run)
    assert "asking the autoscaler for nodes with {cpu: 1, gpu: 1}" in run.stderr
    assert len({trial.node for trial in job.trials("finished")}) == 2
