"""A short, seeded libFuzzer run on each parser, under AddressSanitizer and UBSan."""

import os
import re
from pathlib import Path

import numpy as np
import safetensors.numpy
from program_harness import launch

HERE = Path(__file__).resolve().parent
JOBS = HERE.parents[1] / "jobs"
RUNS = 60_000
WORDS = ["True", "False", "'shape':", "'descr':", ">f8", "|b1", "0,", "4294967296,", "BF16", "BOOL"]


def test_parsers():
    jansson = launch(["pkg-config", "--cflags", "--libs", "jansson"]).stdout.split()
    flags = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-D_GNU_SOURCE"]
    sources = [HERE / "fuzz_files.c", *JOBS.glob("files/*.c")]
    build = launch(["clang", "-g", *flags, f"-I{JOBS}", *sources, *jansson, "-lm", "-o", "fuzz"])
    assert build.returncode == 0, build.stderr

    os.mkdir("npy")
    np.save("npy/c.npy", np.ones((2, 3), np.float32))
    np.save("npy/f.npy", np.ones((2, 1, 2), ">i2", order="F"))
    np.save("npy/empty.npy", np.ones((0, 30)))
    os.mkdir("safetensors")
    tensors = {"x": np.ones((2, 3), np.float16), "y": np.ones(0, np.int64)}
    safetensors.numpy.save_file(tensors, "safetensors/two", {"a": "b"})
    safetensors.numpy.save_file({"y": np.ones((0, 30))}, "safetensors/one")
    Path("words").write_text("".join(f'"{word}"\n' for word in WORDS))

    for corpus in ["npy", "safetensors"]:
        result = launch(
            ["./fuzz", "-seed=1", f"-runs={RUNS}", "-max_len=400", "-dict=words", corpus]
        )
        assert result.returncode == 0, result.stderr[-3000:]
        assert re.search(rf"#{RUNS}\s+DONE", result.stderr)
