"""The `wrong` column: 0 for every op and option, and not 0 for a spoiled result."""

import json

import pytest
from bench_harness import LOSS_OPS, bench, results

SIZE = "--rows 19 --vocab 1003"


def test_every_op_is_right_on_uneven_shards():
    found = results(f"--op all {SIZE}", ranks=3)
    assert set(LOSS_OPS) <= {result["op"] for result in found}
    for result in found:
        assert result["wrong"] == 0
        assert result["time_us"] > 0
        assert result["floor_us"] is None if result["op"] == "linear" else result["floor_us"] > 0


@pytest.mark.parametrize(
    "options",
    [
        f"{SIZE} --dtype all",
        f"{SIZE} --op loss-grad,three-allreduce --ignored 0.5 --separate --row-padding 3",
        f"{SIZE} --ignored 1",
        f"{SIZE} --op loss-grad,softmax,topk --masked 0.9 --spread 20",
        f"{SIZE} --op loss-grad,three-allreduce,steps,enqueue --memory device",
        f"{SIZE} --op backward,softmax-backward,log-softmax-backward --from-output",
        f"{SIZE} --label-smoothing 0.1 --z-loss 0.01 --logit-scale 0.5 --softcap 5 --class-weights"
        " --row-weights --entropy --log-probs --lse --accuracy",
        f"{SIZE} --multi-label 4 --reduction sum",
        f"{SIZE} --soft-targets --denominator 7",
        f"{SIZE} --teacher --temperature 2",
        f"{SIZE} --teacher --divergence reverse",
        f"{SIZE} --op loss-grad,steps,enqueue,backward --teacher --divergence js --beta 0.3",
        f"{SIZE} --op loss-grad,backward --margin 1.1,0.5,0.1 --logit-scale 64 --ignored 0.2",
        f"{SIZE} --axis 0",
        "--shape 3,2,33,20 --axis 2 --op loss-grad,softmax",
        "--rows 1 --vocab 1 --op loss-grad,three-allreduce,topk",
    ],
)
def test_options_are_right(options):
    found = results(options, ranks=2)
    assert {result["wrong"] for result in found} == {0}


@pytest.mark.parametrize(
    ("what", "factor", "options", "ranks", "expected"),
    [
        ("gradient", "1.00001", "", 1, 0),
        ("gradient", "1.0001", "", 1, 1),
        ("gradient", "nan", "", 2, 2),
        ("gradient", "inf", "", 1, 1),
        ("gradient", "nan", "--axis 0", 1, 1),
        ("row_loss", "1.01", "", 1, 1),
        ("row_loss", "nan", "", 1, 1),
        ("gradient", "1.001", "--teacher --divergence js", 1, 1),
        ("queued_gradient", "1.001", "--op steps", 1, 1),
        ("softmax", "1.001", "--op softmax", 1, 1),
        ("topk", "1.001", "--op topk", 1, 1),
        ("hidden_gradient", "nan", "--op linear --hidden 8", 1, 1),
        ("weight_gradient", "2", "--op linear --hidden 8", 1, 1),
        ("zero", "1", "--op zero", 1, 1003),
    ],
)
def test_a_spoiled_entry_is_counted(corrupter, what, factor, options, ranks, expected):
    env = {"LD_PRELOAD": str(corrupter), "CORRUPT_WHAT": what, "CORRUPT_FACTOR": factor}
    done = bench(f"{SIZE} {options} --json", ranks, env)
    assert [result["wrong"] for result in json.loads(done.stdout)] == [expected]
    assert done.returncode == (1 if expected else 0)
    assert (f"wrong entries: {expected}" in done.stderr) == (expected > 0)
