"""One measurement of one workload, which `compare.py` makes in a process of its own. It prints a JSON record."""

import argparse
import functools
import importlib
import json
import re
import statistics
import time
from pathlib import Path

import numpy as np
from workloads import MODELS, OPS, initialize

#: With the package that each imports.
RUNNERS = {
    "Sorus": "sorus",
    "Sorus, compiled": "sorus",
    "PyTorch": "torch",
    "PyTorch, compiled": "torch",
    "ONNX Runtime": "onnxruntime",
}
#: In place of a runner: counts a model's work, and writes the files that ONNX Runtime needs.
SURVEY = "survey"


def peak_resident_mib():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


def model_step(fw, job, compiled):
    """Each framework compiles what it can of training: Sorus the whole step, and PyTorch the model with its loss."""
    model = initialize(fw, job.model)
    if job.labels is None:
        return functools.partial(fw.no_grad()(fw.compile(model.eval()) if compiled else model.eval()), job.inputs)
    optimizer = fw.optim.AdamW(model.parameters(), lr=1e-4, fused=True)

    def loss_of(inputs, labels):
        return fw.nn.functional.cross_entropy(model(inputs).flatten(0, -2), labels.flatten())

    forward = fw.compile(loss_of) if compiled and fw.__name__ == "torch" else loss_of

    def step(inputs, labels):
        loss = forward(inputs, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    return functools.partial(fw.compile(step) if compiled and fw.__name__ == "sorus" else step, job.inputs, job.labels)


def session_step(onnxruntime, folder, threads):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = functools.cache(lambda: onnxruntime.InferenceSession(folder / "model.onnx", options))
    feed = {"x": np.load(folder / "x.npy")}
    return lambda: session().run(None, feed)[0]


def survey(name, folder):
    """Only products, convolutions and attention count as arithmetic, and only weights and their state as traffic."""
    import torch
    from torch.utils import flop_counter

    job = MODELS[name](torch)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        step = model_step(torch, job, compiled=False)
        with flop_counter.FlopCounterMode(display=False) as counter:
            step()
    trains = job.labels is not None
    layers = [layer for layer in job.model.modules() if trains or not isinstance(layer, torch.nn.Embedding)]
    weights = sum(p.nbytes for p in {p for layer in layers for p in layer.parameters(recurse=False)})
    if not trains:
        torch.onnx.export(job.model, (job.inputs,), folder / "model.onnx", input_names=["x"], verbose=False)
        np.save(folder / "x.npy", job.inputs.numpy())
    # AdamW reads and writes each weight and its two moments.
    return {"flops": counter.get_total_flops(), "bytes": weights * (6 if trains else 1), "trains": trains}


def median_seconds(step, seconds):
    """Short steps are repeated until reading the clock costs nothing."""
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
    return statistics.median(times)


def measure(name, runner, folder, seconds, threads):
    start = time.perf_counter()
    fw = importlib.import_module(RUNNERS[runner])
    first = time.perf_counter() - start
    if runner == "ONNX Runtime":
        step = session_step(fw, folder, threads)
    else:
        fw.set_num_threads(threads)
        step = OPS[name](fw) if name in OPS else model_step(fw, MODELS[name](fw), runner.endswith("compiled"))
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak, which making the weights has raised
    start = time.perf_counter()
    step()
    first += time.perf_counter() - start
    for _ in range(2):
        result = step()
    values = np.ravel(result if isinstance(result, np.ndarray) else result.detach().numpy())
    sample = values[np.random.default_rng(0).integers(values.size, size=1000)].tolist()
    record = {"seconds": median_seconds(step, seconds), "first": first, "memory": peak_resident_mib()}
    return record | {"shape": list(result.shape), "sample": sample}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=MODELS | OPS)
    parser.add_argument("runner", choices=[*RUNNERS, SURVEY])
    parser.add_argument("folder", type=Path)
    parser.add_argument("seconds", type=float)
    parser.add_argument("threads", type=int)
    args = parser.parse_args()
    print(json.dumps(survey(args.name, args.folder) if args.runner == SURVEY else measure(**vars(args))))


if __name__ == "__main__":
    main()
