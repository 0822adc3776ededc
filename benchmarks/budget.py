"""Measures the time and the resident memory of a training step within budgets, beside PyTorch, and plots them.

Each point is a process of its own. Its memory is the peak, and its time the best, of the steps after the first. The
losses must agree with PyTorch's.
"""

import argparse
import contextlib
import importlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
from compare import processor
from runners import peak_resident_mib
from workloads import convolution, initialize, integers, normal, residual, transformer

MiB = 2**20
STEPS = 3
LABELS = {
    "torch": "PyTorch",
    "checkpointed": "PyTorch, checkpointed",
    "sorus": "Sorus",
    "uncached": "Sorus, no page cache",
}


def gpt2(fw):
    """GPT-2 (124M), 4 x 256 tokens"""
    embedding, *blocks, norm = transformer(fw, 50257, 256, 768, 12, 12, causal=True)
    head = fw.nn.Linear(768, 50257, bias=False)
    head.weight = embedding.tokens.weight
    layers = [fw.nn.Sequential(*blocks[start : start + 2]) for start in range(0, len(blocks), 2)]
    return [embedding], layers, [norm, head], (integers(fw, 50257, 4, 256), integers(fw, 50257, 4, 256, seed=1))


def resnet(fw):
    """ResNet-50, 16 images of 224 x 224"""
    nn, layers, inputs = fw.nn, [], 64
    for width, count in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for index in range(count):
            stride = 2 if index == 0 and width > 64 else 1
            branch = [convolution(fw, inputs, width, 1), nn.ReLU(), convolution(fw, width, width, 3, stride), nn.ReLU()]
            shortcut = convolution(fw, inputs, 4 * width, 1, stride) if index == 0 else None
            block = residual(fw, nn.Sequential(*branch, convolution(fw, width, 4 * width, 1)), shortcut)
            layers.append(nn.Sequential(block, nn.ReLU()))
            inputs = 4 * width
    stem = [convolution(fw, 3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000)]
    return stem, layers, head, (normal(fw, 16, 3, 224, 224), integers(fw, 1000, 16))


# With the budgets in MiB; zero is none.
NETWORKS = {"gpt2": (gpt2, [0, 2048, 1536, 1024, 512, 256]), "resnet": (resnet, [0, 1280, 1024, 768, 512, 256])}


def flush_swap():
    """Writes the swap file to the disk, and drops it from the page cache."""
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").endswith(" (deleted)"):
                os.fdatasync(int(name))
                os.posix_fadvise(int(name), 0, 0, os.POSIX_FADV_DONTNEED)


def keep_flushing():
    while True:
        flush_swap()
        time.sleep(0.02)


def measure(network, runner, budget, swap_dir):
    is_sorus = runner in ("sorus", "uncached")
    fw = importlib.import_module("sorus" if is_sorus else "torch")
    stem, layers, head, batch = NETWORKS[network][0](fw)
    model = initialize(fw, fw.nn.Sequential(*stem, *layers, *head))
    optimizer = fw.optim.AdamW(model.parameters(), lr=1e-6, fused=True)
    checkpoint = importlib.import_module(f"{fw.__name__}.utils.checkpoint").checkpoint

    def step(x, labels):
        for layer in model:
            repeats = runner == "checkpointed" and layer in layers
            x = checkpoint(layer, x, use_reentrant=False) if repeats else layer(x)
        loss = fw.nn.functional.cross_entropy(x.flatten(0, -2), labels.flatten())
        del x
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    if is_sorus:
        step = fw.compile(step, memory_budget=budget * MiB or None, swap_dir=swap_dir)
    if runner == "uncached":
        threading.Thread(target=keep_flushing, daemon=True).start()
    losses, times = [], []
    for _ in range(STEPS):
        start = time.perf_counter()
        losses.append(step(*batch).item())
        if runner == "uncached":
            flush_swap()
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    record = {"losses": losses, "seconds": min(times[1:])}
    record["resident"] = peak_resident_mib()
    if is_sorus:
        plan = step.plan(*batch)
        record |= {"tensors": plan.peak_bytes // MiB, "swapped": plan.swapped_bytes // MiB}
        record["recomputed"] = plan.recomputed_flops / 1e9
    return record


def measure_all(network, swap_dir):
    """Prints a table, and returns the records by runner."""
    budgets = NETWORKS[network][1]
    runs = [("torch", 0), ("checkpointed", 0), *(("sorus", each) for each in budgets)]
    runs += [("uncached", each) for each in budgets[:0:-2][::-1]]
    print(f"\n{NETWORKS[network][0].__doc__}\n\n| Runner | Budget | Resident | Swapped | Recomputed | Step |")
    print("|---|--:|--:|--:|--:|--:|")
    records = {runner: [] for runner in LABELS}
    for runner, budget in runs:
        options = [f"--measure={runner}", f"--budget={budget}", f"--swap-dir={swap_dir}"]
        record = json.loads(subprocess.check_output([sys.executable, __file__, network, *options]))
        records[runner].append(record)
        if not np.allclose(record["losses"], records["torch"][0]["losses"], rtol=2e-3):
            sys.exit(f"{LABELS[runner]} has the losses {record['losses']}, and PyTorch {records['torch'][0]['losses']}")
        work = [f"{record['swapped']} MiB", f"{record['recomputed']:.1f} GFLOP"] if budget else ["", ""]
        cells = [LABELS[runner], f"{budget} MiB" if budget else "", f"{record['resident']} MiB", *work]
        print(f"| {' | '.join(cells)} | {record['seconds']:.2f} s |", flush=True)
    return records


def plot(results, path):
    from matplotlib import pyplot

    styles = {"torch": "s", "checkpointed": "D", "sorus": "o-", "uncached": "^--"}
    colours = {"torch": "#d55e00", "checkpointed": "#e69f00", "sorus": "#0072b2", "uncached": "#56b4e9"}
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sorus"})
    figure, panels = pyplot.subplots(1, len(results), figsize=(4.8 * len(results), 3.6), squeeze=False)
    for panel, (network, records) in zip(panels[0], results.items(), strict=True):
        for runner, points in records.items():
            memory = [point.get("tensors", point["resident"]) for point in points]
            seconds = [point["seconds"] for point in points]
            panel.plot(memory, seconds, styles[runner], color=colours[runner], label=LABELS[runner])
        panel.set(title=NETWORKS[network][0].__doc__, ylabel="Seconds for a step", xlim=0, ylim=0)
        panel.set_xlabel("MiB: Sorus's budget, PyTorch's resident peak")
        panel.set_ylim(top=panel.get_ylim()[1] * 1.08)
        panel.grid(alpha=0.3)
    panels[0][0].legend(loc="lower right")
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of: {', '.join(NETWORKS)} (default: all)")
    parser.add_argument("--swap-dir", default="/var/tmp", help="a folder on a disk (default: %(default)s)")
    parser.add_argument("--plot", type=Path, help="the picture to write; it needs matplotlib")
    parser.add_argument("--measure", choices=LABELS, help=argparse.SUPPRESS)
    parser.add_argument("--budget", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := [name for name in args.names if name not in NETWORKS]:
        parser.error(f"no such network: {', '.join(unknown)}")
    if args.measure:
        print(json.dumps(measure(args.names[0], args.measure, args.budget, args.swap_dir)))
        return
    print(processor())
    results = {name: measure_all(name, args.swap_dir) for name in args.names or NETWORKS}
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
