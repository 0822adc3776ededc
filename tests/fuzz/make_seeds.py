"""Writes small valid files for the fuzzers to start from: `make_seeds.py FOLDER` fills each FOLDER/TARGET."""

import collections
import io
import json
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import torch

import sorus


def written(write: Callable[[io.BytesIO], object]) -> bytes:
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def safetensors_seeds() -> Iterator[bytes]:
    x = sorus.ones(2, 3, requires_grad=True)
    yield written(lambda f: sorus.save({"a": sorus.arange(3), "b": x > 0, "c": sorus.zeros(0, 2).half()}, f))
    yield written(lambda f: sorus.save({1: [x, x], "t": (None, 2**70, -np.inf, x.dtype, x.device, "é")}, f))
    yield json.dumps({"metadata": {"total_size": 1}, "weight_map": {"a": "x/1.bin"}}).encode()


def repacked(content: bytes) -> bytes:
    """Deflated, with zip64 records."""
    buffer = io.BytesIO()
    with (
        mock.patch.object(zipfile, "ZIP64_LIMIT", -1),
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    return buffer.getvalue()


def torch_seeds() -> Iterator[bytes]:
    x, noted = torch.arange(6.0), torch.ones(1).bool()
    noted.note = 1
    values = [
        torch.nn.Linear(1, 2).state_dict(),
        [x, x.view(2, 3).t()[1:], torch.nn.Parameter(x), noted, torch.empty(2, device="meta")],
        torch.ones(2, dtype=torch.uint16),
        {1: (None, True, -(2**70), 300, 0.5, "é"), "a": [x.shape, x.dtype, torch.device("cuda", 1), {1}, b"\xff"]},
        [collections.Counter("a"), collections.defaultdict(list, a=1), frozenset([1]), bytearray(b"a")],
        [np.float32(1), np.ones((2, 2), ">i2").T, np.ones(1)],
    ]
    for value in values:
        for protocol in (2, 5):
            for zipped in (True, False):
                buffer = io.BytesIO()
                torch.save(value, buffer, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
                yield buffer.getvalue()
    yield repacked(written(lambda f: torch.save(values[0], f)))


def npy_seeds() -> Iterator[bytes]:
    yield written(lambda f: np.save(f, np.float16(1)))
    yield written(lambda f: np.save(f, np.ones((2, 0), bool)))
    yield written(lambda f: np.lib.format.write_array(f, np.ones((2, 3), ">i4").T, (3, 0)))
    yield written(lambda f: np.savez(f, a=np.ones(2), b=np.ones(1, bool)))
    yield repacked(written(lambda f: np.savez(f, a=np.ones(40))))


TARGETS = {"safetensors": safetensors_seeds, "torch": torch_seeds, "npy": npy_seeds}

if __name__ == "__main__":
    for target, seeds in TARGETS.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds()):
            (folder / f"seed-{number}").write_bytes(seed)
