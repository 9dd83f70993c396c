"""Times multiplex against Paddle's, and the transposing readback against NumPy's copy.

Run it with a Python that has paddlepaddle and shardloss. Everything runs on the same cores, with
a caching allocator. `c` is `shardloss bench`; `python` and `paddle` allocate their outputs too.
"""

import argparse
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import contest
import numpy as np

MULTIPLEX_SHAPES = ["100000x10", "100000x100", "8192x1000", "2048x50257", "32x1000003"]
READBACK_SHAPES = ["2048x50257", "2048x32768", "4099x8003", "32x1000003", "100000x100"]
COLUMNS = {"time_us": ("ms", 1e3, 3), "vs_peer": ("x the peer", 1, 2)}


def shape_of(text: str) -> tuple[int, int]:
    rows, columns = map(int, text.split("x"))
    return rows, columns


def median_us(step: Callable[[], object], seconds: float) -> float:
    step()
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def bench(arguments: argparse.Namespace, ops: str, shape: tuple[int, int], dtype: str) -> Any:
    """The ops' times, added."""
    options = f"--op {ops} --rows {shape[0]} --vocab {shape[1]} --dtype {dtype} --iterations 9"
    found = json.loads(
        contest.output_of([arguments.program, "bench", "--json", *options.split()])[0]
    )
    return {key: sum(result[key] for result in found) for key in ("time_us", "wrong")}


def multiplex(arguments: argparse.Namespace, shape: tuple[int, int]) -> dict[str, Any]:
    """Forward and gradient, with two f32 inputs."""
    import paddle
    import shardloss

    random = np.random.default_rng(0)
    *inputs, upstream = random.random((3, *shape), np.float32)
    index = random.integers(2, size=(shape[0], 1), dtype=np.int32)
    heads = [paddle.to_tensor(head, stop_gradient=False) for head in inputs]
    chosen, given = paddle.to_tensor(index), paddle.to_tensor(upstream)

    def ours() -> list[Any]:
        out = shardloss.multiplex(inputs, index)
        return [out, *shardloss.multiplex_backward(upstream, index, 2)]

    def theirs() -> list[Any]:
        out = paddle.multiplex(heads, chosen)
        return [out, *paddle.grad(out, heads, given)]

    wrong = sum(int((a != b.numpy()).sum()) for a, b in zip(ours(), theirs(), strict=True))
    return {
        "paddle": {"time_us": median_us(theirs, arguments.seconds)},
        "python": {"time_us": median_us(ours, arguments.seconds), "wrong": wrong},
        "c": bench(arguments, "multiplex,multiplex-grad", shape, "f32"),
    }


def readback(arguments: argparse.Namespace, shape: tuple[int, int], dtype: str) -> dict[str, Any]:
    """NumPy copies into an array that it has already, and moves bf16 as integers."""
    source = np.ones(shape, np.float32 if dtype == "f32" else np.uint16)
    target = np.empty_like(source, order="F")
    return {
        "numpy": {"time_us": median_us(lambda: np.copyto(target, source), arguments.seconds)},
        "c": bench(arguments, "readback-transposed", shape, dtype),
    }


def cases(arguments: argparse.Namespace) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each case's results, the peer's first."""
    if arguments.suite == "multiplex":
        for shape in arguments.shapes or map(shape_of, MULTIPLEX_SHAPES):
            yield "{}x{} f32".format(*shape), multiplex(arguments, shape)
        return
    for shape in arguments.shapes or map(shape_of, READBACK_SHAPES):
        for dtype in ("f32", "bf16"):
            yield "{}x{} {}".format(*shape, dtype), readback(arguments, shape, dtype)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["multiplex", "readback"])
    parser.add_argument("--shapes", nargs="+", type=shape_of, metavar="ROWSxCOLUMNS")
    contest.add_arguments(parser, seconds=0.5)
    arguments = parser.parse_args()
    if arguments.only or not arguments.program:
        parser.error("it takes no --only, and needs the shardloss program: see --program")
    os.sched_setaffinity(0, arguments.cores)
    environment = contest.environment()
    if os.environ.get("LD_PRELOAD") != environment["LD_PRELOAD"]:
        os.execve(sys.executable, [sys.executable, *sys.argv], environment)
    lines = []
    for case, results in cases(arguments):
        peer = next(iter(results.values()))["time_us"]
        lines += [
            {"case": case, "name": name, "vs_peer": peer / result["time_us"], **result}
            for name, result in results.items()
        ]
    contest.print_table(lines, COLUMNS)
    return contest.finish(arguments, lines)


if __name__ == "__main__":
    sys.exit(main())
