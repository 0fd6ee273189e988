"""The private Ray keeps to itself, with nothing in the environment that tells it to."""

import ipaddress
import re
import shutil

import pytest

from tests.command import BIN, QUIET, finish
from tests.orchestrator.cluster.bisection import Bisection, assert_nothing_left


def test_it_stays_on_loopback_and_out_of_the_home(network):
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    host, job = network.add("head"), Bisection(network, workers=2)
    home, trace = network.shared / "home", network.shared / "trace"
    home.mkdir()
    job.hold()
    running = host.start(
        *("env", *(f"--unset={name}" for name in QUIET if name != "PATH"), f"HOME={home}"),
        *("strace", "--follow-forks", "--seccomp-bpf", "--output", trace),
        "--trace=bind,connect,sendto,sendmsg,sendmmsg",
        *(BIN / "ksect", "bisect", job.config, "--out", job.out, "--json"),
    )
    job.wait_for_trial_on(host)
    listening = _listening(host)
    job.release()
    job.assert_found(finish(running))
    assert listening
    assert all(map(_is_loopback, listening)), listening
    calls = re.findall(r'(connect|send\w+)\(.*?inet_\w+\((?:AF_INET6, )?"(.+?)"', trace.read_text())
    assert calls
    assert [call for call in calls if not _is_loopback(call[1])] == []
    assert "htons(53)" not in trace.read_text()
    assert list(home.iterdir()) == []
    assert not host.processes("/ray/", "ray::")
    assert_nothing_left(host)


def _listening(host):
    """psutil reads the sockets of our own network, so read the host's."""
    code = "import psutil; print(*(c.laddr.ip for c in psutil.net_connections() if not c.raddr))"
    return host.run(BIN / "python", "-c", code).stdout.split()


def _is_loopback(address):
    return ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback
