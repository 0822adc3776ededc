"""What `sorus.onnx.load` refuses, and external data."""

import contextlib
import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import load, parse, randn

import sorus

HEAD = "g (float[2] x, bool c) => (float[2] y) "


def function(name, body):
    return f'\n<domain: "local", opset_import: ["" : 18, "local" : 1]> {name} (x) => (y) {{ {body} }}'


def test_all_unsupported_operators_are_listed():
    text = """{
        a = First(x)
        b = local.F(a)
        y = If(c) <
            then_branch = t () => (float[2] p) { p = com.example.Second(b) },
            else_branch = e () => (float[2] q) { q = Gelu(b) }
        >
    }"""
    with pytest.raises(NotImplementedError, match="supported: First, Gelu in opset 18, Third, com.example.Second$"):
        load(parse(HEAD + text + function("F", "y = Third(x)") + function("Unused", "y = Fourth(x)")))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("{ [n] y = Relu(z) }", ValueError, r"node 'n' \(Relu\): nothing defines the value 'z'"),
        ("{ z = Relu(x) }", ValueError, "nothing defines the value 'y'"),
        ("{ y = Relu(x)\n [n] y = Neg(x) }", ValueError, "node 'n'.*'y' is defined twice"),
        ("{ [n] x = Relu(x) }", ValueError, "node 'n'.*'x' is defined twice"),
        ("{ [n] y = Add(x, y) }", ValueError, "node 'n'.*cycle"),
        ("{ [m] y = Relu(z)\n [n] z = Relu(y) }", ValueError, "node '[mn]'.*cycle"),
        (
            "{ [n] y = If(c) <then_branch = t () => (p) { p = Neg(y) }, else_branch = e () => (x) {}> }",
            ValueError,
            "node 'n'.*cycle",
        ),
        (
            "{ [n] y = If(c) <then_branch = t () => (float[2] x) {}> }",
            ValueError,
            "node 'n'.*'else_branch' must be a graph",
        ),
        (
            "{ [n] y = If(c) <then_branch = t () => (float[2] x) {}, else_branch = e () => () {}> }",
            ValueError,
            "node 'n'.*else_branch has 0",
        ),
        (
            "{ [n] y = Loop(, c, x) <body = b (int64 i, bool d) => (bool d) {}> }",
            ValueError,
            "node 'n'.*body has 2 inputs",
        ),
        (
            "{ [n] y = Scan(x) <num_scan_inputs = 2, body = b (float a) => (float a) {}> }",
            ValueError,
            "node 'n'.*scans 2 of its 1",
        ),
        ("{ [n] y = Add(x) }", ValueError, "node 'n'.*1 inputs, but needs 2"),
        ("{ [n] y = Relu(x, x) }", ValueError, "node 'n'.*takes only 1"),
        ("{ [n] y = Relu<slope = 1>(x) }", NotImplementedError, "node 'n'.*attribute 'slope'"),
        ("{ [n] y = Elu<alpha = 1.0, alpha = 2.0>(x) }", ValueError, "node 'n'.*'alpha' twice"),
        ("{ [n] y = Elu<alpha: float = @a>(x) }", ValueError, "node 'n'.*outside of any"),
        ("{ [n] y = Constant() }", ValueError, "node 'n'.*one attribute"),
        (
            "{ [n] y = Constant<value = float[3] {1, 2}>() }",
            ValueError,
            r"node 'n'.*8 bytes, but float32\[3\] needs 12",
        ),
        (
            "<float[3] x = {1, 2, 3}> { y = Relu(x) }",
            ValueError,
            r"'x' is float32\[2\], but its initializer is float32\[3\]",
        ),
        ("{ y = local.F(x) }" + function("F", "[n] y = local.F(x)"), ValueError, "node 'n'.*calls itself"),
        (
            "{ y = local.F(x) }" + function("F", "y = local.G(x)") + function("G", "y = local.F(x)"),
            ValueError,
            "calls itself",
        ),
        ("{ y = local.F(x) }" + function("F", "y = Relu(x)") * 2, ValueError, "'F' is defined twice"),
        ("{ [n] y = local.F(x, x) }" + function("F", "y = Relu(x)"), ValueError, "node 'n'.*2 inputs"),
        ("{ [n] y = local.F<a = 1>(x) }" + function("F", "y = Relu(x)"), ValueError, "node 'n'.*no attribute 'a'"),
        ("{ [n] y = local.F(x) }" + function("F", "[m] y = Relu(c)"), ValueError, "node 'n'.*node 'm'.*value 'c'"),
    ],
)
def test_a_model_that_contradicts_itself(text, error, message):
    with pytest.raises(error, match=message):
        load(parse(HEAD + text))


def test_a_newer_opset_and_other_types_are_not_supported():
    with pytest.raises(NotImplementedError, match="opset 999"):
        load(parse(HEAD + "{ y = Relu(x) }", opset=999))
    with pytest.raises(NotImplementedError, match=r"'x' is string\[2\]"):
        load(parse("g (string[2] x) => (float y) { y = Identity(x) }"))
    with pytest.raises(NotImplementedError, match="'x' is a map"):
        load(parse("g (map(int64, float) x) => (float y) { y = Identity(x) }"))


def chain(count, body):
    functions = "".join(function(f"F{i}", body.format(f"local.F{i + 1}")) for i in range(count))
    return parse(HEAD + "{ y = local.F0(x) }" + functions + function(f"F{count}", "y = Neg(x)"))


def test_functions_cannot_nest_or_multiply_without_bound():
    assert load(chain(50, "y = {0}(x)"))(sorus.ones(2), sorus.tensor(True))[0].tolist() == [-1, -1]
    with pytest.raises(ValueError, match="nested more than 64"):
        load(chain(2000, "y = {0}(x)"))
    with pytest.raises(ValueError, match="more than 1000000 nodes"):
        load(chain(60, "z = {0}(x)\n y = {0}(z)"))


def field(number, content):
    size, prefix = len(content), b""
    while size > 127:
        prefix, size = prefix + bytes([size & 127 | 128]), size >> 7
    return bytes([number << 3 | 2]) + prefix + bytes([size]) + content


def test_messages_cannot_nest_without_bound():
    graph = kind = b""
    for _ in range(3000):
        graph = field(1, field(3, b"deep") + field(4, b"If") + field(5, field(6, graph)))
        kind = field(4, field(1, kind))
    with pytest.raises(ValueError, match=r"node 'deep' \(If\): graphs are nested more than 64"):
        sorus.onnx.load(field(7, graph))
    with pytest.raises(ValueError, match="types are nested more than 64"):
        sorus.onnx.load(field(7, field(11, field(2, kind))))


@pytest.mark.parametrize("dims", [[1 << 40], [1 << 62, 4], [-1], [1] * 65])
def test_a_tensor_cannot_claim_more_than_it_has(dims):
    model = parse(HEAD + "{ y = Add(x, w) }", w=randn(2))
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(ValueError, match="the tensor 'w'"):
        load(model)


def test_a_sparse_tensor_is_bounded():
    values, indices = onnx.numpy_helper.from_array(randn(1), "w"), onnx.numpy_helper.from_array(np.int64([2]))
    for dims, message in [([1 << 40], "more than 268435456"), ([2], "index 2")]:
        model = parse(HEAD + "{ y = Add(x, w) }")
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, dims))
        with pytest.raises(ValueError, match=f"'w'.*{message}"):
            load(model)


def test_truncated_and_damaged_files_raise():
    text = "{ z = local.F(x) y = If(c) <then_branch = t () => (p) { p = Mul(z, w) }, else_branch = e () => (z) {}> }"
    model = parse(HEAD + text + function("F", "y = Elu<alpha = 0.5>(x)"), w=randn(2))
    del model.opset_import[1]
    data = model.SerializeToString()
    for length in range(len(data)):
        with pytest.raises((ValueError, NotImplementedError), match="onnx.load"):
            sorus.onnx.load(data[:length])
    rng = np.random.default_rng(0)
    for _ in range(1500):
        damaged = bytearray(data)
        damaged[rng.integers(len(data))] = rng.integers(256)
        with contextlib.suppress(ValueError, TypeError, IndexError, RuntimeError):
            sorus.onnx.load(damaged)(sorus.ones(2), sorus.tensor(True))


def test_names_in_errors_are_text():
    data = parse(HEAD + "{ [abcdef] y = Relu(z) }").SerializeToString().replace(b"abcdef", b"\x1b[\xff\0\xc3\xa9")
    with pytest.raises(ValueError) as error:
        sorus.onnx.load(data)
    assert r"node '\x1b[\xff\x00é'" in str(error.value)


def external(path, location, count=2, **entries):
    model = parse(f"g (float[{count}] x) => (float[{count}] y) {{ y = Add(x, w) }}")
    tensor = model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=[count], data_location="EXTERNAL")
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(model.SerializeToString())
    return path


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model/parts").mkdir(parents=True)
    (tmp_path / "model2").mkdir()
    for name in ("model/parts/w", "model2/w", "outside"):
        np.float32([1, 2, 3]).tofile(tmp_path / name)
    return tmp_path / "model"


def test_external_data_is_read_from_the_models_folder(folder, monkeypatch):
    (folder / "link").symlink_to("parts/w")
    monkeypatch.chdir(folder)
    for location in ("parts/w", "./parts/w", "link"):
        external(folder / "m.onnx", location, offset=4, length=8)
        assert sorus.onnx.load("m.onnx").w.tolist() == [2, 3]
    with pytest.raises(ValueError, match="must be loaded by its path"):
        sorus.onnx.load((folder / "m.onnx").read_bytes())


def test_a_download_cache_may_link_both_files(folder):
    (folder / "m.onnx").symlink_to(external(folder.parent / "model2/blob", "m.data"))
    (folder / "m.data").symlink_to("../model2/w")
    assert sorus.onnx.load(folder / "m.onnx").w.tolist() == [1, 2]


@pytest.mark.parametrize(
    "location", ["../outside", "parts/../../outside", "../missing", "{}/outside", "file", "up/outside", "twin/w"]
)
def test_external_data_cannot_leave_the_folder(folder, location):
    for name, target in [("file", "../outside"), ("up", ".."), ("twin", "../model2")]:
        (folder / name).symlink_to(target)
    with pytest.raises(ValueError, match=r"'w'.*must lie in the model's folder"):
        sorus.onnx.load(external(folder / "m.onnx", location.format(folder.parent)))


@pytest.mark.parametrize(
    ("location", "entries", "error", "message"),
    [
        ("parts/w", {"offset": 8}, ValueError, "truncated"),
        ("parts/w", {"offset": 2**63 - 1}, ValueError, "truncated"),
        ("parts/w", {"count": 1 << 40}, ValueError, "truncated"),
        ("parts/w", {"offset": -4}, ValueError, "offset '-4'"),
        ("parts/w", {"length": 12}, ValueError, "has 12 bytes"),
        ("parts/w\0", {}, ValueError, "zero byte"),
        ("", {}, ValueError, "no location"),
        ("missing", {}, FileNotFoundError, "missing"),
        ("parts", {}, IsADirectoryError, "parts"),
        ("pipe", {}, OSError, "pipe"),
    ],
)
def test_wrong_external_data(folder, location, entries, error, message):
    os.mkfifo(folder / "pipe")
    with pytest.raises(error, match=message):
        sorus.onnx.load(external(folder / "m.onnx", location, **entries))


def test_large_external_weights_are_mapped_and_never_written(tmp_path):
    count = 1 << 22
    np.ones(count, np.float32).tofile(tmp_path / "w")
    before = sorus.memory.stats()["allocated_bytes"]
    model = sorus.onnx.load(external(tmp_path / "m.onnx", "w", count))
    assert sorus.memory.stats()["allocated_bytes"] - before < count
    with sorus.no_grad():
        model.w[:2] = 5
    assert np.fromfile(tmp_path / "w", np.float32, 1) == 1
    model.save(tmp_path / "m.onnx")
    assert sorus.onnx.load(tmp_path / "m.onnx").w[:3].tolist() == [5, 5, 1]
