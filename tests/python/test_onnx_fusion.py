"""Spelled-out attention, norms and activations reach the fused kernels, and only where they mean the same."""

import io
import math

import numpy as np
import onnx
import pytest
import torch
from onnx_models import assert_same, check, load, parse, randn, to_sorus

LOWEST = np.finfo(np.float32).min
Q, K, V = (randn(2, 2, 5, 4, seed=seed) for seed in range(3))


def attention(masking, guard, mask_type="float", softmax="Softmax<axis = -1>", **initializers):
    mask = "" if "mask" in initializers else f", {mask_type}[?, ?, ?, ?] mask"
    return parse(
        f"""g (float[2, 2, 5, 4] q, float[2, 2, 5, 4] k, float[2, 2, 5, 4] v{mask}) => (float[?, ?, ?, ?] y)
        <float two = {{2}}, float zero = {{0}}> {{
            kt = Transpose<perm = [0, 1, 3, 2]>(k)
            product = MatMul(q, kt)
            s = Div(product, two)
            masked = {masking}
            p = {softmax}(masked)
            {"bad = IsNaN(p) w = Where(bad, zero, p)" if guard else "w = Identity(p)"}
            y = MatMul(w, v)
        }}""",
        **initializers,
    )


def keeps(kind):
    if kind == "causal":
        return np.tri(5, dtype=bool)[None, None]
    mask = (randn(2, 1, 5, 5) > 0) | np.eye(5, dtype=bool) | (kind == "all")
    mask[1, 0, 2] &= kind != "empty row"
    return mask


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize("fill", [-np.inf, LOWEST])
@pytest.mark.parametrize("kind", ["all", "causal", "some", "empty row"])
def test_masks_keep_their_meaning(kind, fill, guard, is_stored):
    keep, fill = keeps(kind), np.float32(fill)
    for masking, mask_type, mask in [
        ("Add(mask, s)", "float", np.where(keep, np.float32(0), fill)),
        ("Where(mask, s, fill)", "bool", keep),
        ("Where(mask, fill, s)", "bool", ~keep),
    ]:
        stored, given = ({"mask": mask}, []) if is_stored else ({}, [mask])
        assert "attention" in check(attention(masking, guard, mask_type, fill=fill, **stored), Q, K, V, *given)


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize(("poison", "poisoned"), [(np.nan, 0), *((x, i) for x in (np.nan, np.inf) for i in (1, 2, 3))])
def test_values_that_are_not_finite_keep_their_meaning(guard, poisoned, poison):
    arrays = [x.copy() for x in (Q, K, V, np.where(keeps("empty row"), np.float32(0), np.float32(-np.inf)))]
    arrays[poisoned][1, 0, 3, 1] = poison
    assert "attention" in check(attention("Add(s, mask)", guard), *arrays)


def test_what_is_not_attention_runs_as_written():
    mask = randn(2, 1, 5, 5)
    assert "attention" not in check(attention("Add(s, mask)", False, softmax="Softmax<axis = 2>"), Q, K, V, mask)
    assert "attention" not in check(attention("Where(mask, s, two)", False, "bool"), Q, K, V, mask > 0)
    model = attention("Add(s, mask)", False)
    model.graph.output.add(name="p")
    assert "attention" not in check(model, Q, K, V, mask)


@pytest.mark.parametrize("guard", [False, True])
@pytest.mark.parametrize(("axis", "grown"), [(2, [2, 2, 3, 5, 4]), (1, [2, 3, 2, 5, 4])], ids=["grouped", "tiled"])
def test_repeated_heads(axis, grown, guard):
    model = parse(
        f"""g (float[2, 6, 5, 4] q, float[2, 2, 5, 4] k, float[2, 2, 5, 4] v) => (float[2, 6, 5, 4] y) {{
            k1 = Unsqueeze(k, axis) k2 = Expand(k1, grown) k3 = Reshape(k2, merged)
            v1 = Unsqueeze(v, axis) v2 = Expand(v1, grown) v3 = Reshape(v2, merged)
            kt = Transpose<perm = [0, 1, 3, 2]>(k3)
            weighted = Mul(q, table)
            s = MatMul(weighted, kt)
            p = Softmax(s)
            {"bad = IsNaN(p) w = Where(bad, zero, p)" if guard else "w = Identity(p)"}
            y = MatMul(w, v3)
        }}""",
        axis=np.int64([axis]),
        grown=np.int64(grown),
        merged=np.int64([0, -1, 5, 4]),
        zero=np.float32(0),
    )
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["table"], value_floats=[1.0, 2.0, 0.5, 1.0]))
    v = V.copy()
    v[0, 1, 2, 3] = np.nan
    kernels = check(model, randn(2, 6, 5, 4), K, v)
    assert "attention" in kernels and ("[2, 2, 5, 4]" in kernels.partition("attention")[2].splitlines()[0]) == (
        axis == 2
    )


def norm(middle, axes="[-1]", exponent=2, **weights):
    return parse(
        f"""g (float[3, 4, 4] x) => (float[3, 4, 4] y) <float two = {{{exponent}}}, float eps = {{0.01}}> {{
            mean = ReduceMean<axes = {axes}>(x)
            d = {middle}
            squares = Pow(d, two)
            var = ReduceMean<axes = {axes}>(squares)
            sum = Add(var, eps)
            std = Sqrt(sum)
            n = Div(d, std)
            scaled = Mul(w, n)
            y = Add(scaled, b)
        }}""",
        opset=13,
        **({"w": randn(4), "b": randn(4, seed=1)} | weights),
    )


@pytest.mark.parametrize("middle", ["Sub(x, mean)", "Identity(x)", "Sub(mean, x)"])
def test_norms(middle):
    x = randn(3, 4, 4)
    for options in [{}, {"axes": "[2, 1]"}, {"w": randn(4, 1)}, {"b": randn(3, 1, 4)}]:
        assert "norm" in check(norm(middle, **options), x)
    for options in [{"axes": "[1]"}, {"exponent": 4}]:
        assert "norm" not in check(norm(middle, **options), x)


@pytest.mark.parametrize(
    ("root", "half", "is_gelu"), [(math.sqrt(2), 0.5, True), (1.4143, 0.5, False), (math.sqrt(2), 1, False)]
)
@pytest.mark.parametrize(
    "product",
    ["a = Mul(x, gate) y = Mul(a, half)", "a = Mul(half, x) y = Mul(a, gate)", "a = Mul(gate, half) y = Mul(x, a)"],
)
def test_gelu_in_any_grouping(product, root, half, is_gelu):
    text = f"g (float[9] x) => (float[9] y) {{ u = Div(x, root) e = Erf(u) gate = Add(one, e) {product} }}"
    model = parse(text, root=np.float32(root), half=np.float32(half), one=np.float32(1))
    assert ("gelu" in check(model, randn(9), tol=1e-6)) == is_gelu


class Block(torch.nn.Module):
    """As the `transformers` package writes its layers."""

    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.scale = (
            torch.nn.LayerNorm(8),
            torch.nn.Linear(8, 24),
            torch.nn.Parameter(torch.rand(8)),
        )
        self.temperature = torch.nn.Parameter(torch.tensor(1.5))
        self.register_buffer("offset", torch.rand(8))

    def forward(self, x, keep):
        q, k, v = (part.view(x.shape[0], -1, 2, 4).transpose(1, 2) for part in self.qkv(self.norm(x)).chunk(3, -1))
        k = k[:, :1, None].expand(-1, -1, 2, -1, -1).reshape(k.shape)
        x = x + torch.nn.functional.scaled_dot_product_attention(q, k, v, keep).transpose(1, 2).flatten(2)
        x = (x * self.temperature + self.offset).to(torch.float32)
        x = self.scale * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)
        x = 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))
        return torch.nn.functional.silu(torch.nn.functional.gelu(x))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_both_of_pytorchs_exporters(dynamo):
    torch.manual_seed(0)
    block, example = Block().eval(), (torch.randn(3, 6, 8), torch.ones(3, 1, 6, 6, dtype=torch.bool))
    if dynamo:
        shapes = [{0: "batch", 1: "length"}, {0: "batch", 2: "length", 3: "length"}]
        model = torch.onnx.export(block, example, dynamic_shapes=shapes, opset_version=18, verbose=False).model_proto
    else:
        axes = {"x": {0: "batch", 1: "length"}, "keep": {0: "batch", 2: "length", 3: "length"}}
        torch.onnx.export(
            block,
            example,
            file := io.BytesIO(),
            input_names=list(axes),
            dynamic_axes=axes,
            opset_version=14,
            dynamo=False,
        )
        model = onnx.load_from_string(file.getvalue())
    x, keep = randn(2, 5, 8), keeps("some")
    kernels = check(model, x, keep)
    assert "attention" in kernels and kernels.count("norm") >= 2 and kernels.count("gelu") == 2 and "silu" in kernels

    module = load(model)
    module(to_sorus(x), to_sorus(keep))[0].square().sum().backward()
    block(torch.tensor(x), torch.tensor(keep)).square().sum().backward()
    assert not dynamo or [name for name, _ in module.named_buffers()] == ["offset"]
    for name in ["scale", "qkv.bias"] + ["temperature"] * dynamo:
        assert_same(module.get_parameter(name).grad, block.get_parameter(name).grad.numpy(), 1e-4)
