"""`shardloss loss`: each option against float64."""

import numpy as np
import program_reference as reference
import pytest
from program_harness import assert_fails, run, run_json
from program_reference import assert_entries, assert_losses
from safetensors.numpy import load_file

ROWS, CLASSES = 23, 101
RNG = np.random.default_rng


def files(**arrays):
    """Saves the arrays, and returns the options that name them."""
    for name, array in arrays.items():
        np.save(name, array)
    return [f"--{name.replace('_', '-')}={name}.npy" for name in arrays]


def save(*names):
    return [f"--save-{name}=out.safetensors" for name in names]


def check_loss(report, want, denominator=None):
    """The report, and the rows' losses and the gradient in out.safetensors."""
    denominator = denominator or want.denominator
    out = load_file("out.safetensors")
    assert_losses(report["loss"], want.row_loss.sum() / denominator)
    assert_losses(out["loss"], want.row_loss)
    classes = want.grad.shape[1]
    assert_entries(out["grad"][:, :classes], want.grad / denominator, want.grad_size / denominator)
    assert not out["grad"][:, classes:].any()
    return out


def test_built_in_batch_is_the_same_on_any_rank_count():
    alone = run_json("loss", "--save-softmax=p.npy", "--save-log-probs=l.npy")
    assert (alone["count"], alone["ranks"], alone["built_in"]) == (256, 1, True)
    assert_losses(np.load("p.npy").sum(1, dtype=np.float64), np.ones(256))
    assert_losses(alone["loss"], -np.load("l.npy").mean())
    lines = dict(line.split() for line in run("loss", ranks=3).stdout.splitlines())
    assert_losses(float(lines["loss"]), alone["loss"])
    assert_losses(np.log(float(lines["perplexity"])), alone["loss"])
    assert lines["ranks"] == "3"


@pytest.mark.parametrize("ranks", [1, 2, 3])
def test_options_with_labels(ranks):
    logits, labels = reference.random_batch((ROWS, CLASSES))
    labels[labels == -100] = 7
    w, r = RNG(1).random(CLASSES), RNG(2).random(ROWS).astype(np.float32)
    padded = np.pad(logits, [(0, 0), (0, 60)], constant_values=np.nan)
    report = run_json(
        "loss",
        *files(logits=padded, labels=labels, class_weights=w, row_weights=r),
        *["--vocab-size", CLASSES, "--ignore-index", 7, "--label-smoothing", 0.1, "--z-loss", 0.01],
        *["--logit-scale", 1.5, "--softcap", 8, "--accuracy", "--top-k", 30],
        *save("loss", "grad", "z-loss", "log-probs", "entropy", "lse", "argmax", "log-softmax"),
        *save("top-k", "top-k-log-probs"),
        ranks=ranks,
    )

    kept, hot = labels != 7, reference.one_hot(labels, CLASSES)
    q = w * (0.9 * hot + 0.1 / CLASSES)
    options = {"mass": w[labels], "row_weights": r, "z_loss": 0.01, "scale": 1.5, "cap": 8}
    want = reference.cross_entropy(reference.as_rows(logits), q, kept=kept, **options)
    out = check_loss(report, want)
    log_probs, best = (want.log_p * hot).sum(1) * kept, np.argsort(-logits, 1)[:, :30]
    assert_losses(out["z_loss"], want.row_z_loss)
    assert_losses(out["log_probs"], log_probs)
    assert_losses(out["entropy"], want.entropy)
    assert_losses(out["lse"], want.lse)
    assert_losses(out["log_softmax"][:, :CLASSES], want.log_p)
    assert_losses(out["top_k_log_probs"], np.take_along_axis(want.log_p, best, 1))
    np.testing.assert_array_equal(out["top_k"], best)
    np.testing.assert_array_equal(out["argmax"], np.where(kept, best[:, 0], -1))

    assert (report["count"], report["rows"], report["ranks"]) == (kept.sum(), ROWS, ranks)
    assert_losses(report["denominator"], want.denominator)
    assert_losses(report["z_loss"], want.row_z_loss.sum() / want.denominator)
    assert_losses(report["entropy"], want.entropy[kept].mean())
    assert_losses(np.log(report["perplexity"]), -np.average(log_probs, weights=r * kept))
    assert report["accuracy"] == np.mean(best[kept, 0] == labels[kept])
    assert report["top_k_accuracy"] == np.mean((best == labels[:, None]).any(1)[kept])


@pytest.mark.parametrize(("option", "divisor"), [("--reduction=sum", 1), ("--denominator=40", 40)])
def test_reductions_with_a_mask_as_row_weights(option, divisor):
    logits, labels = reference.random_batch((ROWS, CLASSES))
    mask = np.arange(ROWS) % 3 > 0
    inputs = files(logits=logits, labels=labels, row_weights=mask)
    report = run_json("loss", *inputs, option, *save("loss", "grad"))
    check_loss(report, reference.plain(logits, np.where(mask, labels, -100)), divisor)


def test_weighted_labels():
    logits, _ = reference.random_batch((ROWS, CLASSES))
    labels, weights = RNG(1).integers(CLASSES, size=(ROWS, 3)), RNG(2).random((ROWS, 3))
    labels[2], labels[5, 0] = -100, -100
    w = RNG(3).random(CLASSES)
    inputs = files(logits=logits, labels=np.asfortranarray(labels), class_weights=w)
    assert_fails(run("loss", *inputs), "(23, 3)", "--multi-label")

    hot = reference.one_hot(labels, CLASSES).reshape(ROWS, 3, CLASSES)
    for option, factors in [("--multi-label", 1), (*files(label_weights=weights), weights)]:
        report = run_json("loss", *inputs, option, *save("loss", "grad"), ranks=2)
        q = w * (hot * np.atleast_3d(factors)).sum(1)
        kept = (labels != -100).any(1)
        check_loss(report, reference.cross_entropy(reference.as_rows(logits), q, kept=kept))
        assert "perplexity" not in report


def test_soft_targets():
    logits, _ = reference.random_batch((ROWS, CLASSES))
    q = RNG(1).dirichlet(np.ones(CLASSES), ROWS).astype(np.float32)
    inputs = files(logits=logits, soft_targets=np.asfortranarray(q))
    report = run_json("loss", *inputs, *save("loss", "grad"), ranks=3)
    check_loss(report, reference.cross_entropy(reference.as_rows(logits), q, kept=np.ones(ROWS)))


@pytest.mark.parametrize(
    ("divergence", "beta"),
    [
        ("forward", 0),
        ("reverse", 1),
        ("js", 0.5),
        ("js --beta 0.2", 0.2),
        ("js --beta 0", 0),
        ("js --beta 1", 1),
    ],
)
def test_teacher(divergence, beta):
    logits, labels = reference.random_batch((ROWS, CLASSES))
    teacher, _ = reference.random_batch((ROWS, CLASSES), seed=1)
    inputs = files(logits=logits, labels=labels, teacher=teacher)
    options = ["--divergence", *divergence.split(), "--temperature", 2]
    report = run_json("loss", *inputs, *options, *save("loss", "grad"), ranks=2)

    log_p, log_t = (reference.log_softmax(reference.as_rows(x) / 2) for x in (logits, teacher))
    p, t, kept = np.exp(log_p), np.exp(log_t), labels != -100
    if beta == 0:
        kl, grad = (t * (log_t - log_p)).sum(1), p - t
    elif beta == 1:
        kl = (p * (log_p - log_t)).sum(1)
        grad = p * (log_p - log_t - kl[:, None])
    else:
        log_m = np.log(beta * t + (1 - beta) * p)
        of_student = (p * (log_p - log_m)).sum(1)
        kl = beta * (t * (log_t - log_m)).sum(1) + (1 - beta) * of_student
        grad = (1 - beta) * p * (log_p - log_m - of_student[:, None])
    out = load_file("out.safetensors")
    assert_losses(report["loss"], kl[kept].mean())
    assert_losses(out["loss"], kl * kept)
    assert_losses(out["grad"] * kept.sum(), grad * kept[:, None] / 2)


@pytest.mark.parametrize(("margin", "ranks"), [((1, 0.5, 0), 1), ((1.1, 0.2, 0.3), 3)])
def test_margin(margin, ranks):
    _, labels = reference.random_batch((ROWS, CLASSES))
    cosines, w = (
        RNG(1).uniform(-0.7, 0.9, (ROWS, CLASSES)).astype(np.float32),
        RNG(2).random(CLASSES),
    )
    cosines[::2][reference.one_hot(labels[::2], CLASSES) > 0] = 0.95
    report = run_json(
        *("loss", *files(logits=cosines, labels=labels, class_weights=w)),
        *("--margin", ",".join(map(str, margin)), "--logit-scale", 64, "--label-smoothing", 0.1),
        *save("loss", "grad", "log-softmax", "entropy", "argmax"),
        ranks=ranks,
    )
    x = reference.as_rows(cosines)
    want = reference.margin_cross_entropy(x, labels, margin, 64, 0.1, w)
    out = check_loss(report, want)
    assert_losses(out["log_softmax"], want.log_p)
    assert_losses(out["entropy"], want.entropy)
    np.testing.assert_array_equal(out["argmax"], np.where(labels < 0, -1, want.log_p.argmax(1)))


def test_softmax_needs_no_target():
    logits, _ = reference.random_batch((ROWS, CLASSES))
    report = run_json("loss", *files(logits=logits), "--save-softmax=p.npy", ranks=2)
    p = np.exp(reference.log_softmax(reference.as_rows(logits)))
    assert_entries(np.load("p.npy"), p, p)
    assert "loss" not in report


@pytest.mark.parametrize("rows", [0, 4])
def test_no_row_counts(rows):
    inputs = files(logits=np.ones((rows, 2), np.float32), labels=np.full(rows, -100))
    report = run_json("loss", *inputs, "--save-grad=g.npy", ranks=3)
    assert (report["loss"], report["count"]) == (0, 0)
    np.testing.assert_array_equal(np.load("g.npy"), np.zeros((rows, 2)))


def test_a_loss_that_is_not_finite_is_null():
    inputs = files(logits=np.float32([[0, np.nan], [0, 0]]), labels=np.array([0, 0]))
    report = run_json("loss", *inputs)
    assert (report["loss"], report["perplexity"], report["count"]) == (None, None, 2)


@pytest.mark.parametrize("label", [2, -4, 2**32 + 1])
def test_a_bad_label_names_its_row_in_the_file(label):
    labels = np.zeros((300, 400), np.int64, order="F")
    labels[250, 3] = labels[251, 0] = label
    inputs = files(logits=np.zeros((300, 400, 2), np.float16), labels=labels)
    assert_fails(run("loss", *inputs, ranks=2), "labels.npy", "row 100003 ", f"label {label},")


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"labels": np.zeros(5, np.int64)}, ["labels.npy", "(5,)", "(4,)"]),
        ({"labels": np.zeros(4)}, ["labels.npy", "integers"]),
        ({"labels": np.full(4, 2**64 - 100, np.uint64)}, ["labels.npy", "row 0"]),
        ({"logits": np.zeros((4, 3), np.int32)}, ["logits.npy", "i32"]),
        ({"logits": np.zeros((4, 0))}, ["logits.npy", "no classes"]),
        ({"class_weights": np.ones(4)}, ["class_weights.npy", "3 classes"]),
        ({"class_weights": np.array([1, -1, 1])}, ["class_weights.npy", "class 1"]),
        ({"class_weights": np.array([1, 1, np.nan])}, ["class_weights.npy", "class 2"]),
        ({"row_weights": np.ones(3)}, ["row_weights.npy", "(3,)"]),
        ({"label_weights": np.ones((4, 2))}, ["label_weights.npy", "(4, 2)"]),
        ({"teacher": np.ones((3, 4))}, ["teacher.npy", "(3, 4)"]),
    ],
)
def test_files_that_do_not_fit(arrays, words):
    good = {"logits": np.zeros((4, 3)), "labels": np.zeros(4, np.int64)}
    assert_fails(run("loss", *files(**{**good, **arrays})), *words)
