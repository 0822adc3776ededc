"""The `sorus` command, with NumPy as the oracle."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
import safetensors.numpy

import sorus
from sorus._cli import bench, main

WEIGHT = np.array([[1, -2], [3, 4], [-5, 6]], np.float32)
X = np.array([[1, 2, 3], [0, -1, 0.5]], np.float32)
INDEX = np.array([1, 1, 0])
Y = np.maximum(X @ WEIGHT, 0)


def write_model(path, graph, rename=None):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "custom": 1]> {graph}')
    for value, name in zip(model.graph.output, rename or []):
        model.graph.node.append(onnx.helper.make_node("Identity", [value.name], [name]))
        value.name = name
    onnx.save(model, path)


GRAPH = """g (float[batch, 3] x, int64[n] index) => (float[batch, 2] y, float[n, 2] rows)
    <float[3, 2] w = {1, -2, 3, 4, -5, 6}> { p = MatMul(x, w)  y = Relu(p)  rows = Gather(y, index) }"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model("m.onnx", GRAPH)
    write_model("custom.onnx", "g (float[1] x) => (float[1] y) { a = custom.One(x)  y = custom.Two(a) }")
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:60])
    np.save("x.npy", X)
    np.save("index.npy", INDEX)
    np.save("far.npy", INDEX + 9)
    safetensors.numpy.save_file({"index": INDEX, "x": X}, "both.safetensors")


@pytest.fixture
def command(capsys):
    """Runs it both ways, and gives the JSON with the text under "text"."""

    def run(line, code=0):
        assert main(line.split()) == code
        text, errors = capsys.readouterr()
        assert main([*line.split(), "--json"]) == code
        fields = json.loads(capsys.readouterr().out)
        assert all(line.isprintable() for line in (text + errors).split("\n"))
        assert (errors.startswith("sorus: error: ") and errors.count("\n") == 1) == ("error" in fields) == (code != 0)
        return fields | {"text": text}

    return run


@pytest.mark.parametrize(
    "inputs",
    [
        "-i x.npy -i index.npy",
        "-i index.npy -i x=x.npy",
        "-i both.safetensors --compile",
        "-i x=both.safetensors -i index=index.npy",
    ],
)
def test_run_takes_inputs_by_name_and_position(inputs, command):
    report = command(f"run m.onnx {inputs} -o out.safetensors")
    written = safetensors.numpy.load_file("out.safetensors")
    assert (written["y"].tolist(), written["rows"].tolist()) == (Y.tolist(), Y[INDEX].tolist())
    summary = {"min": Y.min(), "max": Y.max(), "mean": Y.mean(), "not_finite": 0, "file": "out.safetensors"}
    assert report["outputs"][0] == {"name": "y", "dtype": "float32", "shape": [2, 2]} | summary
    assert "float32[3, 2]" in report["text"]


def test_run_writes_npy(command):
    command("run m.onnx -i both.safetensors -o rows.npy --select rows")
    np.testing.assert_array_equal(np.load("rows.npy"), Y[INDEX], strict=True)


def test_sequences_and_numbers_that_json_lacks(command):
    write_model("s.onnx", "g (float[2, 3] x) => (seq(float) s) { l = Log(x)  s = SequenceConstruct(x, l) }")
    outputs = command("run s.onnx -i x.npy")["outputs"]
    assert [(output["name"], output["not_finite"]) for output in outputs] == [("s.0", 0), ("s.1", 2)]
    assert outputs[1]["min"] == pytest.approx(np.log(0.5))


def test_names_become_neither_paths_nor_escapes(command):
    names = ["../up\x1b[2J\n\u202e", "_./UP__2J__"]
    write_model("names.onnx", GRAPH, names)
    report = command("run names.onnx -i both.safetensors -o out/")
    assert [output["name"] for output in report["outputs"]] == names
    assert sorted(map(str, Path("out").iterdir())) == ["out/_._UP__2J___2.npy", "out/_._up__2J__.npy"]
    assert np.load(report["outputs"][1]["file"]).tolist() == Y[INDEX].tolist()
    assert r"../up\x1b[2J\n\u202e" in command("inspect names.onnx")["text"]


@pytest.mark.parametrize("flag", ["", "--eager"])
def test_bench(flag, command):
    report = command(f"bench m.onnx --dim batch=500 -i index=index.npy --runs 7 {flag}")
    assert {value["name"]: value["shape"] for value in report["inputs"]} == {"x": [500, 3], "index": [3]}
    assert (report["runs"], report["compiled"], report["plan"] is None) == (7, not flag, bool(flag))
    latency = report["latency_ms"]
    assert 0 < latency["min"] <= latency["p50"] <= latency["p90"] <= latency["p99"] == latency["max"]
    assert report["memory"]["peak_resident_bytes"] > report["memory"]["peak_allocated_bytes"] >= 500 * 5 * 4
    assert "p99" in report["text"]


def test_percentiles_are_by_nearest_rank():
    assert bench.percentiles(list(range(200, 0, -1))) == {"min": 1, "p50": 100, "p90": 180, "p99": 198, "max": 200}


def test_inspect_a_model(command):
    Path("m.onnx").rename("model")
    report = command("inspect model --shape x=1000,3")
    assert report["inputs"][0] == {"name": "x", "type": "float32", "shape": ["batch", 3], "has_default": False}
    assert (report["op_counts"], report["unsupported_ops"]) == ({"MatMul": 1, "Relu": 1, "Gather": 1}, [])
    assert report["plan"]["peak_bytes"] > report["plan"]["result_bytes"] >= 1000 * 2 * 4
    assert "Memory plan for x [1000, 3], index [1]" in report["text"]


def test_inspect_models_that_cannot_run_or_be_planned(command):
    report = command("inspect custom.onnx", code=4)
    assert (report["unsupported_ops"], report["text"].count("unsupported")) == (["custom.One", "custom.Two"], 2)
    write_model("sizes.onnx", "g (float[3] x) => (int64[1, n] y) { y = NonZero(x) }")
    assert command("inspect sizes.onnx")["plan"]["obstacle"]


def test_inspect_weights(command):
    sorus.save({"model": {"w\a": sorus.ones(2, 3).half()}, "more": [3, float("nan"), sorus.int8]}, "weights.onnx")
    report = command("inspect weights.onnx")
    assert report["tensors"] == [{"name": "model.w\a", "dtype": "float16", "shape": [2, 3], "bytes": 12}]
    assert [value["value"] for value in report["values"]] == [3, "nan", "sorus.int8"]
    assert "float32[2, 3]" in command("inspect x.npy")["text"]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("run m.onnx -i x.npy -i far.npy", 1, "Gather"),
        ("", 2, "COMMAND"),
        ("run m.onnx -i x.npy", 2, "needs 'index' (int64[n])"),
        ("run m.onnx -i index.npy -i x.npy", 2, "'x' must be float32[batch, 3], but is int64[3]"),
        ("run m.onnx -i z=x.npy", 2, "no input 'z'; it has 'x', 'index'"),
        ("run m.onnx -i both.safetensors -i x=x.npy", 2, "twice"),
        ("run m.onnx -i both.safetensors -i x.npy", 2, "3 inputs"),
        ("run m.onnx -i both.safetensors -o y.npy", 2, "--select"),
        ("run m.onnx -i both.safetensors -o m.onnx", 2, "must end in"),
        ("bench m.onnx --dim bach=2", 2, "no symbolic size 'bach'"),
        ("bench m.onnx --dim batch=-1", 2, "whole number"),
        ("bench m.onnx --dim batch=3 -i x.npy", 2, "'batch' is 3, but 2"),
        ("bench m.onnx --shape x=2,4", 2, "'x' must be"),
        ("bench m.onnx --seconds nan", 2, "--seconds"),
        ("run absent.onnx", 3, "No such file"),
        ("run cut.onnx", 3, "cut.onnx"),
        ("run m.onnx -i m.onnx", 3, "m.onnx"),
        ("run m.onnx -i both.safetensors -o absent/out.safetensors", 3, "no folder"),
        ("inspect cut.onnx", 3, "cut.onnx"),
        ("inspect .", 3, "folder"),
        ("bench custom.onnx", 4, "custom.Two"),
        ("bench m.onnx --dim batch=1000000000000000", 5, "memory"),
    ],
)
def test_failures_have_their_exit_codes(line, code, message, command):
    assert message in command(line, code)["error"]["message"]


def test_as_a_program():
    program = [sys.executable, "-m", "sorus"]
    done = subprocess.run([*program, "run", "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "examples:" in done.stdout and "exit codes:" in done.stdout
    with subprocess.Popen([*program, "inspect", "x.npy"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as closed:
        closed.stdout.close()
        assert (closed.stderr.read(), closed.wait()) == (b"", 3)


def test_a_budget_gives_the_same_outputs(command):
    command("run m.onnx -i both.safetensors --memory-budget 1MiB --swap-dir . --select y -o y.npy")
    np.testing.assert_allclose(np.load("y.npy"), Y)


@pytest.mark.parametrize("line", ["inspect m.onnx --dim batch=2", "bench m.onnx --dim batch=2 --runs 1"])
def test_the_smallest_budget_works_and_no_smaller_one(command, line):
    least = command(line)["plan"]["min_budget_bytes"]
    assert command(f"{line} --memory-budget {least}")["plan"]["peak_bytes"] <= least
    assert f"{least} bytes" in command(f"{line} --memory-budget {least - 1}", 5)["error"]["message"]


@pytest.mark.parametrize(
    "line, code, message",
    [
        ("run m.onnx --memory-budget lots", 2, "--memory-budget: .*'lots'"),
        ("run m.onnx --memory-budget 0", 2, "at least one byte"),
        ("run m.onnx --memory-budget=-1g", 2, "-1g"),
        ("run m.onnx --swap-dir .", 2, "needs --memory-budget"),
        ("run m.onnx --memory-budget 1g --swap-dir missing", 3, "no folder 'missing'"),
        ("run m.onnx -i both.safetensors --memory-budget 1", 5, "smallest"),
        ("bench m.onnx --memory-budget 1g --eager", 2, "--eager"),
        ("inspect m.onnx --memory-budget 1g --no-plan", 2, "--no-plan"),
        ("inspect both.safetensors --memory-budget 1g", 2, "holds weights"),
        ("run reads.onnx -i index.npy --memory-budget 1g", 1, "NonZero.*cannot be held to a memory budget"),
    ],
)
def test_bad_budgets(command, line, code, message):
    write_model("reads.onnx", "g (int64[3] x) => (int64[1, n] y) { y = NonZero(x) }")
    assert re.search(message, command(line, code)["error"]["message"])
