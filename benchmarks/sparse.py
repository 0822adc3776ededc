"""Times sparse products and embedding steps beside PyTorch and SciPy, and a cached table beside one in memory.

Each runner is a process of its own. They take turns, and a time is the median call of the best round.
"""

import argparse
import importlib
import json
import subprocess
import sys
import time

import numpy as np
from runners import median_seconds, peak_resident_mib

#: Rows, entries in a row, whether the columns follow Zipf's law, and the width of the dense factor.
PRODUCTS = [(10_000, 100, False, 64), (100_000, 20, False, 64), (100_000, 20, True, 128), (200_000, 10, False, 16),
            (20_000, 50, False, 300), (200_000, 25, False, 1)]  # fmt: skip
#: Layer, optimizer, rows, width, and the shape of a batch of ids.
STEPS = [("Embedding", name, 1_000_000, 64, (2048, 26)) for name in ("SGD", "Adagrad", "SparseAdam")]
STEPS += [("EmbeddingBag", name, 1_000_000, 64, (2048, 26)) for name in ("SGD", "Adagrad")]
STEPS += [("Embedding", "SGD", 100_000, 20, (4096, 1)), ("Embedding", "Adagrad", 200_000, 256, (64, 128))]
TABLE_ROWS, TABLE_WIDTH, CACHE_ROWS, TABLE_BATCH, ZIPF = 2**23, 64, 2**20, (2048, 26), 1.1


def zipf_ids(rng, size, count):
    """Below `count`, with the frequent ones spread among the others."""
    ranks = ((count ** (1 - ZIPF) - 1) * rng.random(size) + 1) ** (1 / (1 - ZIPF))
    return ranks.astype(np.int64) * 2_654_435_761 % count


def product(runner, rows, per_row, is_skewed, width):
    import scipy.sparse

    rng, count = np.random.default_rng(0), rows * per_row
    places = rng.integers(0, rows, count), zipf_ids(rng, count, rows) if is_skewed else rng.integers(0, rows, count)
    a = scipy.sparse.csr_array((rng.standard_normal(count, np.float32), places), (rows, rows))
    x = rng.standard_normal((rows, width), np.float32)
    if runner != "scipy":
        fw = importlib.import_module(runner)
        parts = a.indptr, a.indices, a.data
        a, x = fw.sparse_csr_tensor(*map(fw.tensor, parts), a.shape, check_invariants=True), fw.tensor(x)
    return lambda: a @ x


def embedding_step(runner, layer, optimizer, rows, width, shape):
    fw, rng = importlib.import_module(runner), np.random.default_rng(0)
    weight = fw.tensor(rng.standard_normal((rows, width), np.float32))
    table = getattr(fw.nn, layer).from_pretrained(weight, freeze=False, sparse=True)
    optimizer = getattr(fw.optim, optimizer)(table.parameters(), lr=0.01)
    batches = iter([fw.tensor(zipf_ids(rng, shape, rows)) for _ in range(50)] * 10_000)
    direction = fw.tensor(rng.standard_normal(table(next(batches)).shape[1:], np.float32).ravel()) / 50

    def step():
        scores = table(next(batches)).flatten(1) @ direction
        scores.tanh().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return scores.detach()

    return step


def table_step(runner, has_tower):
    """A row and Adagrad's state for it take 512 bytes, so the table has 4 GiB."""
    import sorus

    table = sorus.nn.HashEmbedding(
        TABLE_WIDTH, seed=0, init_std=0.1, cache_rows=CACHE_ROWS if runner == "cached" else None
    )
    sorus.manual_seed(0)
    inputs, nn = TABLE_BATCH[1] * TABLE_WIDTH, sorus.nn
    layers = [nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 1)] if has_tower else [nn.Linear(inputs, 1)]
    model = nn.Sequential(table, nn.Flatten(), *layers)
    optimizer, rng = sorus.optim.Adagrad(model.parameters(), lr=0.01), np.random.default_rng(0)

    def step(keys):
        (scores := model(keys)).tanh().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        return scores.detach()

    draw = lambda: sorus.from_numpy(zipf_ids(rng, TABLE_BATCH, TABLE_ROWS))
    step(draw())
    with sorus.no_grad():
        for start in range(0, TABLE_ROWS, 2**15):
            table(sorus.arange(start, start + 2**15))
    following = draw()
    for _ in range(2):  # the first round fills the cache with frequent rows
        before, times = table.stats(), []
        for _ in range(300):
            keys, following, start = following, draw(), time.perf_counter()
            table.prefetch(following)
            scores = step(keys)
            times.append(time.perf_counter() - start)
    after = table.stats()
    hit_rate = 1 - (after.reads - before.reads) / (after.lookups - before.lookups)
    return {"seconds": np.mean(times), "sample": scores[:64, 0].tolist(), "mib": peak_resident_mib(), "hits": hit_rate}


def measure(kind, runner, arguments):
    if kind == "table":
        return table_step(runner, *arguments)
    call = (product if kind == "product" else embedding_step)(runner, *arguments)
    call()
    return {"sample": np.asarray(call()).ravel()[:64].tolist(), "seconds": median_seconds(call, 1)}


def race(kind, runners, arguments, rounds):
    command = lambda runner: [
        sys.executable,
        "-W",
        "ignore",
        __file__,
        "--child",
        json.dumps([kind, runner, arguments]),
    ]
    results = [[json.loads(subprocess.check_output(command(runner))) for runner in runners] for _ in range(rounds)]
    for record in results[0]:
        np.testing.assert_allclose(record["sample"], results[0][0]["sample"], atol=0 if kind == "table" else 1e-2)
    return [min(records, key=lambda record: record["seconds"]) for records in zip(*results)]


def row(label, records):
    times = [record["seconds"] for record in records]
    print(
        f"| {label} | {' | '.join(f'{1e3 * each:.2f} ms' for each in times)} | {min(times[1:]) / times[0]:.2f}x |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=["product", "step", "table"], help="product, step or table")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--child", type=json.loads, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.child:
        return print(json.dumps(measure(*args.child)))
    if "product" in args.kinds:
        print("| CSR times dense, float32 | Sorus | PyTorch | SciPy | Speed-up |\n|---|--:|--:|--:|--:|")
        for case in PRODUCTS:
            label = f"{case[0]:,} rows of {case[1]}{' by Zipf' * case[2]}, width {case[3]}"
            row(label, race("product", ["sorus", "torch", "scipy"], case, args.rounds))
    if "step" in args.kinds:
        print("\n| Eager step | Sorus | PyTorch | Speed-up |\n|---|--:|--:|--:|")
        for case in STEPS:
            label = f"{case[0]} of {case[2]:,} x {case[3]}, {case[1]}, {case[4][0]} x {case[4][1]} ids"
            row(label, race("step", ["sorus", "torch"], case, args.rounds))
    if "table" in args.kinds:
        print("\n| 4 GiB table under | Cached | In memory | Relative speed | Resident | Hit rate |")
        print("|---|--:|--:|--:|--:|--:|")
        for has_tower in (False, True):
            cached, whole = race("table", ["cached", "whole"], [has_tower], args.rounds)
            cells = [f"{1e3 * record['seconds']:.1f} ms" for record in (cached, whole)]
            cells += [f"{whole['seconds'] / cached['seconds']:.2f}x", f"{cached['mib']} MiB against {whole['mib']}"]
            label = "an MLP of width 256" if has_tower else "one dot product"
            print(f"| {label} | {' | '.join(cells)} | {cached['hits']:.1%} |", flush=True)


if __name__ == "__main__":
    main()
