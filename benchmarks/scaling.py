"""Checks how Sorus's time grows with the batch, and attention's memory with the sequence; and times a busy machine."""

import subprocess
import sys

from runners import median_seconds, model_step
from workloads import MODELS, normal, op

import sorus

MOST_GROWTH = 11
ROUNDS = 3


def step_with_batch(name, batch, compiled):
    job = MODELS[name](sorus)
    rows = sorus.arange(batch) % len(job.inputs)
    job = job._replace(inputs=job.inputs[rows], labels=None if job.labels is None else job.labels[rows])
    step = model_step(sorus, job, compiled)
    step()
    return step


def growth_with_batch():
    print("| Model | Batch | Eager time at ten times that | Compiled |\n|---|--:|--:|--:|")
    for name, batch in [("mlp", 128), ("cnn", 16), ("gpt", 2), ("resnet", 1), ("encoder", 2), ("token", 1)]:
        factors = []
        for compiled in (False, True):
            steps = [step_with_batch(name, size, compiled) for size in (batch, 10 * batch)]
            small, large = map(min, zip(*([median_seconds(step, 0.3) for step in steps] for _ in range(ROUNDS))))
            factors.append(large / small)
        print(f"| {name} | {batch} | {factors[0]:.1f}x | {factors[1]:.1f}x |", flush=True)
        yield from factors


def attention_bytes(length):
    operands = [normal(sorus, 1, 4, length, 64, seed=seed).requires_grad_() for seed in range(3)]
    sorus.memory.reset_peak_stats()
    before = sorus.memory.stats()["allocated_bytes"]
    sorus.nn.functional.scaled_dot_product_attention(*operands, is_causal=True).sum().backward()
    return sorus.memory.stats()["peak_allocated_bytes"] - before


def slowdown_beside_a_busy_process():
    steps = {"mlp": step_with_batch("mlp", 128, True), "matmul": op("matmul", (1024, 1024), (1024, 1024))(sorus)}
    alone = {name: median_seconds(step, 1) for name, step in steps.items()}
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return {name: median_seconds(step, 1) / alone[name] for name, step in steps.items()}
        finally:
            busy.kill()


def main():
    factors = list(growth_with_batch())
    short, long = attention_bytes(1024), attention_bytes(10240)
    print(
        f"\nAttention with its gradient takes {short / 2**20:.1f} MiB for 1,024 tokens, {long / 2**20:.1f} for 10,240."
    )
    for name, factor in slowdown_beside_a_busy_process().items():
        print(f"While another process takes a core, {name} takes {factor:.1f} times as long.")
    if max(*factors, long / short) > MOST_GROWTH:
        sys.exit(f"Something grew more than {MOST_GROWTH} times.")


if __name__ == "__main__":
    main()
