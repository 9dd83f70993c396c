"""jobs/gpu/survey.py: a step that fails or hangs does not stop the others."""

import shutil
import sys
import time
from pathlib import Path

from bench_harness import ROOT, run

# In the program's place. `info` hangs, ignores Ctrl-C and has a child in a session of its own.
PROGRAM = """#!/bin/bash
case "$*" in
info*) trap '' INT; setsid sleep 600 & echo $! >"$(dirname "$0")/child"; sleep 600 ;;
*"--op all"*) echo "wrong entries: 1" >&2; exit 1 ;;
*) echo noise; echo '[{"op": "steps", "rows": 1, "vocab": 2, "time_us": 1500}]' ;;
esac
"""


def test_steps_go_on_after_a_hang_and_a_failure(tmp_path):
    for folder in ("bin", "jobs"):
        (tmp_path / folder).mkdir()
    shutil.copy(ROOT / "jobs/local-mpi.sh", tmp_path / "jobs")
    script = (ROOT / "jobs/gpu/survey.py").read_text()
    script = script.replace("(self.machine, 20)", "(self.machine, 1)")
    (tmp_path / "survey.py").write_text(script.replace("GRACE_SECONDS = 4", "GRACE_SECONDS = 0"))
    (tmp_path / "bin/shardloss").write_text(PROGRAM)
    (tmp_path / "bin/shardloss").chmod(0o755)

    steps = ["machine", "ops", "steps", "sweep", "--rehearse", "pocl", "--out"]
    done = run([sys.executable, tmp_path / "survey.py", *steps, tmp_path / "out"], timeout=60)

    assert done.returncode == 1
    assert done.stdout == (tmp_path / "out/table.md").read_text()
    assert [line.split(" | ")[-1].removesuffix(" |") for line in done.stdout.splitlines()[3:]] == [
        "out of time: see info.log",
        "failed: see ops.log",
        "failed: see gpu-steps.log",
        "steps 1 x 2 1.5",
        "steps 1 x 2 1.5",
    ]
    child = Path("/proc", (tmp_path / "bin/child").read_text().strip(), "cmdline")
    time.sleep(0.1)
    assert not child.exists() or not child.read_bytes()
