"""Times Sorus beside PyTorch and ONNX Runtime on the same work, checks that they agree, and prints Markdown tables.

Each measurement runs in a process of its own, so that no runner's threads or memory disturb another's. The runners take
turns, and a time is the median step of the best round.
"""

import argparse
import importlib
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from runners import RUNNERS, SURVEY
from workloads import MODELS, OPS

HERE = Path(__file__).parent
TOLERANCE = 2e-3  # of the largest value, after two steps of training
MARK = "<!-- make bench -->\n"


def processor():
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return model[1] if model else platform.machine()


def machine_limits(threads):
    """Operations and bytes in a second."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++20", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
        subprocess.check_call([os.environ.get("CXX", "c++"), *flags, HERE / "machine.cpp", "-o", f"{folder}/machine"])
        return tuple(map(float, subprocess.check_output([f"{folder}/machine", str(threads)]).split()))


def run_apart(name, runner, folder, args):
    # Freezing lets PyTorch fold and pack its weights for inference, as Sorus does.
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": folder, "TORCHINDUCTOR_FREEZING": "1"}
    command = [sys.executable, HERE / "runners.py", name, runner, folder, str(args.seconds), str(args.threads)]
    return json.loads(subprocess.check_output(command, env=environment).splitlines()[-1])


def race(name, runners, folder, args):
    """Each runner's record of the first round, when PyTorch's cache is empty, with the time of the best."""
    rounds = [{runner: run_apart(name, runner, folder, args) for runner in runners} for _ in range(args.rounds)]
    expected = rounds[0]["PyTorch"]
    limit = TOLERANCE * np.abs(expected["sample"]).max()
    for runner, record in (item for records in rounds for item in records.items()):
        if record["shape"] != expected["shape"] or not np.allclose(record["sample"], expected["sample"], 0, limit):
            sys.exit(f"{name}: the results of {runner} differ from PyTorch's")
    return {
        runner: rounds[0][runner] | {"seconds": min(each[runner]["seconds"] for each in rounds)} for runner in runners
    }


def duration(seconds):
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"


def speed_up(runner, records):
    """Eager Sorus is held against eager PyTorch, and compiled Sorus against the fastest peer. A loss is in bold."""
    peers = ["PyTorch"] if runner == "Sorus" else [each for each in records if RUNNERS[each] != "sorus"]
    ratio = min(records[peer]["seconds"] for peer in peers) / records[runner]["seconds"]
    return f"{ratio:.2f}x" if ratio >= 1 else f"**{ratio:.2f}x, slower**"


def model_rows(names, args, shares):
    """Fills `shares` with each runner's share of the floor, by model."""
    results, limits = {}, []
    for name in names:
        print(f"Measuring {name}", file=sys.stderr, flush=True)
        limits.append(machine_limits(args.threads))  # the best counts, since a shared machine has slow spells
        with tempfile.TemporaryDirectory() as folder:
            work = run_apart(name, SURVEY, folder, args)
            runners = [each for each in RUNNERS if not work["trains"] or each != "ONNX Runtime"]
            results[name] = work, race(name, runners, folder, args)
    flops, bandwidth = map(max, zip(*limits))
    yield f"The machine's peak is {flops / 1e9:.0f} GFLOP/s, and it reads {bandwidth / 1e9:.0f} GB/s.\n"
    yield "| Work | Runner | Step | Speed-up | Share of the floor | First result | Peak memory |"
    yield "|---|---|--:|--:|--:|--:|--:|"
    for name, (work, records) in results.items():
        floor = max(work["flops"] / flops, work["bytes"] / bandwidth)
        shares[name] = {runner: floor / record["seconds"] for runner, record in records.items()}
        for index, (runner, record) in enumerate(records.items()):
            cells = ["" if index else f"**{name}**: {MODELS[name].__doc__}", runner, duration(record["seconds"])]
            cells += [speed_up(runner, records) if RUNNERS[runner] == "sorus" else "", f"{shares[name][runner]:.0%}"]
            yield f"| {' | '.join(cells)} | {record['first']:.2f} s | {record['memory']} MiB |"
    yield ""


def op_rows(names, args):
    yield "| Name | Eager op | Sorus | PyTorch | Speed-up |\n|---|---|--:|--:|--:|"
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            records = race(name, ["Sorus", "PyTorch"], folder, args)
        times = [duration(record["seconds"]) for record in records.values()]
        yield f"| {' | '.join([name, OPS[name].__doc__, *times, speed_up('Sorus', records)])} |"


def all_rows(args, shares):
    sorus = importlib.import_module("sorus")
    args.threads = args.threads or sorus.get_num_threads()
    torch, onnxruntime = map(importlib.metadata.version, ("torch", "onnxruntime"))
    machine = f"{processor()}, {sorus.cpu_instruction_set()}, {args.threads} threads"
    yield f"{machine}, float32; PyTorch {torch} and ONNX Runtime {onnxruntime}.\n"
    if models := [name for name in args.names or MODELS if name in MODELS]:
        yield from model_rows(models, args, shares)
    if ops := [name for name in args.names or OPS if name in OPS]:
        yield from op_rows(ops, args)


def plot(shares, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sorus"})
    figure, panel = pyplot.subplots(figsize=(9.6, 3.8))
    for slot, (runner, colour) in enumerate(zip(RUNNERS, ["#56b4e9", "#0072b2", "#e69f00", "#d55e00", "#777777"])):
        bars = {
            place + 0.17 * (slot - 2): 100 * each[runner]
            for place, each in enumerate(shares.values())
            if runner in each
        }
        panel.bar_label(panel.bar([*bars], [*bars.values()], 0.16, color=colour, label=runner), fmt="%.0f", fontsize=7)
    panel.set_xticks(range(len(shares)), shares)
    panel.set_ylabel("Share of the floor, % (higher is faster)")
    panel.legend(ncols=len(RUNNERS), loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(MODELS | OPS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a measurement (default: 1)")
    parser.add_argument("--rounds", type=int, default=2, help="measurements for each runner (default: 2)")
    parser.add_argument("--threads", type=int, help="for every runner (default: Sorus's)")
    parser.add_argument(
        "--page", type=Path, help="a page whose marked part a whole run rewrites, with a chart beside it"
    )
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in MODELS | OPS]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.page and not (args.page.is_file() and args.page.read_text().count(MARK) == 2):
        parser.error(f"{args.page} must have the line {MARK.strip()} twice")
    text, shares = "", {}
    for row in all_rows(args, shares):
        print(row, flush=True)
        text += row + "\n"
    if args.page and not args.names:
        before, _, after = args.page.read_text().split(MARK)
        args.page.write_text(MARK.join([before, f"\n{text}\n", after]))
        plot(shares, args.page.with_suffix(".svg"))


if __name__ == "__main__":
    main()
