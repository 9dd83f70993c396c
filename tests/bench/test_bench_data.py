"""The ops that move data."""

import pytest
from bench_harness import results

OPS = ["multiplex", "multiplex-grad", "zero", "readback", "readback-transposed"]


@pytest.mark.parametrize(
    "options",
    [
        "--rows 19 --vocab 1003 --dtype f32,bf16",
        "--rows 19 --vocab 203 --heads 40 --row-padding 3 --memory device",
        "--rows 1 --vocab 1",
    ],
)
def test_nothing_is_wrong(options):
    found = results(f"--op {','.join(OPS)} {options}", ranks=2)
    assert {(result["op"], result["wrong"]) for result in found} == {(op, 0) for op in OPS}


def test_the_floor_moves_each_byte_once():
    found = results(f"--op {','.join(OPS)} --rows 8 --vocab 100 --heads 3")
    passes = [result["gb_per_s"] * result["time_us"] * 1e3 / (8 * 100 * 4) for result in found]
    assert passes == pytest.approx([2, 4, 1, 2, 2])
