#!/usr/bin/env python3
"""Times each pass of the convolutions in conv_shapes.txt on a GPU, in Wick and in PyTorch.

It lists the passes where Wick takes over 1.5 times PyTorch's time plus 20 microseconds, and exits 1
if there are any. Planning is slow and needs only the host, so many processes do that at once. Then
they take turns to time, each with the GPU to itself."""

import argparse
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import torch

HERE = Path(__file__).resolve().parent
TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
PASSES = ("forward", "data_gradient", "filter_gradient")
FACTOR, SLACK_MS = 1.5, 0.02
MOST_VALUES = 1 << 27  # in x or y; a larger batch is halved until it fits
WICK_JOBS, TORCH_JOBS = 2, 3  # for each precision
Row = dict[str, Any]


class Shape(NamedTuple):
    batch: int
    channels: int
    height: int
    width: int
    out: int
    groups: int
    kernel_h: int
    kernel_w: int
    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int

    def __str__(self) -> str:
        return " ".join(map(str, self))

    def sizes(self) -> tuple[torch.Size, torch.Size, torch.Size]:
        """Of x, the filter and y, channels last."""
        rows = (self.height + 2 * self.pad_h - self.kernel_h) // self.stride_h + 1
        columns = (self.width + 2 * self.pad_w - self.kernel_w) // self.stride_w + 1
        return (
            torch.Size((self.batch, self.height, self.width, self.channels)),
            torch.Size((self.out, self.kernel_h, self.kernel_w, self.channels // self.groups)),
            torch.Size((self.batch, rows, columns, self.out)),
        )


def read_shapes(path: Path, batch: int) -> list[Shape]:
    shapes = []
    for line in path.read_text().splitlines():
        if line.strip() and not line.startswith("#"):
            shape = Shape(batch, *map(int, line.split()[:11]))
            while shape.batch > 1 and max(size.numel() for size in shape.sizes()) > MOST_VALUES:
                shape = shape._replace(batch=shape.batch // 2)
            shapes.append(shape)
    return shapes


# ---- PyTorch ----


def torch_pass(shape: Shape, name: str, noise: torch.Tensor) -> Callable[[], object]:
    """Each operand has a row of noise to itself. If x and dy shared one, half would be cached."""
    x, weight, dy = (
        row[: size.numel()].view(size).permute(0, 3, 1, 2)
        for row, size in zip(noise, shape.sizes(), strict=True)
    )
    stride, pad = (shape.stride_h, shape.stride_w), (shape.pad_h, shape.pad_w)
    options = (None, stride, pad, (1, 1), False, (0, 0), shape.groups)
    if name == "forward":
        return lambda: torch.ops.aten.convolution(x, weight, *options)
    wanted = (name == "data_gradient", name == "filter_gradient", False)
    return lambda: torch.ops.aten.convolution_backward(dy, x, weight, *options, wanted)


def time_on_gpu(run: Callable[[], object], runs: int = 3) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    run()
    torch.cuda._sleep(600_000)  # cycles, for the host to get ahead, so that its time is not counted
    start.record()
    for _ in range(runs):
        run()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / runs


def torch_worker(precision: str, shapes: list[Shape], search: bool, parent: Connection) -> None:
    """A search by cudnn.benchmark shares the GPU and may be misled, so the default choice is always
    timed too. PyTorch remembers its choices for each thread, so each kind gets its own."""
    torch.backends.cudnn.allow_tf32 = False
    torch.cuda.set_per_process_memory_fraction(0.8 / (TORCH_JOBS * len(TYPES)))
    noise = torch.randn(3, MOST_VALUES, dtype=TYPES[precision], device="cuda")
    passes = [torch_pass(shape, name, noise) for shape in shapes for name in PASSES]
    threads = {benchmark: ThreadPoolExecutor(1) for benchmark in {False, search}}
    for benchmark, thread in threads.items():
        torch.backends.cudnn.benchmark = benchmark
        for run in passes:
            thread.submit(run).result()
    torch.cuda.synchronize()
    parent.send("ready")
    parent.recv()
    parent.send(
        [min(each.submit(time_on_gpu, run).result() for each in threads.values()) for run in passes]
    )


class TorchJob:
    def __init__(self, precision: str, shapes: list[Shape], search: bool) -> None:
        self.precision, self.shapes = precision, shapes
        self.pipe, other_end = multiprocessing.Pipe()
        context = multiprocessing.get_context("fork")  # so torch is imported only once
        context.Process(
            target=torch_worker, args=(precision, shapes, search, other_end), daemon=True
        ).start()
        other_end.close()

    def wait_until_ready(self) -> str:
        self.pipe.recv()
        return f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"

    def time(self) -> Iterator[Row]:
        self.pipe.send("go")
        return ({"torch_ms": ms} for ms in self.pipe.recv())


# ---- Wick ----


class WickJob:
    def __init__(self, precision: str, shapes: list[Shape], program: Path) -> None:
        self.precision, self.shapes = precision, shapes
        command = [str(program), "cuda", precision, *map(str, shapes)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def read_line(self) -> str:
        assert self.process.stdout
        return self.process.stdout.readline().strip() or sys.exit("Wick's side failed")

    def wait_until_ready(self) -> str:
        return f"Wick on {self.read_line()}"

    def time(self) -> Iterator[Row]:
        print(file=self.process.stdin, flush=True)
        for _ in range(len(self.shapes) * len(PASSES)):
            ms, algorithm = self.read_line().split()
            yield {"wick_ms": float(ms), "algorithm": algorithm}


def deal(shapes: list[Shape], jobs: int) -> list[tuple[str, list[Shape]]]:
    hands = [shapes[first::jobs] for first in range(min(jobs, len(shapes)))]
    return [(precision, hand) for precision in TYPES for hand in hands]


def measure(shapes: list[Shape], search: bool, program: Path, results: Path) -> list[Row]:
    began = time.monotonic()

    def progress(news: str) -> None:
        print(f"{time.monotonic() - began:4.0f} s  {news}", file=sys.stderr)

    jobs: list[TorchJob | WickJob] = [TorchJob(*hand, search) for hand in deal(shapes, TORCH_JOBS)]
    jobs += [WickJob(*hand, program) for hand in deal(shapes, WICK_JOBS)]
    for job in reversed(jobs):
        progress(f"planned in {job.precision}: {job.wait_until_ready()}")
    rows: dict[tuple[str, Shape, str], Row] = {}
    for job in jobs:
        keys = [(job.precision, shape, name) for shape in job.shapes for name in PASSES]
        for key, times in zip(keys, job.time(), strict=True):
            about = {"precision": key[0], "shape": str(key[1]), "pass": key[2]}
            rows.setdefault(key, about).update(times)
        results.write_text("".join(json.dumps(row) + "\n" for row in rows.values()))
        progress(f"timed {len(keys)} passes in {job.precision}")
    return list(rows.values())


def is_miss(row: Row) -> bool:
    return bool(row["wick_ms"] > FACTOR * row["torch_ms"] + SLACK_MS)


def report(rows: list[Row]) -> None:
    for row in filter(is_miss, rows):
        line = "{precision} {pass} {shape}: {wick_ms:.3f} ms ({algorithm}), PyTorch {torch_ms:.3f}"
        print(line.format_map(row))
    for precision in TYPES:
        own = [row for row in rows if row["precision"] == precision]
        speed = statistics.geometric_mean(row["torch_ms"] / row["wick_ms"] for row in own)
        print(
            f"{precision}: {sum(map(is_miss, own))} of {len(own)} passes are too slow; "
            f"Wick's speed is {speed:.2f}x PyTorch's, as a geometric mean"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=Path, default=HERE / "conv_shapes.txt")
    parser.add_argument("--count", type=int, help="take only the first so many shapes")
    parser.add_argument("--search", action="store_true", help="also try cudnn.benchmark; slow")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--program", type=Path, default=HERE.parent / "build/conv_sweep")
    parser.add_argument("--out", type=Path, default=Path("runs/conv-sweep"))
    arguments = parser.parse_args()
    if not arguments.program.is_file():
        parser.error(f"{arguments.program} is missing; build Wick, or name it with --program")
    cache = arguments.out.resolve() / "sweep-cache"
    shutil.rmtree(cache, ignore_errors=True)  # so that Wick tunes afresh
    cache.mkdir(parents=True)
    os.environ["XDG_CACHE_HOME"] = str(cache)
    shapes = read_shapes(arguments.shapes, arguments.batch)[: arguments.count]
    rows = measure(shapes, arguments.search, arguments.program, arguments.out / "results.jsonl")
    report(rows)
    sys.exit(any(map(is_miss, rows)))


if __name__ == "__main__":
    main()
