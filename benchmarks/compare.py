"""Times Sorus and PyTorch, eager or compiled, on the same work, checks that they agree, and prints a Markdown table.

Each measurement runs in a process of its own, so that neither framework's threads or memory disturb the other's. The
frameworks take turns, and a time is the median step of the best round.
"""

import argparse
import importlib
import importlib.metadata
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workloads import MODELS, WORKLOADS

FRAMEWORKS = ("sorus", "torch")
TOLERANCE = 2e-3  # of the largest value, after two steps of training


def measure(name, framework, seconds, threads, compiled):
    fw = importlib.import_module(framework)
    fw.set_num_threads(threads)
    step = MODELS[name](fw, compiled=True) if compiled else WORKLOADS[name](fw)
    start = time.perf_counter()
    step()
    first = time.perf_counter() - start
    for _ in range(2):
        result = step()
    values = result.detach().numpy().ravel()
    sample = values[np.random.default_rng(0).integers(values.size, size=1000)].tolist()

    # Short steps are repeated until reading the clock costs nothing.
    times, repeat, deadline = [], 1, time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(repeat):
            step()
        elapsed = time.perf_counter() - start
        if elapsed < 1e-3:
            repeat *= 2
        else:
            times.append(elapsed / repeat)
    return {"seconds": statistics.median(times), "first": first, "shape": list(result.shape), "sample": sample}


def measure_apart(name, framework, args, cache):
    options = [f"--measure={framework}", f"--seconds={args.seconds}", f"--threads={args.threads}"]
    options += ["--compiled"] * args.compiled
    # Freezing lets PyTorch fold and pack its weights for inference, as Sorus does.
    environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "TORCHINDUCTOR_FREEZING": "1"}
    return json.loads(subprocess.check_output([sys.executable, __file__, name, *options], env=environment))


def agree(ours, theirs):
    limit = TOLERANCE * np.abs(theirs["sample"]).max()
    return ours["shape"] == theirs["shape"] and np.allclose(ours["sample"], theirs["sample"], rtol=0, atol=limit)


def duration(seconds):
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} us"


def processor():
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return model[1] if model else platform.machine()


def compare(args):
    sorus = importlib.import_module("sorus")
    args.threads = args.threads or sorus.get_num_threads()
    print(
        f"{processor()}, {sorus.cpu_instruction_set()}, {args.threads} threads, float32; "
        f"PyTorch {importlib.metadata.version('torch')} with fused AdamW.\n"
    )
    columns = ["Sorus", "PyTorch", "Speed-up", *["Sorus's first call", "PyTorch's"] * args.compiled]
    print(f"| Name | Work | {' | '.join(columns)} |\n|---|---|{'--:|' * len(columns)}")
    wrong = []
    for name in args.names or (MODELS if args.compiled else WORKLOADS):
        with tempfile.TemporaryDirectory() as cache:
            rounds = [[measure_apart(name, each, args, cache) for each in FRAMEWORKS] for _ in range(args.rounds)]
        ours, theirs = (min(record["seconds"] for record in records) for records in zip(*rounds))
        verdict = f"{theirs / ours:.2f}x"
        if not all(agree(*pair) for pair in rounds):
            wrong.append(name)
            verdict = "results differ"
        cells = [name, WORKLOADS[name].__doc__, duration(ours), duration(theirs), verdict]
        cells += [f"{record['first']:.2f} s" for record in rounds[0]] * args.compiled
        print(f"| {' | '.join(cells)} |", flush=True)
    if wrong:
        sys.exit(f"The results differ from PyTorch's: {', '.join(wrong)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--compiled", action="store_true", help="compile the models, with both frameworks")
    parser.add_argument("--seconds", type=float, default=1.0, help="the length of a measurement (default: 1)")
    parser.add_argument("--rounds", type=int, default=2, help="measurements for each framework (default: 2)")
    parser.add_argument("--threads", type=int, help="for both frameworks (default: Sorus's)")
    parser.add_argument("--measure", choices=FRAMEWORKS, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in (MODELS if args.compiled else WORKLOADS)]:
        parser.error(f"no such workload: {', '.join(unknown)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.measure:
        print(json.dumps(measure(args.names[0], args.measure, args.seconds, args.threads, args.compiled)))
    else:
        compare(args)


if __name__ == "__main__":
    main()
