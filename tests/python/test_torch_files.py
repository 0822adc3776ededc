"""The files of `torch.save`, with PyTorch as the writer and the oracle."""

import argparse
import collections
import io
import os
import pickle
import re
import struct
import zipfile

import numpy as np
import pytest
import torch
from oracle import assert_same, randn

import sorus

DTYPES = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def dumps(value, zipped=True, protocol=2):
    buffer = io.BytesIO()
    torch.save(value, buffer, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    return buffer.getvalue()


def members_of(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def archive_of(members, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def with_pickle(code, method=zipfile.ZIP_STORED):
    return archive_of({"a/data.pkl": b"\x80\x02" + code + b".", "a/data/0": struct.pack("<4f", 1, 2, 3, 4)}, method)


def text(string):
    return b"U" + bytes([len(string)]) + string


def tensor_code(offset=0, sizes=(4,), strides=(1,), count=4, key=b"0", kind=b"Float", device=b"cpu"):
    """As Python 2 and an early PyTorch wrote a tensor."""
    number = lambda value: b"I%d\n" % value
    numbers = lambda values: b"(" + b"".join(map(number, values)) + b"t"
    storage = text(b"storage") + b"ctorch\n" + kind + b"Storage\n" + text(key) + text(device) + number(count)
    return b"ctorch._utils\n_rebuild_tensor\n((%stQ%s%s%stR" % (
        storage,
        number(offset),
        numbers(sizes),
        numbers(strides),
    )


@pytest.fixture(params=[(z, p) for z in (True, False) for p in (2, 3, 4, 5)], ids=lambda p: f"zip={p[0]},{p[1]}")
def through(request):
    return lambda value, **options: sorus.load(dumps(value, *request.param), **options)


def test_every_dtype_and_layout(through):
    base = torch.from_numpy(np.abs(randn(2, 3, 4, 5)) * 9)
    tensors = [base.to(getattr(torch, name)) for name in DTYPES]
    tensors += [base[1, :, 1:, ::2], base.permute(2, 0, 3, 1), base[0, 0, 0].expand(7, 5), base[1, 1, 1, 1]]
    tensors += [base.contiguous(memory_format=torch.channels_last), torch.zeros(0, 3), torch.zeros(0).long()]
    loaded = through(tensors)
    assert_same(loaded, tensors, tol=0)
    assert [(t.stride(), t.storage_offset()) for t in loaded] == [(t.stride(), t.storage_offset()) for t in tensors]
    assert [(t.device.type, t.shape) for t in through(tensors, map_location="meta")] == [
        ("meta", t.shape) for t in tensors
    ]


def test_views_and_ties_share_memory_again(through):
    x = torch.arange(6.0)
    parameter = torch.nn.Parameter(x)
    parameter.note = x.note = torch.ones(3).long()
    whole, again, part, trained, frozen = through([x, x, x[2:4], parameter, torch.nn.Parameter(x, False)])
    part.zero_()
    assert whole is again
    assert whole.tolist() == trained.tolist() == frozen.tolist() == [0, 1, 0, 0, 4, 5]
    assert [t.requires_grad for t in (whole, trained, frozen)] == [False, True, False]


def test_plain_values(through):
    same = [
        None,
        True,
        0,
        255,
        256,
        -1,
        2**31,
        -(2**63),
        2**63,
        -(2**64),
        10**300,
        -(10**27),
        0.1,
        -np.inf,
        "é😀",
        "x" * 99_999,
    ]
    same += [(), (1,), (1, 2, 3, 4), {1: {"": []}}, list(range(2500))]
    assert repr(through(same)) == repr(same)
    changed = [
        (torch.Size([2, 3]), (2, 3)),
        (torch.bfloat16, sorus.bfloat16),
        (torch.device("cuda", 1), sorus.device("cuda:1")),
        (torch.device("mps"), "mps"),
        (collections.OrderedDict(b=1, a=2), {"b": 1, "a": 2}),
        (collections.Counter([3, 3]), {3: 2}),
        (collections.defaultdict(list, a=[1]), {"a": [1]}),
        ({7}, [7]),
        (frozenset([7]), [7]),
        (b"", sorus.zeros(0, dtype=sorus.uint8)),
        (bytearray(b"\0\xff"), sorus.tensor([0, 255], dtype=sorus.uint8)),
        (np.float32(0.5), 0.5),
        (np.int64(-(2**40)), -(2**40)),
        (np.bool_(True), True),
        (np.arange(6).reshape(2, 3).T, sorus.arange(6).reshape(2, 3).T),
        (np.array([1.5, -2], ">f4"), sorus.tensor([1.5, -2])),
        (torch.empty(2, 3, device="meta"), sorus.empty(2, 3, device="meta")),
    ]
    assert repr(through([theirs for theirs, _ in changed])) == repr([ours for _, ours in changed])


@pytest.mark.parametrize("zipped", [True, False])
def test_training_goes_on_from_pytorchs_checkpoint(zipped, tmp_path):
    def start(fw):
        model = fw.nn.Sequential(fw.nn.Embedding(7, 4), fw.nn.BatchNorm1d(4), fw.nn.Linear(4, 7, bias=False))
        model[2].weight = model[0].weight
        optimizer = fw.optim.AdamW(model.parameters(), lr=0.1)
        return model, optimizer, fw.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3])

    def train(fw, model, optimizer, scheduler):
        for _ in range(2):
            optimizer.zero_grad()
            model(fw.arange(7)).sin().sum().backward()
            optimizer.step()
            scheduler.step()
        return list(model.state_dict().values())

    torch.manual_seed(0)
    theirs, ours = start(torch), start(sorus)
    train(torch, *theirs)
    (tmp_path / "any name").write_bytes(dumps([part.state_dict() for part in theirs], zipped))
    for part, state in zip(ours, sorus.load(tmp_path / "any name")):
        part.load_state_dict(state)
    assert_same(train(sorus, *ours), train(torch, *theirs), tol=1e-4)


def test_a_storage_from_a_gpu_and_python_2():
    pairs = b"ccollections\nOrderedDict\n]](" + text(b"w") + tensor_code(1, [2], [2], device=b"cuda:3") + b"ea\x85R"
    assert repr(sorus.load(with_pickle(pairs))) == "{'w': tensor([2., 4.])}"


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("zip64", [False, True])
def test_archives_that_another_program_packed(method, zip64, monkeypatch, tmp_path):
    tensors = [torch.from_numpy(randn(300, 200)), torch.zeros(100_000), torch.arange(5000)]
    members = {"archive/": b""} | members_of(dumps(tensors))
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", -1)
    (tmp_path / "a.pt").write_bytes(archive_of(members, method))
    assert_same(sorus.load(tmp_path / "a.pt", mmap=True), tensors, tol=0)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_code_runs(through, tmp_path):
    with pytest.raises(NotImplementedError, match="posix.mkdir.*would run code"):
        through({"x": Payload(str(tmp_path / "made"))}, weights_only=False)
    assert list(tmp_path.iterdir()) == []


def test_the_state_of_numpys_generator(through):
    original, restored = np.random.RandomState(0), np.random.RandomState(1)
    name, key, *rest = through(original.get_state())
    restored.set_state((name, key.numpy(), *rest))
    assert restored.rand() == original.rand()


@pytest.mark.filterwarnings("ignore")
def test_what_is_not_plain_data_is_refused_by_name(through):
    for value, match in [
        (torch.nn.Linear(1, 1), r"torch\.nn\.modules\.linear\.Linear.*state_dict\(\)"),
        ({"args": argparse.Namespace(lr=1)}, "argparse.Namespace"),
        (torch.ones(2).to_sparse(), "_rebuild_sparse_tensor.*to_dense"),
        (torch.ones(2, dtype=torch.complex64), "dtype that Sorus lacks.*ComplexFloat"),
        (torch.ones(2).to(torch.float8_e4m3fn), "dtype that Sorus lacks.*float8_e4m3fn"),
        (torch.ones(2)._neg_view(), "resolve_neg"),
        (np.array([None]), "Python objects"),
        ({(1, 2): 3}, "key"),
    ]:
        with pytest.raises(NotImplementedError, match=match):
            through(value)


@pytest.mark.filterwarnings("ignore")
def test_torchscript_is_refused():
    buffer = io.BytesIO()
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.ones(1)), buffer)
    with pytest.raises(NotImplementedError, match="TorchScript.*ONNX"):
        sorus.load(buffer.getvalue())


def edited_directory(content, offset, value):
    """Sets a 32-bit field of the first member."""
    at = content.index(b"PK\1\2") + offset
    return content[:at] + struct.pack("<I", value) + content[at + 4 :]


def zeros_that_claim(size):
    content = archive_of({"a/data.pkl": np.random.default_rng(0).bytes(size // 1000)}, zipfile.ZIP_DEFLATED)
    return edited_directory(content, 24, size)


DEFLATED = with_pickle(tensor_code(), zipfile.ZIP_DEFLATED)
BAD_FILES = {
    "plain pickle": (pickle.dumps({"a": "\0" * 9}), "torch.save did not write"),
    "other zip": (archive_of({"notes.txt": b""}), "neither torch.save nor numpy.savez"),
    "big-endian": (archive_of({"a/data.pkl": b"N.", "a/byteorder": b"big"}), "little-endian"),
    "bzip2": (with_pickle(b"N", zipfile.ZIP_BZIP2), "method 12"),
    "bad checksum": (edited_directory(DEFLATED, 16, 1), "checksum"),
    "short data": (edited_directory(DEFLATED, 24, 999), "truncated or damaged"),
    "impossible size": (edited_directory(DEFLATED, 24, 2**31), "cannot come from"),
    "overlap": (edited_directory(DEFLATED, 20, len(DEFLATED)), "overlap"),
    "bomb": (zeros_that_claim(400_000_000), "would inflate"),
    "cycle": (with_pickle(b"]q\0h\0a"), "contains itself"),
    "deep": (with_pickle(b"N" + b"\x85" * 101), "nested"),
    "very deep": (with_pickle(b"N" + b"\x85" * 200_000), "nested"),
    "billion laughs": (with_pickle(b"N" + b"2\x86" * 60), "written out"),
    "repeated text": (with_pickle(b"X\0\0\1\0" + bytes(1 << 16) + b"2\x86" * 15), "written out"),
    "huge memo": (with_pickle(b"Nr\xff\xff\xff\x7f"), "memo index"),
    "missing memo": (with_pickle(b"h\7"), "no entry 7"),
    "huge string": (with_pickle(b"\x8d" + b"\xff" * 8), "truncated"),
    "huge integer": (with_pickle(b"\x8b\0\0\1\0" + bytes(1 << 16)), "limit"),
    "empty stack": (with_pickle(b"(a"), "byte 3: .*operands"),
    "old opcode": (with_pickle(b"(ios\nsystem\n"), "opcode 105"),
    "bad text": (with_pickle(text(b"\xff")), r"'\\xff' is not UTF-8"),
    "past the storage": (with_pickle(tensor_code(offset=1)), "out of bounds"),
    "negative stride": (with_pickle(tensor_code(3, [4], [-1])), "negative"),
    "overflow": (with_pickle(tensor_code(0, [5], [2**62])), "overflow"),
    "a terabyte": (with_pickle(tensor_code(count=2**38)), "should have 1099511627776 bytes"),
    "missing storage": (with_pickle(tensor_code(key=b"../0")), r"lacks 'a/data/\.\./0'"),
    "two dtypes": (with_pickle(tensor_code() + tensor_code(kind=b"Int") + b"\x86"), "two different"),
    "bad bool": (with_pickle(tensor_code(kind=b"Bool", count=16)), "neither 0 nor 1"),
    "trailing bytes": (dumps(torch.ones(1), zipped=False) + b"x", "1 bytes follow"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_is_refused(name):
    content, match = BAD_FILES[name]
    with pytest.raises(RuntimeError, match=f"load: cannot read the bytes: .*{match}"):
        sorus.load(content)


@pytest.mark.parametrize("zipped", [True, False])
def test_every_truncation_is_refused(zipped):
    content = dumps({"x": torch.ones(3), "n": 1}, zipped)
    for size in range(len(content)):
        with pytest.raises(RuntimeError, match=re.escape("load: cannot read")):
            sorus.load(bytearray(content[:size]))
