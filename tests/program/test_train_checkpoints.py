"""shardloss train: stopping, resuming, and what failures do to a checkpoint."""

import json
import os
import random
import shutil
import signal
import time
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from program_harness import (
    LIMIT,
    assert_fails,
    command,
    launch,
    listing,
    rank_pid,
    run,
    run_json,
    start,
    wait_for,
)
from train_harness import (
    CHECKPOINT,
    CLASSES,
    DATA,
    ENDLESS,
    WIDTH,
    curve,
    metrics,
    save_problem,
    saved_metadata,
    saved_step,
)

RECIPE = (*DATA, "--steps", 12, "--batch", 37, "--lr", 0.05, "--seed", 2)
RESUME = (*DATA, "--checkpoint", "run", "--resume")
VERSION_1 = Path(__file__).with_name("checkpoint_version_1.safetensors")


def stopped_run():
    """Leaves a checkpoint, and returns its bytes."""
    save_problem()
    run_json("train", *RECIPE, "--checkpoint", "run", "--stop-after", 5)
    return CHECKPOINT.read_bytes()


def test_resumes_on_other_ranks():
    save_problem()
    whole = curve(*RECIPE)
    assert len(curve(*RECIPE, "--checkpoint", "run", "--stop-after", 5, ranks=2)) == 5
    assert (saved_metadata()["format_version"], saved_step()) == ("2", 5)
    assert safetensors.numpy.load_file(CHECKPOINT)["weight.exp_avg_sq"].shape == (CLASSES, WIDTH)
    assert len(curve(*RESUME, "--stop-after", 3, ranks=3)) == 8
    assert curve(*RESUME, "--tensor-parallel", 1, ranks=2) == pytest.approx(whole, rel=1e-4)

    finished = CHECKPOINT.read_bytes()
    again = run_json("train", *RESUME)
    assert (again["steps"], again["finished"], again["loss"]) == (12, True, metrics()[-1])
    assert (CHECKPOINT.read_bytes(), listing("run")) == (finished, [CHECKPOINT.name])


def test_refuses_to_spoil_a_checkpoint():
    good = stopped_run()
    assert_fails(run("train", *RECIPE, "--checkpoint", "run", ranks=2), "exists", "--resume")
    assert_fails(run("train", *RESUME, "--batch", 8), "--batch differs")
    assert_fails(run("train", *RESUME, "--metrics", CHECKPOINT), "would replace")
    np.save("w.npy", np.zeros((CLASSES, WIDTH)))
    assert_fails(run("train", *RESUME, "--initial-weight", "w.npy"), "did not start from this")
    save_problem(seed=1)
    assert_fails(run("train", *RESUME), "other data")
    assert CHECKPOINT.read_bytes() == good


def test_the_first_command_resumes_with_resume_added():
    save_problem()
    np.save("w.npy", np.random.default_rng(0).normal(size=(CLASSES, WIDTH)))
    recipe = (*RECIPE, "--initial-weight", "w.npy")
    whole = curve(*recipe)
    curve(*recipe, "--checkpoint", "run", "--stop-after", 4)
    curve(*RESUME, "--stop-after", 4)
    assert curve(*recipe, "--checkpoint", "run", "--resume") == whole


@pytest.mark.parametrize(
    ("rows", "changed", "named"),
    [(200, slice(77, 78), 77), (30_000, slice(-1, None), 29_999), (30_000, slice(1, 300), 117)],
)
def test_refuses_other_features_of_the_same_shape(rows, changed, named):
    features, _ = save_problem(rows)
    run_json("train", *RECIPE, "--checkpoint", "run", "--stop-after", 5)
    good = CHECKPOINT.read_bytes()
    other = features.copy()
    other[changed, -1] = np.nextafter(other[changed, -1], np.inf)
    np.save("x.npy", other)
    assert_fails(run("train", *RESUME, ranks=2), "other data", f"row {named} of x.npy")
    assert CHECKPOINT.read_bytes() == good
    np.save("x.npy", np.asfortranarray(features, ">f8"))
    assert run_json("train", *RESUME)["finished"]


def test_comparing_features_does_not_read_them_all():
    """The file is a terabyte of holes, which would take far longer than a test may."""
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (1 << 22, 1 << 16))
    np.save("y.npy", np.ones(1 << 22, np.int8))
    run_json("train", *DATA, "--batch", 1, "--checkpoint", "run", "--stop-after", 1)
    assert run_json("train", *RESUME, "--stop-after", 1)["steps"] == 2
    os.remove("x.npy")


@pytest.mark.parametrize(("ranks", "shape"), [(1, "cpu"), (3, "cpu"), (2, "gpu")])
def test_checksums_are_those_that_the_docs_describe(ranks, shape):
    """A rank's weights are more than it moves at once."""
    options = ("--classes", 50_001, "--steps", 1, "--batch", 8, "--checkpoint", "run")
    np.save("x.npy", np.random.default_rng(0).normal(size=(8, 64)))
    np.save("y.npy", np.arange(8) * 7000)
    run_json("train", *DATA, *options, ranks=ranks, env={"SHARDLOSS_KERNEL_SHAPE": shape})
    metadata, tensors = saved_metadata(), safetensors.numpy.load_file(CHECKPOINT)
    assert len(tensors) == 6
    for name, tensor in tensors.items():
        assert metadata[f"crc32.{name}"] == f"{zlib.crc32(tensor.tobytes()):08x}"
    recorded = metadata.pop("crc32")
    text = json.dumps(metadata, sort_keys=True, separators=(",", ":"))
    assert recorded == f"{zlib.crc32(text.encode()):08x}"
    assert run_json("train", *RESUME, ranks=4 - ranks, env={"SHARDLOSS_KERNEL_SHAPE": shape})


def assert_refused_and_left(damaged, *words, ranks=1, grid=()):
    CHECKPOINT.write_bytes(damaged)
    Path("metrics.jsonl").write_text('{"step": 99}\n')
    result = run("train", *RESUME, *grid, "--metrics", "metrics.jsonl", ranks=ranks)
    assert_fails(result, CHECKPOINT, *words)
    assert (CHECKPOINT.read_bytes(), listing("run")) == (damaged, [CHECKPOINT.name])
    assert metrics("step") == [99]


def test_refuses_damage_to_any_tensor_on_any_grid():
    good, chance = stopped_run(), random.Random(0)
    data = 8 + int.from_bytes(good[:8], "little")
    tensors = json.loads(good[8:data])
    del tensors["__metadata__"]
    grids = [(1, 1), (2, 2), (3, 3), (2, 1), (4, 2), (1, 1)]
    for (name, tensor), (ranks, shards) in zip(tensors.items(), grids, strict=True):
        damaged = bytearray(good)
        damaged[data + chance.randrange(*tensor["data_offsets"])] ^= 1 << chance.randrange(8)
        grid = ("--tensor-parallel", shards)
        assert_refused_and_left(damaged, "damaged", f"crc32.{name} ", ranks=ranks, grid=grid)
    assert_refused_and_left(good[:8192] + bytes(4096) + good[12288:], "damaged", ranks=2)
    assert_refused_and_left(good[:-4], "cut short")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b'"step":"5"', b'"step":"4"', "damaged"),
        (b'"lr":"0.05', b'"lr":"0.95', "damaged"),
        (b'"crc32":', b'"crc33":', "damaged"),
        (b'"format_version":"2"', b'"format_version":"1"', "damaged"),
        (b'"format_version":"2"', b'"format_version":"3"', "format_version is '3'"),
    ],
)
def test_refuses_damaged_or_later_metadata(old, new, words):
    assert_refused_and_left(stopped_run().replace(old, new), words)


def save_problem_of_version_1():
    """Its numbers come from no random generator, which could change."""
    np.save("x.npy", (np.arange(90).reshape(30, 3) * 37 % 23 / 8 - 1).astype(np.float32))
    np.save("y.npy", np.arange(30) * 5 % 7)
    np.save("w.npy", np.arange(1, 8) / 4)


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_checkpoint_of_version_1_opens_whole(ranks):
    """Release 0.1.0 wrote the file, with this recipe and --stop-after 5."""
    save_problem_of_version_1()
    recipe = (
        "--steps 12 --batch 8 --lr 0.05 --seed 2 --warmup 2 --label-smoothing 0.1 --z-loss 0.01"
    )
    whole = curve(*DATA, "--class-weights", "w.npy", *recipe.split(), "--checkpoint", "whole")
    os.remove("metrics.jsonl")
    os.mkdir("run")
    shutil.copyfile(VERSION_1, CHECKPOINT)
    assert (saved_metadata()["format_version"], saved_step()) == ("1", 5)
    resumed = curve(*RESUME, "--class-weights", "w.npy", ranks=ranks)
    assert resumed == pytest.approx(whole[5:], rel=1e-5)
    assert saved_metadata()["format_version"] == "2"
    found = safetensors.numpy.load_file(CHECKPOINT)
    for name, expected in safetensors.numpy.load_file(f"whole/{CHECKPOINT.name}").items():
        np.testing.assert_allclose(found[name], expected, rtol=1e-3, atol=1e-6, equal_nan=False)


def test_outputs_cannot_take_the_checkpoints_place():
    save_problem()
    for option in "--save-weights", "--metrics":
        result = run("train", *RECIPE, "--checkpoint", "run", option, f"./{CHECKPOINT}")
        assert_fails(result, "checkpoint")
        assert listing("run") == []


def test_a_row_that_is_not_finite_keeps_the_checkpoint_and_can_be_mended():
    features, _ = save_problem()
    features[150, 2] = np.inf
    np.save("x.npy", features)
    options = ("--no-shuffle", "--checkpoint", "run", "--checkpoint-every", 3, "--json")
    assert_fails(
        run("train", *DATA, "--steps", 12, "--batch", 37, *options, ranks=2),
        "step 5",
        "row 150",
        status=1,
    )
    assert saved_step() == 3
    save_problem()
    assert run_json("train", *RESUME)["finished"]


def test_ruined_weights_are_not_saved():
    good = stopped_run()
    result = run("train", *RESUME, "--lr", 1e38, "--stop-after", 1, "--json")
    assert_fails(result, "not finite", status=1)
    assert CHECKPOINT.read_bytes() == good


def test_full_disk_keeps_the_checkpoint():
    """The disk is a small tmpfs, which a file fills while the run goes on."""
    if launch(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "."]).returncode != 0:
        pytest.skip("this user may not mount a tmpfs")
    stopped_run()
    script = f"""
        mv run before && mkdir run && mount -t tmpfs -o size=256k none run && cp before/* run
        "$@" &
        while cmp -s before/* {CHECKPOINT} && kill -0 $! 2>/dev/null; do sleep 0.01; done
        while kill -0 $! 2>/dev/null; do cat /dev/zero >>run/filler 2>/dev/null; done
        wait $!; status=$?
        rm run/filler; cp -a run after; exit $status
    """
    train = command("train", *RESUME, *ENDLESS, "--checkpoint-every", 1, "--json", ranks=2)
    assert_fails(launch(["unshare", "-rm", "sh", "-c", script, "sh", *train]), "space", status=1)
    assert listing("after") == [CHECKPOINT.name]
    os.replace(f"after/{CHECKPOINT.name}", CHECKPOINT)
    assert saved_step() > 5
    assert_is_a_true_checkpoint(RECIPE, stop_first_after=5)


def assert_is_a_true_checkpoint(recipe, stop_first_after=None):
    """It holds what a run without failures has at the same step."""
    step, clean = saved_step(), ("--checkpoint", "clean")
    if stop_first_after:
        run_json("train", *recipe, *clean, "--stop-after", stop_first_after)
        recipe, step = (*DATA, *ENDLESS, "--resume"), step - stop_first_after
    run_json("train", *recipe, *clean, "--stop-after", step, ranks=2)
    found = safetensors.numpy.load_file(CHECKPOINT)
    for name, expected in safetensors.numpy.load_file(f"clean/{CHECKPOINT.name}").items():
        assert np.array_equal(found[name], expected), name


def test_ranks_killed_at_random_moments():
    """Each step is saved, so most of the time goes to writing. Each run resumes the last."""
    chance = random.Random(0)
    recipe = ("--classes", 3000, "--width", 32, "--batch", 4, *ENDLESS)
    options = ("--checkpoint", "run", "--checkpoint-every", 1, "--metrics", "metrics.jsonl")
    run_json("train", *recipe, *options, "--stop-after", 1, ranks=2)
    for _ in range(6):
        before = saved_step()
        with start(command("train", *options, "--resume", "--json", ranks=2)) as process:
            try:
                wait_for(lambda: saved_step() > before, process)  # noqa: B023
                time.sleep(chance.uniform(0, 0.03))
            finally:
                os.kill(rank_pid(process, chance.randrange(2)), signal.SIGKILL)
            process.communicate(timeout=LIMIT)
        assert process.returncode != 0
        assert saved_step() > before
    run_json("train", *options, "--resume", "--stop-after", 1, ranks=2)
    assert len(metrics()) == saved_step()
    assert listing("run") == [CHECKPOINT.name]
    assert_is_a_true_checkpoint(recipe)
