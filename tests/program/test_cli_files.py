"""Tensor files: every layout that is read, what is refused, and how outputs appear."""

import io
import json
import os
import pickle
import resource
import struct
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import program_reference as reference
import pytest
import safetensors.numpy
from program_harness import MPIRUN, PROGRAM, assert_fails, launch, listing, run, run_json
from program_reference import assert_entries, assert_losses

INPUTS = ["--logits=x.npy", "--labels=y.npy"]


def check(report, logits, labels, grad, losses, axis=-1):
    want = reference.plain(logits, labels, axis)
    assert_losses(report["loss"], want.row_loss.sum() / want.denominator)
    assert_losses(losses, want.row_loss)
    assert (grad.shape, grad.dtype) == (logits.shape, logits.dtype.newbyteorder("="))
    assert losses.shape == labels.shape
    expected = want.grad / want.denominator, want.grad_size / want.denominator
    assert_entries(reference.as_rows(grad, axis), *expected, ml_dtypes.finfo(grad.dtype))


@pytest.mark.parametrize(
    ("shape", "axis", "dtype", "order", "label_type", "label_order", "ranks"),
    [
        ((2,), 0, "<f4", "C", "<i8", "C", 3),
        ((5, 7, 33), -1, ">f4", "F", "i1", "C", 2),
        ((5, 33, 7), 1, ">f8", "C", ">i4", "F", 3),
        ((33, 1, 5, 7), 0, ">f2", "F", ">i2", "F", 2),
        # Several blocks, with long runs, runs that share pages, and strided classes.
        ((3, 250, 5003), 2, "<f4", "C", "<i4", "F", 2),
        ((200_000, 7), 1, "<f4", "C", "<i8", "C", 3),
        ((3, 301, 4500), -2, "<f4", "C", "<i8", "C", 2),
        ((90, 110, 301), 2, "<f4", "F", "<i8", "C", 2),
    ],
)
def test_npy_layouts(shape, axis, dtype, order, label_type, label_order, ranks):
    logits, labels = reference.random_batch(shape, axis, seed=3)
    logits = logits.astype(dtype, order=order)
    np.save("x.npy", logits)
    np.save("y.npy", labels.astype(label_type, order=label_order))
    outputs = ["--save-grad=g.npy", "--save-loss=l.npy"]
    report = run_json("loss", *INPUTS, "--axis", axis, *outputs, ranks=ranks)
    check(report, logits, labels, np.load("g.npy"), np.load("l.npy"), axis)
    assert listing() == ["g.npy", "l.npy", "x.npy", "y.npy"]


@pytest.mark.parametrize(
    ("label_shape", "version"), [((35,), (1, 0)), ((35, 1), (2, 0)), ((5, 7, 1), (3, 0))]
)
def test_label_shapes_and_npy_versions_and_column_major_to_safetensors(label_shape, version):
    logits, labels = reference.random_batch((5, 7, 33))
    labels = abs(labels) % 33
    np.save("x.npy", np.asfortranarray(logits))
    with open("y.npy", "wb") as file:
        np.lib.format.write_array(file, labels.reshape(label_shape).astype(np.uint16), version)
    report = run_json("loss", *INPUTS, "--save-grad=g.safetensors", "--save-loss=l.npy")
    grad = safetensors.numpy.load_file("g.safetensors")["grad"]
    check(report, logits, labels, grad, np.load("l.npy"))


def test_safetensors_in_bf16():
    logits, labels = reference.random_batch((9, 131))
    logits = logits.astype(ml_dtypes.bfloat16)
    tensors = {"a:b": logits, "labels": labels, "empty": np.zeros((0, 3))}
    safetensors.numpy.save_file(tensors, "in.safetensors", {"note": "é"})
    inputs = ["--logits=in.safetensors:a:b", "--labels=in.safetensors:labels"]
    outputs = ['--save-grad=out.safetensors:"g"\\', "--save-loss=./out.safetensors"]
    report = run_json("loss", *inputs, *outputs, ranks=2)
    out = safetensors.numpy.load_file("out.safetensors")
    check(report, logits, labels, out['"g"\\'], out["loss"])
    assert_fails(run("loss", *inputs, "--save-grad=g.npy"), "g.npy", "bf16")
    assert_fails(run("loss", *inputs, "--save-loss=in.safetensors:l"), "would replace the input")
    assert_fails(run("loss", inputs[0], "--labels=in.safetensors"), "name one tensor", "labels")
    assert_fails(run("loss", inputs[0], "--labels=in.safetensors:y"), "no tensor is named 'y'")


def saved(write, *arrays):
    stream = io.BytesIO()
    write(stream, *arrays)
    return stream.getvalue()


def npy(shape="(2, 2)", descr="'<f4'", rest=""):
    text = f"{{'shape': {shape}, 'fortran_order': False, 'descr': {descr}{rest}}}\n".encode()
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(text)) + text + bytes(16)


def packed(header, size=16):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + bytes(size)


def entry(shape=(2, 2), offsets=(0, 16), dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


BAD_FILES = {
    "the file is empty": b"",
    "not a .npy or safetensors": pickle.dumps([1.0] * 9),
    "zip archive": saved(np.savez, np.ones(3)),
    "is cut short\n": npy()[:20],
    "cut short: f32 (2, 2) takes 16 bytes, and it has 15": npy()[:-1],
    "longer than its header": npy() * 2,
    "takes 4000000000000 bytes": npy("(1000000, 1000000)"),
    "4294967296) is too large": npy("(4294967296, 4294967296)"),
    "not a tuple of lengths": npy("(-2, -2)"),
    "more than 32 axes": npy(str((1,) * 33)),
    "not a dictionary": npy(rest=", 'shape': (4,)"),
    "4294967295 bytes is too large": b"\x93NUMPY\2\0\xff\xff\xff\xff",
    "pickled": saved(np.save, np.array([None])),
    "structured": saved(np.save, np.zeros(2, "f4,f4")),
    "saves bfloat16": saved(np.save, np.zeros(2, ml_dtypes.bfloat16)),
    "'<c8' is not": npy(descr="'<c8'"),
    "'?[2J' is not": npy(descr="'\033[2J'"),
    "18446744073709551615 bytes is too large": b"\xff" * 8 + b"{}",
    "in its header": packed({"x": entry()})[:30],
    "its tensors take 16 bytes, and it has 9": packed({"x": entry()}, 9),
    "duplicate": packed(b'{"x": {}, "x": {}}'),
    "overlap": packed({"x": entry(), "y": entry((2,), (8, 16))}),
    "hole": packed({"x": entry((2,), (8, 16))}),
    "bad data_offsets": packed({"x": entry(offsets=(16, 0))}),
    "data_offsets give 16": packed({"x": entry((3, 2))}),
    "'F8_E4M3' is not": packed({"x": entry((4, 4), dtype="F8_E4M3")}),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_bad_file(cause):
    Path("x.npy").write_bytes(BAD_FILES[cause])
    np.save("y.npy", [0, 1])
    Path("old.npy").write_text("old")
    assert_fails(run("loss", *INPUTS, "--save-loss=old.npy"), "x.npy: ", cause)
    assert (listing(), Path("old.npy").read_text()) == (["old.npy", "x.npy", "y.npy"], "old")


def test_a_pipe_is_refused_without_waiting():
    os.mkfifo("x.npy")
    assert_fails(run("loss", *INPUTS), "x.npy", "pipe")


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ("--save-loss=l.txt", "must end in .npy or .safetensors"),
        ("--save-loss=l.npy --save-grad=no/g.npy", "no/g.npy: cannot create"),
        ("--save-loss=l.npy --save-grad=./l.npy", "two outputs"),
        ("--save-loss=folder.npy", "not a regular file"),
    ],
)
def test_bad_output(outputs, cause):
    os.mkdir("folder.npy")
    assert_fails(run("loss", *outputs.split()), cause)
    assert listing() == ["folder.npy"]


def test_a_replaced_output_keeps_its_link_and_its_mode():
    Path("real.npy").touch(0o600)
    os.symlink("real.npy", "link.npy")
    run_json("loss", "--save-loss=link.npy", ranks=2)
    assert np.load("real.npy").shape == (256,)
    assert (os.path.islink("link.npy"), os.stat("real.npy").st_mode & 0o777) == (True, 0o600)


def test_an_output_that_does_not_fit_leaves_the_old_one():
    np.save("y.npy", np.zeros(64, np.int64))
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (64, 1 << 20))
    Path("g.npy").write_text("old")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200 << 20, 200 << 20))

    result = run("loss", *INPUTS, "--save-grad=g.npy", ranks=2, preexec_fn=limit)
    assert_fails(result, "g.npy: cannot write", status=1)
    assert (listing(), Path("g.npy").read_text()) == (["g.npy", "x.npy", "y.npy"], "old")


def test_each_rank_reads_its_own_part_in_bounded_memory():
    rows, classes = 2048, 1 << 17
    np.save("y.npy", np.zeros(rows, np.int64))
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (rows, classes))
    # A shell's counters include the children that it has waited for.
    script = '"$0" loss "$@" --json && grep rchar /proc/$$/io'
    process = launch([*MPIRUN, "-np", 2, "sh", "-c", script, PROGRAM, *INPUTS])
    lines = process.stdout.splitlines()
    assert_losses(json.loads(next(x for x in lines if "loss" in x))["loss"], np.log(classes))
    shares = [int(x.split()[1]) / (4 * rows * classes) for x in lines if "rchar" in x]
    assert shares == pytest.approx([0.5, 0.5], abs=0.05)

    # A process inherits its parent's peak, so the parent must be a small one.
    parent = (
        "import os, resource as r, sys; assert os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]) == 0"
    )
    parent += "; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    kib = launch([sys.executable, "-c", parent, PROGRAM, "loss", *INPUTS]).stdout.split()[-1]
    assert int(kib) * 1024 < 4 * rows * classes / 2
