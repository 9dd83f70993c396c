"""Four hosts made of network namespaces, over TCP."""

import json
import time

import pytest
from bench_harness import PROGRAM, QUICK, ROOT, results, run

CANNOT = 77
SIZE = "--rows 8 --vocab 1003"


@pytest.fixture(scope="module", autouse=True)
def kernels_built():
    """So that no deadline below passes while a kernel is being built."""
    results(f"--op loss-grad,three-allreduce {SIZE}", ranks=4)


def on_hosts(*command, **options):
    done = run([ROOT / "jobs/cluster/test-hosts", *command], **options)
    if done.returncode == CANNOT:
        pytest.skip(done.stderr.strip())
    return done


def test_a_slow_link_costs_one_message():
    options = f"--op loss-grad,three-allreduce {SIZE} --json".split()
    done = on_hosts("--delay", 1, "mpirun", PROGRAM, "bench", *QUICK, *options)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    assert [(r["ranks"], r["messages"], r["wrong"]) for r in found] == [(4, 1, 0), (4, 3, 0)]


# The first case's line shows that all ranks are at work. 255 more keep them so.
CUT = """
mpirun "$0" bench --rows 8 --vocab 1003:1258:1 --iterations 50 >/run/table &
until grep -qs loss-grad /run/table; do kill -0 $! || exit 3; sleep 0.05; done
ip link set data3 down
date +%s
wait $!
"""


def test_a_cut_link_ends_the_job_with_a_timeout():
    done = on_hosts("bash", "-c", CUT, PROGRAM, env={"SHARDLOSS_TIMEOUT": "4"}, timeout=120)
    assert done.returncode == 1, done.stderr
    assert time.time() - int(done.stdout) < 30
    messages = [line for line in done.stderr.splitlines() if line.startswith("shardloss: rank")]
    assert messages, done.stderr
    assert all("the other ranks" in message and "4 s" in message for message in messages)
