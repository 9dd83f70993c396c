"""The binding is compiled against the headers. These show that it leaves no field out."""

import re
from pathlib import Path

import pytest
import shardloss.torch  # noqa: F401
import torch
from shardloss import _native, _options

INCLUDE = Path(__file__).resolve().parents[2] / "include" / "shardloss"
HEADERS = re.sub(r"/\*.*?\*/", "", "".join(h.read_text() for h in INCLUDE.glob("*.h")), flags=re.S)


def bound(prefix):
    return {key.rpartition(".")[2] for key in _native.keys if key.rpartition(".")[0] == prefix}


@pytest.mark.parametrize(
    ("struct", "prefix", "left_out"),
    [
        ("problem", "", ""),
        ("upstream", "upstream", ""),
        ("results", "results", ""),
        ("info", "info", "queue tensor_device"),
        ("sample", "sample", "class_weights"),
        ("linear", "layer", "add top_classes update first_moment second_moment"),
    ],
)
def test_the_binding_has_exactly_the_structs_fields(struct, prefix, left_out):
    (body,) = re.findall(rf"typedef struct shardloss_{struct} {{(.*?)}}", HEADERS, re.S)
    declared = set(re.findall(r"(\w+)(?:\[\d+\])?;", body))
    assert declared - {"size", *left_out.split()} == bound(prefix)


def test_every_option_of_the_problem_can_be_given():
    by_position = {"logits", "labels", "row_temperatures"}
    assert _options.Options.__annotations__.keys() | by_position == bound("")
    schema = torch.ops.shardloss.scan.default._schema
    assert {argument.name for argument in schema.arguments} ^ bound("") == {
        "want",
        "group",
        "k",
        "want_accuracy",
        "content",
    }
