"""Sweeps, output formats, plots and refusals."""

import csv
import io
import json
import os
import sys

import pytest
from bench_harness import ROOT, bench, results, run


@pytest.fixture(scope="module")
def scaling():
    return results("--rows 8 --vocab 600 --ranks 1:3:1 --scaling all", ranks=3)


def test_lists_and_ranges():
    found = results("--rows 3,1:4 --vocab 10:30:10,1K:4K:x4")
    assert [(result["rows"], result["vocab"]) for result in found] == [
        (rows, vocab) for rows in (3, 1, 2, 4) for vocab in (10, 20, 30, 1024, 4096)
    ]


def test_figures_follow_from_the_time():
    loss, gradient = results(
        "--op loss,loss-grad --rows 8 --vocab 1000 --ignored 0.25 --iterations 9"
    )
    for result, rows_moved in ((loss, 6), (gradient, 6 + 8)):
        time = result["time_us"]
        assert result["min_us"] <= time <= result["p99_us"]
        assert result["tokens_per_s"] == pytest.approx(8e6 / time)
        assert result["gb_per_s"] == pytest.approx(rows_moved * 4000 / time / 1e3)
        assert result["floor_share"] == pytest.approx(result["floor_us"] / time)
        assert result["options"] == "--ignored=0.25"
    assert loss["scan_us"] > 0
    assert gradient["emit_us"] > 0


def test_one_launch_sweeps_rank_counts(scaling):
    assert [(r["ranks"], r["scaling"], r["vocab"]) for r in scaling] == [
        (ranks, kind, 600 * (ranks if kind == "weak" else 1))
        for ranks in (1, 2, 3)
        for kind in ("strong", "weak")
    ]
    alone = {result["scaling"]: result["time_us"] for result in scaling[:2]}
    for result in scaling:
        ideal = alone[result["scaling"]] / (result["ranks"] if result["scaling"] == "strong" else 1)
        assert result["efficiency"] == pytest.approx(ideal / result["time_us"])
        assert (result["link_hop_us"] is None) == (result["ranks"] == 1)
        assert result["threads"] == scaling[-1]["threads"]


def test_more_ranks_than_cores_are_marked():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        env = {"OMPI_MCA_hwloc_base_binding_policy": "none", "OMPI_MCA_rtc": "^hwloc"}
        done = bench("--rows 4 --vocab 100 --ranks 1,2", ranks=2, env=env)
    finally:
        os.sched_setaffinity(0, cores)
    alone, crowded = done.stdout.splitlines()[-2:]
    assert "oversubscribed" not in alone
    assert crowded.endswith("# oversubscribed")


def test_the_table_has_a_preamble_and_a_value_a_title():
    lines = bench("--rows 4 --vocab 100", ranks=2).stdout.splitlines()
    assert all(line.startswith("#") for line in lines[:-1])
    assert [line.split()[2] for line in lines if line.startswith("# rank")] == ["0", "1"]
    row = dict(zip(lines[-2].split()[1:], lines[-1].split("#")[0].split(), strict=True))
    assert (row["op"], row["vocab"], row["ranks"], row["#wrong"]) == ("loss-grad", "100", "2", "0")


def test_csv_has_the_fields_of_json(scaling):
    text = bench("--shape 4,100 --csv").stdout
    (row,) = csv.DictReader(io.StringIO(text))
    assert list(row) == list(scaling[0])
    assert (row["options"], row["wrong"], row["link_hop_us"]) == ("--shape=4,100", "0", "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--op lose", "not 'lose'"),
        ("--dtype f32,", "--dtype takes"),
        ("--rows 0", "--rows takes"),
        ("--vocab 8:4", "--vocab takes"),
        ("--vocab 1:9:x1", "--vocab takes"),
        ("--rows 1:1M:1", "at most 256 values"),
        ("--ranks 2", "1 were launched"),
        ("--axis 2", "out of range"),
        ("--shape 4,4 --rows 4", "--shape replaces"),
        ("--shape 1024M,1024M,1024M,2", "too many elements"),
        ("--op three-allreduce --z-loss 1", "plain mean loss"),
        ("--teacher --beta 0.2", "needs --divergence js"),
        ("--margin 1,0.5,0 --spread 2", "needs cosines"),
        ("--margin 1,0.5,0 --teacher", "one label a row"),
        ("--masked 0.5 --label-smoothing 0.1", "infinite"),
        ("--rows 1024M --vocab 1024M", "memory"),
        ("--rows 1024M --vocab 1048576M --axis 0", "memory"),
        ("--csv", "not both"),
    ],
)
def test_refusals(options, cause):
    done = bench(options + " --json")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1


def plot(*arguments):
    return run([sys.executable, ROOT / "jobs/bench/plot.py", *arguments])


def test_plots(scaling, tmp_path):
    odd_name, table = tmp_path / "$a^{$ <b>.json", tmp_path / "one.csv"
    odd_name.write_text(json.dumps(scaling))
    table.write_text(bench("--rows 4 --vocab 100 --csv").stdout)
    picture = tmp_path / "plot.svg"

    assert plot(odd_name, table, "-o", picture).returncode == 0
    assert "scaling efficiency" in picture.read_text()
    assert plot(table, "-o", picture).returncode == 0
    assert "loss-grad" in picture.read_text()

    table.write_text("op,rows\nloss,4\n")
    done = plot(table, "-o", picture)
    assert done.returncode == 2
    assert "one.csv" in done.stderr
