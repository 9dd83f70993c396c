"""One rank of a launch by compare.py: measures the contestants in a plan, and checks them."""

import ctypes
import functools
import json
import os
import pickle
import re
import statistics
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import answers
import batch as batches
import contestants
import formulas
import products
import programs
import torch
import torch.distributed as dist
from batch import Batch
from cases import DTYPES, Case, is_ours

import training

MOST_CALLS = 1000
Result = dict[str, Any]


class World:
    """The ranks of the launch."""

    def __init__(self, launcher: str, folder: Path, device: str) -> None:
        self.launcher, self.cuda = launcher, device == "cuda"
        if self.cuda:
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
        self.device = torch.device(device)
        backend = "nccl" if self.cuda else "gloo"
        if launcher == "mpirun":
            from mpi4py import MPI

            self.group: Any = MPI.COMM_WORLD
        elif launcher == "torchrun":
            dist.init_process_group(backend)
            self.group = dist.group.WORLD
        else:
            dist.init_process_group(backend, (folder / "store").as_uri(), rank=0, world_size=1)
            self.group = None
        self.rank = self.group.rank if launcher == "mpirun" else dist.get_rank()
        self.size = self.group.size if launcher == "mpirun" else dist.get_world_size()

    def new_group(self) -> Any:
        return self.group.Dup() if self.launcher == "mpirun" else dist.new_group()

    def shard(self, classes: int) -> slice:
        """As torch.chunk splits them, which suits every peer."""
        width = -(-classes // self.size)
        return slice(self.rank * width, min((self.rank + 1) * width, classes))

    def gather(self, value: Any) -> list[Any]:
        if self.launcher == "mpirun":
            return list(self.group.allgather(value))
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def settle(self) -> None:
        if self.cuda:
            torch.cuda.synchronize()

    def barrier(self) -> None:
        if self.size > 1:
            (self.group.Barrier if self.launcher == "mpirun" else dist.barrier)()
        self.settle()


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_growth(world: World, call: Callable[[], Any]) -> tuple[Any, int]:
    """What the call returns, and the most bytes that it adds to this rank's memory."""
    if world.cuda:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        return call(), torch.cuda.max_memory_allocated() - before
    ctypes.CDLL(None).MallocExtension_ReleaseFreeMemory()  # tcmalloc's cache would hide it
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _resident("VmRSS")
    return call(), _resident("VmHWM") - before


def median_ms(
    world: World, step: Callable[..., Any], fresh: Callable[[], tuple[Any, ...]], seconds: float
) -> float:
    """Of the slowest rank's time, over as many calls as the first shows to fit in `seconds`."""

    def once() -> float:
        inputs = fresh()
        world.barrier()
        began = time.perf_counter()
        outputs = step(*inputs)  # noqa: F841 (they are freed after the clock has stopped)
        world.settle()
        return time.perf_counter() - began

    began = time.perf_counter()
    times = [once()]
    spent = max(world.gather(time.perf_counter() - began))
    calls = 1 if spent > max(1, seconds) else min(max(3, int(seconds / spent)), MOST_CALLS)
    times += [once() for _ in range(calls - 1)]
    return 1e3 * statistics.median(map(max, zip(*world.gather(times), strict=True)))


def fresh_input(batch: Batch) -> tuple[torch.Tensor]:
    """A copy that autograd takes for a layer's output, and whose backward costs nothing."""
    x = batch.rows["x"]
    return (torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device).copy_(x),)


def warm_up(world: World, name: str, first: Batch, batch: Batch, step: formulas.Forward) -> None:
    """Before memory is measured: starts the runtimes and builds the kernels.

    shardloss gets a new context and only two rows, so that the buffers which it keeps will count.
    """
    if is_ours(name):
        two = replace(first.part(slice(2)), case=replace(first.case, shape=(2, first.case.classes)))
        with world.device:
            batch = batches.whole(two, world.shard(two.case.classes), batch.group)
        step = contestants.STEPS[name](batch)
    if is_ours(name) or batch.case.op != "linear":
        step(*fresh_input(batch))


class Worker:
    def __init__(self, settings: Namespace, world: World, folder: Path) -> None:
        self.settings, self.world, self.folder = settings, world, folder
        self.case: Case | None = None

    def products(self, case: Case) -> Result:
        """Each runs at its best rate, on a block of classes, which can beat the whole matrix.

        A teacher's logits, or logits that are made again, are one more product.
        """
        dtype, times = getattr(torch, DTYPES[case.dtype]), []
        for block in {min(case.classes, most) for most in (4096, 8192)}:
            with self.world.device:
                bare = products.bare(case.rows, case.options["hidden"], block, dtype)
            medians = [median_ms(self.world, product, tuple, 0.1) for product in bare]
            times.append([median * case.classes / block for median in medians])
        best = [min(both) for both in zip(*times, strict=True)]
        again = bool(case.options.keys() & {"teacher", *formulas.ROW_RESULTS})
        return {"time": sum(best) + again * best[0]}

    def in_python(self, case: Case, name: str) -> Result:
        world, shard = self.world, self.world.shard(case.classes)
        group = world.new_group() if case.memory and is_ours(name) else world.group
        with world.device:
            if case != self.case:
                self.first = batches.sample(case)
                self.wanted, self.case = answers.expected(self.first), case
            batch = batches.whole(self.first, shard, group)
        if name == "program":
            step = programs.loss(self.settings, batch, self.folder)
        else:
            step = contestants.STEPS[name](batch)
        result = {}
        if case.memory:
            warm_up(world, name, self.first, batch, step)
            found, peak = peak_growth(world, functools.partial(step, *fresh_input(batch)))
            if case.op == "linear":
                peak -= found["gradient"].nbytes + found["weight"].nbytes
            result["MiB"] = sum(world.gather(max(0, peak))) / 2**20
        else:
            found = step(*fresh_input(batch))
        error = max(world.gather(answers.error(case, shard, found, self.wanted)))
        result["error"] = answers.require_within(error, answers.tolerance(case, name))
        del found
        result["time"] = median_ms(world, step, lambda: fresh_input(batch), self.settings.seconds)
        return result

    def measure(self, case: Case, name: str) -> Result:
        if case.op == "train":
            return training.train(self.settings, case, name)
        if case.op == "start":
            return programs.start(self.settings, case, name)
        if name.split("-")[0] == "c":
            return programs.bench(self.settings, case, name)
        return self.products(case) if name == "products" else self.in_python(case, name)


def main() -> None:
    folder = Path(sys.argv[1])
    settings, launcher, plan = pickle.loads((folder / "plan").read_bytes())
    world = World(launcher, folder, settings.device)
    worker = Worker(settings, world, folder)
    for case, name in plan:
        if world.rank == 0 and settings.verbose:
            print(f"{time.strftime('%X')} {case}: {name}", file=sys.stderr, flush=True)
        try:
            result = worker.measure(case, name)
        except (AttributeError, ImportError, TypeError, answers.ContestantError) as error:
            # These strike every rank alike, so all can go on. Other errors end the launch.
            result = {"failure": str(error).partition("\n")[0]}
        if world.rank == 0:
            with (folder / "results").open("a") as results:
                print(json.dumps(result), file=results)
    world.barrier()
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
