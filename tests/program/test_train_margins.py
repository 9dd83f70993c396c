"""shardloss train: cosine logits, margins and sampled classes, against float64."""

import numpy as np
import program_reference as reference
import pytest
from program_harness import assert_fails, run, run_json
from safetensors.numpy import load_file
from train_harness import CHECKPOINT, CLASSES, DATA, HELD_OUT, ROWS, WIDTH, curve, save_problem

STEPS, BATCH, LR, SCALE, MARGIN = 6, 23, 0.05, 16, (1, 0.3, 0.1)
RECIPE = (*DATA, "--steps", STEPS, "--batch", BATCH, "--lr", LR, "--no-shuffle")
RECIPE += ("--decay", "none", "--warmup", 0)
COSINES = ("--normalize", "--logit-scale", SCALE, "--margin", ",".join(map(str, MARGIN)))
WEIGHTED = ("--class-weights", "w.npy")
RESUME = (*DATA, "--checkpoint", "run", "--resume")
CLASS_WEIGHTS = np.linspace(0.5, 2, CLASSES)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def cosine_gradients(state, x, y, classes):
    weight = state["weight"][classes]
    cosines = unit(x) @ unit(weight).T
    found = reference.margin_cross_entropy(cosines, y, MARGIN, SCALE, 0.1, CLASS_WEIGHTS[classes])
    along = (found.grad * cosines).sum(0)[:, None] * unit(weight)
    length = np.linalg.norm(weight, axis=1, keepdims=True)
    return found, {"weight": (found.grad.T @ unit(x) - along) / length}


def linear_gradients(state, x, y, classes):
    found = reference.plain(x @ state["weight"][classes].T + state["bias"][classes], y)
    return found, {"weight": found.grad.T @ x, "bias": found.grad.sum(0)}


def batch_of(step):
    rows = np.arange((step - 1) * BATCH, step * BATCH) % ROWS
    return np.load("x.npy")[rows].astype(np.float64), np.load("y.npy")[rows]


def step_in_float64(state, step, classes, gradients_of):
    """AdamW on those classes' rows of `state`, a checkpoint's tensors. Returns the loss."""
    x, y = batch_of(step)
    y = np.where(y < 0, y, np.searchsorted(classes, y))
    found, gradients = gradients_of(state, x, y, classes)
    for name, total in gradients.items():
        gradient = total / found.denominator
        value, first, second = (state[name + end] for end in ("", ".exp_avg", ".exp_avg_sq"))
        first[classes] = 0.9 * first[classes] + 0.1 * gradient
        second[classes] = 0.999 * second[classes] + 0.001 * gradient**2
        spread = np.sqrt(second[classes] / (1 - 0.999**step)) + 1e-8
        value[classes] *= 1 - LR * 0.01
        value[classes] -= LR * first[classes] / (1 - 0.9**step) / spread
    return found.row_loss.sum() / found.denominator


def saved_state(path=CHECKPOINT):
    return {name: tensor.astype(np.float64) for name, tensor in load_file(path).items()}


def start_of(*recipe):
    """The model before its first step."""
    save_problem()
    np.save("w.npy", CLASS_WEIGHTS)
    run_json("train", *recipe, "--steps", 0, "--checkpoint", "start")
    return saved_state(f"start/{CHECKPOINT.name}")


def assert_same_state(found, want):
    assert found.keys() == want.keys()
    for name, tensor in want.items():
        bound = 1e-3 * abs(tensor).max()
        np.testing.assert_allclose(found[name], tensor, 0, bound, equal_nan=False, err_msg=name)


@pytest.mark.parametrize(("ranks", "shards"), [(1, 1), (3, 3), (4, 2)])
def test_a_margin_on_cosines(ranks, shards):
    recipe = (*RECIPE, *COSINES, *WEIGHTED, "--label-smoothing", 0.1)
    state = start_of(*recipe)
    assert np.linalg.norm(state["weight"], axis=1).mean() == pytest.approx(1, abs=0.1)
    everything = np.arange(CLASSES)
    want = [step_in_float64(state, i + 1, everything, cosine_gradients) for i in range(STEPS)]
    found = curve(*recipe, "--checkpoint", "run", "--tensor-parallel", shards, ranks=ranks)
    assert found == pytest.approx(want, rel=1e-4)
    assert_same_state(saved_state(), state)


@pytest.mark.parametrize("cosines", [False, True])
def test_a_step_trains_only_its_sample_on_any_ranks_and_after_a_resume(cosines):
    """Each step is a run of its own, whose checkpoint shows the rows that it touched."""
    files = WEIGHTED if cosines else ()
    recipe = (*RECIPE, *files, "--sample-rate", 0.25, "--seed", 5)
    recipe += (*COSINES, "--label-smoothing", 0.1) if cosines else ()
    state = start_of(*recipe)
    before, want, others = {k: v.copy() for k, v in state.items()}, [], []
    grids = [(1, 1), (2, 2), (3, 3), (2, 1), (4, 2), (1, 1)]
    for step, (ranks, shards) in enumerate(grids, 1):
        call = (*RESUME, *files) if step > 1 else (*recipe, "--checkpoint", "run")
        found = curve(*call, "--stop-after", 1, "--tensor-parallel", shards, ranks=ranks)
        after = saved_state()
        changed = [(after[k] != before[k]).reshape(CLASSES, -1).any(1) for k in after]
        classes, named = np.flatnonzero(np.any(changed, 0)), set(batch_of(step)[1]) - {-100}
        assert named <= set(classes)
        others.append(frozenset(classes) - named)
        gradients_of = cosine_gradients if cosines else linear_gradients
        want.append(step_in_float64(state, step, classes, gradients_of))
        before = after
    assert found == pytest.approx(want, rel=1e-4)
    assert_same_state(after, state)
    assert len(set(others)) == STEPS
    assert np.mean([len(drawn) for drawn in others]) == pytest.approx(0.25 * 112, rel=0.25)

    gpu_shape = {"SHARDLOSS_KERNEL_SHAPE": "gpu"}
    assert curve(*recipe) == pytest.approx(want, rel=1e-4)
    assert curve(*recipe, "--tensor-parallel", 1, ranks=2, env=gpu_shape) == pytest.approx(
        want, rel=1e-4
    )
    assert curve(*recipe, "--seed", 6) != pytest.approx(want, rel=1e-4)


def test_a_rate_of_1_is_the_unsampled_run():
    save_problem()
    assert curve(*RECIPE, "--sample-rate", 1) == curve(*RECIPE)
    assert curve(*RECIPE, "--sample-rate", 1 - 1e-12) == pytest.approx(curve(*RECIPE), rel=1e-5)


def test_a_sample_may_leave_a_rank_or_a_whole_step_without_classes():
    save_problem()
    np.save("y.npy", np.tile([0, 1, 7, 7], ROWS // 4))
    recipe = (*RECIPE, "--batch", 2, "--classes", CLASSES, "--ignore-index", 7)
    alone = curve(*recipe, "--sample-rate", 1e-12)
    assert alone[:2] == [pytest.approx(np.log(2)), 0]
    assert curve(*recipe, "--sample-rate", 1e-12, ranks=3) == pytest.approx(alone, rel=1e-5)


def test_validation_has_all_classes_and_no_margin():
    save_problem()
    x, y = save_problem(90, "v", seed=1)
    options = ("--steps", 40, "--sample-rate", 0.1, "--save-weights", "head.safetensors")
    result = run_json("train", *RECIPE, *COSINES, *HELD_OUT, *options, ranks=2)
    (weight,) = saved_state("head.safetensors").values()
    assert weight.shape == (CLASSES, WIDTH)
    logits = SCALE * unit(x.astype(np.float64)) @ unit(weight).T
    want = reference.plain(logits, y)
    reference.assert_losses(result["validation_loss"], want.row_loss.sum() / want.denominator)
    assert 0.2 < result["top1"] == np.mean((logits.argmax(1) == y)[y >= 0])


def test_a_resumed_run_cannot_turn_to_cosines():
    save_problem()
    run_json("train", *RECIPE, "--no-bias", "--checkpoint", "run", "--stop-after", 1)
    assert_fails(run("train", *RESUME, "--normalize"), "--normalize differs")
