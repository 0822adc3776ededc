"""Mapped files, sharded checkpoints, and NumPy's formats."""

import io
import json
import platform
import re
import struct
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from oracle import assert_same, randn

import sorus


def is_mapped(tensor, path):
    for line in Path("/proc/self/maps").read_text().splitlines():
        begin, end = (int(address, 16) for address in line.split()[0].split("-"))
        if begin <= tensor.data_ptr() < end:
            return str(path) in line
    return False


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights"


WRITERS = {"safetensors": safetensors.torch.save_file, "torch": torch.save}


@pytest.mark.parametrize(
    ("writer", "count", "mmap", "expected"),
    [
        ("safetensors", 1 << 22, None, True),
        ("safetensors", 1 << 22, False, False),
        ("safetensors", 1 << 16, None, False),
        ("safetensors", 1 << 16, True, True),
        ("torch", 1 << 22, None, False),
        ("torch", 1 << 16, True, True),
    ],
)
def test_what_is_mapped(writer, count, mmap, expected, path):
    WRITERS[writer]({"x": torch.arange(count, dtype=torch.int32)}, path)
    x = sorus.load(path, mmap=mmap)["x"]
    assert is_mapped(x, path) == expected
    assert sorus.equal(x, sorus.arange(count, dtype=sorus.int32))
    del x
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_an_unaligned_tensor_is_copied(path):
    values = np.arange(50_000, dtype=np.float32)
    header = json.dumps({"x": {"dtype": "F32", "shape": [50_000], "data_offsets": [0, 200_000]}}).encode().ljust(101)
    path.write_bytes(struct.pack("<Q", 101) + header + values.tobytes())
    x = sorus.load(path, mmap=True)["x"]
    assert not is_mapped(x, path)
    assert np.array_equal(x.numpy(), values)


def test_writes_stay_private_and_survive_the_neighbours_and_the_file(path):
    sorus.save([sorus.full((10_001,), float(i)) for i in range(3)], path)
    content = path.read_bytes()
    before, middle, after = sorus.load(path, mmap=True)
    middle += 10
    del before, after
    assert path.read_bytes() == content
    untouched = sorus.load(path, mmap=True)[2]
    sorus.save([middle], path)
    assert sorus.load(path)[0].tolist() == [11] * 10_001
    path.unlink()
    assert (middle.tolist(), untouched.tolist()) == ([11] * 10_001, [2] * 10_001)


@pytest.mark.skipif(tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (5, 14), reason="needs Linux 5.14")
def test_saving_what_a_truncation_has_taken_is_an_error(path):
    sorus.save({"x": sorus.ones(10_000)}, path)
    loaded = sorus.load(path, mmap=True)
    with path.open("wb") as file, pytest.raises(RuntimeError, match="'x' is mapped has been truncated.*mmap=False"):
        sorus.save(loaded, file)


def test_mapped_weights_are_packed_once_and_can_be_trained(path):
    owned, mapped = sorus.nn.Linear(256, 256), sorus.nn.Linear(256, 256)
    sorus.save(owned.state_dict(), path)
    mapped.load_state_dict(sorus.load(path, mmap=True), assign=True)
    x = sorus.randn(64, 256)

    def use(model):
        compiled = sorus.compile(model)
        with sorus.no_grad():
            results = [compiled(x), compiled(x)]
            kept_bytes = compiled.plan(x).kept_bytes
        model(x).square().mean().backward()
        sorus.optim.SGD(model.parameters(), lr=1).step()
        with sorus.no_grad():
            return kept_bytes, [result.tolist() for result in (*results, compiled(x))]

    expected = use(owned)
    assert use(mapped) == expected
    assert expected[0] > 0 and expected[1][1] != expected[1][2]
    assert is_mapped(mapped.weight, path)


def test_content_in_memory(path):
    sorus.save({"x": sorus.arange(3)}, path)
    content = path.read_bytes()
    for source in (content, bytearray(content), memoryview(content), bytes(path)):
        assert sorus.load(source)["x"].tolist() == [0, 1, 2]
    for source in (content, io.BytesIO(content)):
        with pytest.raises(ValueError, match="mapped"):
            sorus.load(source, mmap=True)


def write_shards(folder, writer="safetensors", index="model.safetensors.index.json", **changes):
    tensors = {name: torch.full((2, 5000), float(ord(name))) for name in "cab"}
    files = {"c": "2", "a": "1", "b": "2"}
    for file in "12":
        WRITERS[writer]({name: tensors[name] for name in files if files[name] == file}, folder / file)
    weight_map = {name: file for name, file in (files | changes).items() if file is not None}
    (folder / index).write_text(json.dumps({"metadata": {"total_size": 120_000}, "weight_map": weight_map}))
    return tensors


@pytest.mark.parametrize(
    ("writer", "index"), [("safetensors", "m.safetensors.index.json"), ("torch", "m.bin.index.json")]
)
def test_shards_load_by_their_index_or_folder(writer, index, tmp_path):
    tensors = write_shards(tmp_path, writer, index)
    (tmp_path / "1").rename(tmp_path / "blob")
    (tmp_path / "1").symlink_to("blob")
    for source in (tmp_path, tmp_path / index):
        loaded = sorus.load(source, mmap=True)
        assert list(loaded) == list(tensors)
        assert_same(list(loaded.values()), list(tensors.values()), tol=0)
        assert is_mapped(loaded["c"], tmp_path / "2")


def test_an_index_from_windows(tmp_path):
    write_shards(tmp_path, index="i")
    text = json.dumps(json.loads((tmp_path / "i").read_text()), indent=2).replace("\n", "\r\n")
    (tmp_path / "i").write_bytes(text.encode("utf-8-sig"))
    assert list(sorus.load(tmp_path / "i")) == ["c", "a", "b"]
    (tmp_path / "i").write_bytes(text.encode("utf-16"))
    with pytest.raises(RuntimeError, match="UTF-16"):
        sorus.load(tmp_path / "i")


@pytest.mark.parametrize(
    ("changes", "match"),
    [
        ({"a": "../1"}, "not inside its folder"),
        ({"a": "x/../../1"}, "not inside its folder"),
        ({"a": "/1"}, "not inside its folder"),
        ({"a": 1}, "no file name for 'a'"),
        ({"d": "1"}, "puts 'd' in '1', which lacks it"),
        ({"b": None}, "shard '2': it has 'b', which the index does not list"),
        ({"b": "1"}, "shard '2': it has 'b', which the index puts in '1'"),
        ({"a": "model.safetensors.index.json"}, "it is JSON"),
    ],
)
def test_index_and_shards_must_agree(changes, match, tmp_path):
    write_shards(tmp_path, **changes)
    with pytest.raises(RuntimeError, match=f"model.safetensors.index.json': .*{match}"):
        sorus.load(tmp_path)


def test_folders_that_are_incomplete_or_ambiguous(tmp_path):
    write_shards(tmp_path, a="absent")
    with pytest.raises(FileNotFoundError, match="absent"):
        sorus.load(tmp_path)
    (tmp_path / "other.safetensors.index.json").write_text('{"hidden_size": 3}')
    with pytest.raises(RuntimeError, match="both 'model.*' and 'other"):
        sorus.load(tmp_path)
    with pytest.raises(RuntimeError, match="no weight_map"):
        sorus.load(tmp_path / "other.safetensors.index.json")


def npy(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"])
def test_npy_both_ways(dtype, path):
    base = (np.abs(randn(2, 3, 4)) * 9).astype(dtype)
    for array in (base, base.T, base[0, 0], np.array(base[1, 1, 1]), base[:0]):
        swapped = array.astype(array.dtype.newbyteorder(">"))
        for content in (npy(array), npy(swapped, (2, 0)), npy(array, (3, 0))):
            np.testing.assert_array_equal(sorus.load(content).numpy(), array, strict=True)
        sorus._C._save_npy(sorus.load(npy(array)), bytes(path))
        np.testing.assert_array_equal(np.load(path), array, strict=True)
    with pytest.raises(TypeError, match="bfloat16"):
        sorus._C._save_npy(sorus.ones(1).bfloat16(), bytes(path))


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_npz(write):
    arrays = {"b.1": randn(200, 300), "a": np.arange(3)}
    buffer = io.BytesIO()
    write(buffer, **arrays)
    loaded = sorus.load(buffer.getvalue())
    assert [(name, t.tolist()) for name, t in loaded.items()] == [(name, a.tolist()) for name, a in arrays.items()]


def npy_with(header):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode()


@pytest.mark.parametrize("code, dtype", [("<u2", sorus.int32), (">u2", sorus.int32), ("<u4", sorus.int64)])
def test_unsigned_arrays_are_widened(code, dtype):
    array = np.array([[0, 1, 40000], [np.iinfo(code).max, 2, 3]], code, order="F")
    tensor = sorus.load(npy(array))
    assert (tensor.dtype, tensor.tolist()) == (dtype, array.tolist())
    assert sorus.load(npy(array), map_location="meta").dtype == dtype


def test_a_folder_stands_for_its_unsharded_weights(tmp_path):
    sorus.save({"a": sorus.ones(1)}, tmp_path / "model-00001-of-00002.safetensors")
    with pytest.raises(IsADirectoryError):
        sorus.load(tmp_path)
    sorus.save({"b": sorus.ones(1)}, tmp_path / "model.safetensors")
    assert list(sorus.load(tmp_path)) == ["b"]


BAD_ARRAYS = {
    "Python objects": npy(np.array([None])),
    "structured": npy(np.zeros(1, [("a", "f4")])),
    "no dtype for NumPy's '<c8'": npy(np.zeros(1, np.complex64)),
    "truncated: 8 bytes": npy(np.zeros(1))[:-1],
    "1 bytes follow": npy(np.zeros(1)) + b"x",
    "version 4": b"\x93NUMPY\4\0\0\0",
    "limit": b"\x93NUMPY\2\0\xff\xff\xff\xff",
    "truncated: 1099511627776 bytes": npy_with(f"{{'descr': 'u1', 'fortran_order': False, 'shape': ({2**40},)}}"),
    "negative": npy_with("{'descr': 'u1', 'fortran_order': False, 'shape': (-1,)}"),
    "in place of a size": npy_with("{'shape': (len('a'),)}"),
    "not just descr": npy_with("{'descr': 'u1', 'shape': ()}"),
}


@pytest.mark.parametrize("message", BAD_ARRAYS)
def test_a_bad_array_is_refused(message):
    with pytest.raises(RuntimeError, match=re.escape(message)):
        sorus.load(BAD_ARRAYS[message])
