"""The C library, and its structs as include/ declares them. ctypes releases the GIL in calls."""

from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
    sizeof,
)
from pathlib import Path
from typing import Any

library = CDLL(str(Path(__file__).with_name("libshardloss.so")))

RANK_ORDER = -1
MOST_HEADS = 4096

Allgather = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)
Sum = CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t)


def _fields(*groups: tuple[Any, str]) -> list[tuple[str, Any]]:
    return [(name, kind) for kind, names in groups for name in names.split()]


class DLTensor(Structure):
    _fields_ = _fields(
        (c_void_p, "data"),
        (c_int, "device_type device_id ndim"),
        (c_uint8, "code bits"),
        (c_uint16, "lanes"),
        (POINTER(c_int64), "shape strides"),
        (c_uint64, "byte_offset"),
    )


class Sized(Structure):
    """A struct that starts with its size."""

    def __init__(self, **values: Any) -> None:
        super().__init__(sizeof(self), **values)


class Collective(Sized):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_int, "rank ranks"),
        (c_void_p, "user"),
        (Allgather, "allgather"),
        (Sum, "sum"),
    )


class Config(Sized):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_void_p, "comm"),
        (POINTER(Collective), "collective"),
        (c_void_p, "queue"),
        (c_double, "timeout latency"),
        (c_int, "threads kernel_shape separate_memory"),
    )


class Info(Sized):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_int, "rank ranks cores threads is_gpu shares_host_memory kernel_shape"),
        (c_char_p, "host platform device"),
        (c_void_p, "queue"),
        (c_uint64, "buffer_limit"),
        (c_double, "latency"),
        (c_int64, "messages"),
        (c_double, "scan_seconds combine_seconds emit_seconds"),
    )


class Problem(Sized):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_void_p, "logits"),
        (c_int, "axis content"),
        (c_int64, "start vocab_size"),
        (c_void_p, "labels label_weights soft_targets teacher"),
        (c_int64, "ignore_index"),
        (c_int, "divergence reduction"),
        (c_double, "denominator"),
        (c_void_p, "class_weights row_weights"),
        (c_double, "label_smoothing z_loss logit_scale softcap temperature"),
        (c_int, "smoothing_spares_label"),
    )


PROBLEM_INIT = Problem(axis=-1, start=RANK_ORDER, ignore_index=-100, logit_scale=1, temperature=1)


class Results(Sized):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_void_p, "row_loss row_z_loss log_probs entropy lse argmax saved"),
        (c_size_t, "saved_size"),
        (c_int, "want_accuracy"),
        (c_double, "loss z_loss sum denominator"),
        (c_int64, "count correct"),
    )


class Upstream(Sized):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_double, "loss"),
        (c_void_p, "row_loss log_probs entropy lse"),
    )


class Linear(Sized):
    _fields_ = _fields(
        (c_size_t, "size"),
        (c_void_p, "hidden weight bias hidden_gradient weight_gradient bias_gradient"),
        (c_int, "add"),
        (c_void_p, "top_classes"),
        (c_int64, "chunk_rows"),
    )


def _declare(name: str, result: Any, *arguments: Any) -> None:
    function = getattr(library, f"shardloss_{name}")
    function.restype, function.argtypes = result, arguments


_context = _tensor = c_void_p
_problem, _results, _upstream = POINTER(Problem), POINTER(Results), POINTER(Upstream)

_declare("version", c_char_p)
_declare("even_shard", c_int, c_int64, c_int, c_int, POINTER(c_int64), POINTER(c_int64))
_declare("saved_size", c_size_t, c_int64)
_declare("context_create", c_int, POINTER(Config), POINTER(_context))
_declare("context_destroy", None, _context)
_declare("context_info", c_int, _context, POINTER(Info))
_declare("context_set_threads", c_int, _context, c_int)
_declare("message", c_char_p, _context)
_declare("agree", c_int, _context, c_int, c_char_p)
_declare("forward", c_int, _context, _problem, _results)
_declare("backward", c_int, _context, _problem, c_void_p, c_size_t, _upstream, _tensor)
_declare("loss_grad", c_int, _context, _problem, _upstream, _results, _tensor)
_declare("softmax", c_int, _context, _problem, _results, _tensor)
_declare("log_softmax", c_int, _context, _problem, _results, _tensor)
_declare("softmax_backward", c_int, _context, _problem, _tensor, _tensor)
_declare("log_softmax_backward", c_int, _context, _problem, _tensor, _tensor)
_declare("linear_loss", c_int, _context, POINTER(Linear), _problem, _upstream, _results)
_declare("topk", c_int, _context, _problem, c_int64, _tensor, _tensor)
_declare("multiplex", c_int, _context, POINTER(_tensor), c_int, _tensor, _tensor, c_void_p)
_declare("multiplex_grad", c_int, _context, _tensor, _tensor, POINTER(_tensor), c_int, c_void_p)
