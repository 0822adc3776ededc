"""`sorus bench`."""

from __future__ import annotations

import argparse
import math
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import sorus
from sorus._cli import models
from sorus._cli.report import Exit, Failure, Report, format_bytes, leaves, table, tensor_fields, tensor_type

SUMMARY = "measure an ONNX model's latency and memory"
DESCRIPTION = """Compiles an ONNX model and times its calls, one after another. Inputs that are not given are
generated: floats are normally distributed, integers are 1, and bools are true."""
EXAMPLES = """  sorus bench model.onnx --dim batch=8 --dim sequence=128
  sorus bench model.onnx -i image.npy --threads 1 --runs 1000 --json"""

PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
LEAST_RUNS = 5


def duration(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="the .onnx file")
    models.add_input_arguments(parser)
    models.add_size_arguments(parser)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--runs", type=models.count_from(1), metavar="N", help="time exactly this many calls")
    length.add_argument(
        "--seconds", type=duration, default=3, help=f"time calls for this long, and at least {LEAST_RUNS} (default 3)"
    )
    parser.add_argument(
        "--warmup", type=models.count_from(0), default=2, metavar="N", help="untimed calls after the first (default 2)"
    )
    parser.add_argument("--eager", action="store_true", help="do not compile the model")
    models.add_budget_arguments(parser)
    models.add_thread_argument(parser)


def milliseconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def percentiles(times: list[float]) -> dict[str, float]:
    """By nearest rank, so that each is a time that was measured."""
    ordered = sorted(times)
    return {name: ordered[max(0, math.ceil(len(times) * rank / 100) - 1)] for name, rank in PERCENTILES.items()}


def peak_resident_bytes() -> int:
    # getrusage also counts what the parent held when it started this process.
    try:
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    except (OSError, IndexError):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def execute(args: argparse.Namespace) -> Report:
    if args.eager and args.memory_budget is not None:
        raise Failure(Exit.USAGE, "--memory-budget needs a compiled model, so it cannot go with --eager")
    start = time.perf_counter()
    model = models.load_model(args.model, args, args.threads)
    load_ms = (time.perf_counter() - start) * 1000
    inputs = models.generate_inputs(model.inputs, models.read_inputs(model.inputs, args.input), args)
    function: Any = model if args.eager else models.compile_model(model, args)

    def work() -> None:
        models.call(function, inputs)

    first_call_ms = milliseconds(work)
    for _ in range(args.warmup):
        work()
    sorus.memory.reset_peak_stats()
    times: list[float] = []
    deadline = time.perf_counter() + args.seconds
    while len(times) < (args.runs or LEAST_RUNS) or (not args.runs and time.perf_counter() < deadline):
        times.append(milliseconds(work))

    fields: dict[str, Any] = {
        "inputs": [tensor_fields(name, value) for name, value in leaves(inputs, "") if value is not None],
        "compiled": not args.eager and function.stats().replays >= len(times),
        "threads": sorus.get_num_threads(),
        "runs": len(times),
        "load_ms": load_ms,
        "first_call_ms": first_call_ms,
        "latency_ms": percentiles(times) | {"mean": sum(times) / len(times)},
        "memory": {
            "peak_resident_bytes": peak_resident_bytes(),
            "peak_allocated_bytes": sorus.memory.stats()["peak_allocated_bytes"],
        },
    }
    fields["plan"] = models.plan_fields(function, inputs) if fields["compiled"] else None
    return Report(fields, describe(fields))


def describe(fields: dict[str, Any]) -> list[str]:
    mode = "compiled" if fields["compiled"] else "eager"
    times = fields["latency_ms"] | {"load": fields["load_ms"], "first call": fields["first_call_ms"]}
    memory = [
        ("peak of the process", format_bytes(fields["memory"]["peak_resident_bytes"])),
        ("peak of the pool", format_bytes(fields["memory"]["peak_allocated_bytes"])),
        *(models.plan_rows(fields["plan"]) if fields["plan"] else []),
    ]
    return [
        "Inputs",
        *table((value["name"], tensor_type(value)) for value in fields["inputs"]),
        f"Latency ({mode}; runs: {fields['runs']}; threads: {fields['threads']})",
        *table((name, f"{value:10.3f} ms") for name, value in times.items()),
        "Memory",
        *table(memory),
    ]
