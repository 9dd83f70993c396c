"""shardloss train: its curve, its results and what it prints."""

import contextlib
import math
import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from program_harness import assert_fails, command, listing, run, run_json
from train_harness import CLASSES, DATA, ROWS, WIDTH, curve, metrics, save_problem

SHORT = (*DATA, "--steps", 12, "--batch", 37, "--lr", 0.05)


def problem_in_torch(*arguments, **options):
    return map(torch.from_numpy, save_problem(*arguments, **options))


def train_in_float64(features, labels, steps, batch, warmup, lr, loss=F.cross_entropy):
    """In the file's order, with a cosine decay. Returns the layer and the losses."""
    layer = torch.nn.Linear(WIDTH, CLASSES, dtype=torch.float64)
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer, losses = torch.optim.AdamW(layer.parameters()), []
    for step in range(steps):
        decay = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        optimizer.param_groups[0]["lr"] = lr * ((step + 1) / warmup if step < warmup else decay)
        rows = torch.arange(step * batch, (step + 1) * batch) % len(labels)
        value = loss(layer(features[rows].double()), labels[rows])
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        losses.append(value.item())
    return layer, losses


def close_to(losses):
    return pytest.approx(losses, rel=1e-4)


def test_follows_pytorch_and_loads_into_it():
    features, labels = problem_in_torch()
    held_out, truth = problem_in_torch(90, "v", seed=1)
    result = run_json(
        *("train", *SHORT, "--no-shuffle", "--warmup", 3, "--metrics", "metrics.jsonl"),
        *("--validation-features", "vx.npy", "--validation-labels", "vy.npy"),
        *("--validate-every", 5, "--save-weights", "head.safetensors"),
        ranks=2,
    )
    expected, losses = train_in_float64(features, labels, 12, 37, 3, 0.05)
    assert metrics() == close_to(losses)
    assert (result["loss"], result["steps"], result["classes"]) == (metrics()[-1], 12, CLASSES)

    layer = torch.nn.Linear(WIDTH, CLASSES)
    layer.load_state_dict(safetensors.torch.load_file("head.safetensors"))
    torch.testing.assert_close(
        layer(held_out).double(), expected(held_out.double()), rtol=0, atol=0.01
    )
    logits, truth = layer(held_out)[truth >= 0], truth[truth >= 0]
    hits = (logits.topk(5).indices == truth[:, None]).double()
    assert result["validation_loss"] == close_to(F.cross_entropy(logits, truth).item())
    assert [result["top1"], result["top5"]] == close_to(hits.cumsum(1).mean(0)[[0, 4]].tolist())
    assert 0 < result["top1"] < result["top5"] < 1
    assert len(metrics("top5")) == 3


def test_loss_options_on_a_grid():
    features, labels = problem_in_torch()
    weights = torch.linspace(0.5, 2, CLASSES, dtype=torch.float64)
    np.save("w.npy", weights.numpy())

    def loss(logits, target):
        logits, counted = 8 * torch.tanh(2 * logits / 8), weights[target.clamp(0)] * (target >= 0)
        z_loss = 1e-3 * (counted * logits.logsumexp(1) ** 2).sum() / counted.sum()
        return F.cross_entropy(logits, target, weights, label_smoothing=0.1) + z_loss

    found = curve(
        *(*SHORT, "--no-shuffle", "--warmup", 2, "--class-weights", "w.npy", "--z-loss", 1e-3),
        *("--label-smoothing", 0.1, "--logit-scale", 2, "--softcap", 8, "--tensor-parallel", 1),
        ranks=2,
    )
    assert found == close_to(train_in_float64(features, labels, 12, 37, 2, 0.05, loss)[1])


def test_one_seed_gives_one_curve():
    save_problem()
    alone = curve(*SHORT, "--seed", 3)
    assert curve(*SHORT, "--seed", 3, ranks=3) == close_to(alone)
    assert curve(*SHORT, "--seed", 3, "--tensor-parallel", 2, ranks=4) == close_to(alone)
    assert curve(*SHORT, "--seed", 4) != close_to(alone)


def test_arrays_on_the_device():
    save_problem()
    arguments = (*SHORT, "--tensor-parallel", 1, "--checkpoint", "run")
    gpu_shape = {"env": {"SHARDLOSS_KERNEL_SHAPE": "gpu"}}
    curve(*arguments, "--stop-after", 9)
    assert curve(*arguments, "--resume", ranks=2, **gpu_shape) == close_to(curve(*SHORT))


def test_more_ranks_than_classes_or_rows():
    np.save("x.npy", np.array([[1, 0.5], [-1, 2]], np.float32))
    np.save("y.npy", np.array([0, 1]))
    arguments = (*DATA, "--steps", 4, "--batch", 1, "--no-bias")
    alone = curve(*arguments)
    assert curve(*arguments, ranks=3) == close_to(alone)
    assert curve(*arguments, "--tensor-parallel", 1, ranks=2) == close_to(alone)


def test_an_epoch_has_each_row_once():
    """With a learning rate of 0, a row's loss tells which row it is."""
    np.save("x.npy", np.linspace(0, 3, 23, dtype=np.float32)[:, None])
    np.save("y.npy", np.zeros(23, np.int64))
    np.save("w.npy", np.array([[0.0], [1.0]]))
    arguments = ("--steps", 46, "--batch", 1, "--lr", 0, "--initial-weight", "w.npy")
    losses = curve(*DATA, *arguments, "--classes", 2)
    each = np.logaddexp(0, np.linspace(0, 3, 23)).tolist()
    assert sorted(losses[:23]) == close_to(each)
    assert sorted(losses[23:]) == close_to(each)
    assert losses[:23] != losses[23:]


def test_features_of_any_type_and_layout():
    features, labels = problem_in_torch()
    features = features.bfloat16()
    np.save("x.npy", features.float().numpy())
    plain = curve(*SHORT)
    tensors = {"x": features.view(4, ROWS // 4, WIDTH), "y": labels.short().view(4, -1)}
    safetensors.torch.save_file(tensors, "all.safetensors")
    files = ("--features", "all.safetensors:x", "--labels", "all.safetensors:y")
    assert curve(*SHORT, *files) == plain
    np.save("x.npy", np.asfortranarray(features.double().numpy().astype(">f8")))
    assert curve(*SHORT) == plain


def test_built_in_problem_says_so_and_learns():
    result = run("train", "--classes", 2000, "--steps", 40, "--metrics", "metrics.jsonl")
    assert (result.returncode, result.stderr) == (0, "")
    assert "built-in synthetic" in result.stdout
    assert "step 20/40  loss" in result.stdout
    assert "\r" not in result.stdout
    assert metrics()[-1] < 0.6 * metrics()[0]
    assert metrics("top1")[0] > 0.5


def test_progress_bar_on_a_terminal():
    save_problem()
    ours, theirs = pty.openpty()
    with subprocess.Popen(command("train", *SHORT), stdout=subprocess.DEVNULL, stderr=theirs):
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while text := os.read(ours, 4096):
                shown += text
    os.close(ours)
    assert all(word in shown for word in (b"\r[", b"loss", b"rows/s", b"left"))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("--features", "x.npy"), ["--labels"]),
        ((*DATA, "--classes", 100), ["y.npy", "row 0", "130"]),
        (("--features", "y.npy", "--labels", "y.npy"), ["features must be"]),
        (("--features", "x.npy", "--labels", "vy.npy"), ["vy.npy", "does not match"]),
        ((*DATA, "--tensor-parallel", 3), ["does not divide"]),
        ((*DATA, "--initial-weight", "x.npy"), ["x.npy", "shape"]),
        ((*DATA, "--metrics", "y.npy"), ["would replace"]),
        ((*DATA, "--checkpoint", "run", "--resume"), ["no checkpoint"]),
        (("--classes", 10**12), ["limit"]),
    ],
)
def test_bad_input_is_refused(arguments, words):
    save_problem()
    save_problem(9, "v")
    before = {name: Path(name).read_bytes() for name in listing()}
    assert_fails(run("train", *arguments, ranks=2), *words)
    assert {name: Path(name).read_bytes() for name in listing()} == before
