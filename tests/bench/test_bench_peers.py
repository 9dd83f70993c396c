"""jobs/peers: the contestants agree with float64, and an answer that does not fails the run."""

import json
import math
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from bench_harness import PROGRAM, ROOT, run

sys.path.append(str(ROOT / "jobs/peers"))
import answers
import batch as batches
import cases
import contestants
import report

# Found on PYTHONPATH by the contestants' processes. It spoils one entry of an f32 gradient.
SPOILER = """
import sys
if "worker.py" in " ".join(sys.orig_argv):
    import shardloss.torch, torch
    real = shardloss.torch.cross_entropy
    def spoil(gradient):
        gradient[-1, -1] = float("nan")
    def spoiled(logits, *arguments, **options):
        if logits.dtype == torch.float32:
            logits.register_hook(spoil)
        return real(logits, *arguments, **options)
    shardloss.torch.cross_entropy = spoiled
"""


def compare(options, tmp_path, env=None):
    script, results = ROOT / "jobs/peers/compare.py", tmp_path / "results.json"
    common = ["--program", PROGRAM, "--seconds", 0, "--json", results]
    done = run([sys.executable, script, *options.split(), *common], env)
    return done, json.loads(results.read_text())


def test_the_example_in_the_manual():
    example = (ROOT / "docs/bench.md").read_text().split("```sh\n")[1].split("```")[0]
    path = f"{Path(PROGRAM).parent}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = run(["bash", "-ec", f'cd "$0"\n{example}', ROOT], {"PATH": path})
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("\n  loss") == 4
    assert done.stdout.count("| loss-grad, 8 x 32000") == 2


def test_a_wrong_answer_fails_the_run_and_gets_no_time(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SPOILER)
    path = ":".join([str(tmp_path), *sys.path])
    done, (f32, bf16) = compare("glibc --shape 19x1003", tmp_path, {"PYTHONPATH": path})
    assert done.returncode == 1
    assert "f32: python-1: wrong answer" in done.stderr
    assert list(f32["results"]["python-1"]) == ["failure"]
    assert not f32["ratios"]
    assert not bf16["failures"]
    times = {name: result["time"] for name, result in bf16["results"].items()}
    ratio = bf16["ratios"]["torch/python-1"]["value"]
    assert ratio == pytest.approx(times["torch"] / times["python-1"])


def test_a_program_that_fails_fails_the_run(tmp_path, corrupter):
    env = {"LD_PRELOAD": str(corrupter), "CORRUPT_WHAT": "gradient", "CORRUPT_FACTOR": "nan"}
    done, (line,) = compare("scale --shape 19x1003", tmp_path, env)
    assert done.returncode == 1
    assert "wrong entries: 2" in line["results"]["c"]["failure"]


@pytest.fixture
def solve(monkeypatch):
    """A contestant's answers for 30 rows, which repeat a sample of 7, and the reference's."""
    monkeypatch.setattr(batches, "SAMPLE_LOGITS", 7 * 50)
    monkeypatch.setattr(contestants, "CHUNK_ROWS", 16)

    def solve(case, name):
        case = replace(case, shape=(30, 50), axis=1, options=case.options | {"hidden": 16})
        first = batches.sample(case)
        batch = batches.whole(first, slice(0, 50), None)
        found = contestants.STEPS[name](batch)(batch.rows["x"])
        wanted = answers.expected(first)
        return found, lambda: answers.error(case, slice(0, 50), found, wanted)

    return solve


@pytest.mark.parametrize(
    ("group", "name"), [("options", "torch"), ("post-training", "torch-chunked")]
)
def test_the_reference_of_a_sample_serves_for_all_rows(solve, group, name):
    errors = [solve(case, name)[1]() for case in cases.of_group(group, 1) if case.dtype == "f32"]
    assert 0 < max(errors) < 2e-5


@pytest.mark.parametrize(
    "spoil",
    [
        lambda found: found["gradient"][-1, -1].fill_(math.nan),
        lambda found: found["gradient"][-1].neg_(),
        lambda found: found["gradient"][17].copy_(found["gradient"][17].flip(0)),
        lambda found: found["gradient"][29].mul_(1.01),
        lambda found: found["weight"][-1, -1].fill_(math.inf),
        lambda found: found["entropy"][-1].add_(0.1),
        lambda found: found["loss"].fill_(math.nan),
        lambda found: found.update(gradient=found["gradient"][:-1]),
        lambda found: found.pop("lse"),
    ],
)
def test_every_part_of_every_answer_is_compared(solve, spoil):
    case = next(cases.of_group("post-training", 1))
    found, error = solve(case, "torch")
    answers.require_within(error(), answers.tolerance(case, "torch"))
    with torch.no_grad():
        spoil(found)
    with pytest.raises(answers.ContestantError):
        answers.require_within(error(), answers.tolerance(case, "torch"))


@pytest.mark.parametrize("group", cases.GROUPS)
def test_every_ratio_in_the_table_has_its_terms(group):
    result = {"time": 2.0, "floor": 1.0, "MiB": 3.0}
    lines = [report.Line(group, c, dict.fromkeys(c.who, result)) for c in cases.of_group(group, 1)]
    for line in lines:
        assert set(line.case.who) <= set(cases.CONTESTANTS)
        wanted = [r for r in line.case.ratios if line.case.feature != "plain" or ":plain" not in r]
        assert [name for name, _, _ in report.ratios(line, lines)] == [r.split()[0] for r in wanted]


def test_a_missed_target_is_marked():
    f32, bf16 = cases.of_group("headline", 1)
    results = {"python": {"time": 10}, "megatron": {"time": 90}, "megatron-fused": {"time": 70}}
    rows = report.table([report.Line("headline", case, results) for case in (f32, bf16)])
    assert [row.split("|")[-2].strip() for row in rows.splitlines()[2:]] == [
        "7.00",
        "7.00 (misses 9)",
    ]
