"""Each rule of the torch.compile back end against PyTorch's kernel, on the ATen calls that programs really make."""

import collections
import operator

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from sorus._torch.decompositions import decompositions
from sorus._torch.lowering import lower
from sorus._torch.translation import missing_ops

aten = torch.ops.aten
TOLERANCES = {torch.float64: 1e-8, torch.float32: 2e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def graph_of(op, args, kwargs, result):
    """The graph of one call, its inputs, and the results that it must give."""
    graph, inputs = torch.fx.Graph(), []

    def described(node, value):
        node.meta["val"] = value
        return node

    def placeholder(tensor):
        inputs.append(tensor)
        return described(graph.placeholder(f"x{len(inputs)}"), tensor)

    node = described(graph.call_function(op, *tree_map_only(torch.Tensor, placeholder, (args, kwargs))), result)
    outputs = [node]
    if isinstance(result, (list, tuple)):
        present = [(index, value) for index, value in enumerate(result) if value is not None]
        outputs = [described(graph.call_function(operator.getitem, (node, index)), value) for index, value in present]
    graph.output(outputs)
    return torch.fx.GraphModule({}, graph), inputs, [output.meta["val"] for output in outputs]


def has_known_values(op):
    return "empty" not in op._opname and torch.Tag.nondeterministic_seeded not in op.tags


class Comparison(TorchDispatchMode):
    """Runs each functional call through the back end too."""

    def __init__(self):
        super().__init__()
        self.missing, self.compared = {}, collections.Counter()

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if op in decompositions():
            with self:
                spelled = decompositions()[op](*args, **kwargs)
            if spelled is not NotImplemented:
                self.check_decomposition(op, spelled, result)
                return result
        if not op._schema.is_mutable and not op.is_view and any(map(torch.is_tensor, tree_leaves(result))):
            self.check_rule(op, args, kwargs, result)
        return result

    def check_decomposition(self, op, spelled, result):
        if has_known_values(op):
            self.check_values(op, tree_leaves(spelled)[:1], tree_leaves(result)[:1])

    def check_rule(self, op, args, kwargs, result):
        module, inputs, expected = graph_of(op, args, kwargs, result)
        if missing := missing_ops(module):
            return self.missing.update(missing)
        found = lower(module)(inputs)
        assert [(x.shape, x.dtype) for x in found] == [(x.shape, x.dtype) for x in expected], op
        if has_known_values(op):
            self.check_values(op, found, expected)

    def check_values(self, op, found, expected):
        self.compared[op] += 1
        tolerance = max((TOLERANCES.get(x.dtype, 0) for x in expected if x is not None), default=0)
        torch.testing.assert_close(
            found, expected, rtol=tolerance, atol=tolerance, equal_nan=True, msg=lambda text: f"{op}: {text}"
        )


def put(x, key, values):
    indices = [None if isinstance(part, slice) else part for part in key]
    return aten.index_put(x, indices, values) + aten.index_put(x, indices, values, True)


def attend(q, k, **options):
    return F.scaled_dot_product_attention(q, k, k.flip(-1), **options)


ALL = slice(None)
TWO, ONE = torch.tensor([2, 0]), torch.tensor(1)
MASK = torch.tensor([[True, False, True, True, False]] * 2 + [[False] * 5])
IMAGES, VOLUMES = (2, 4, 6, 5), (2, 2, 4, 5, 3)
ACTIVATIONS = """celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu selu sigmoid
    silu softplus softshrink tanh glu"""

# name: a function, and the shapes of its arguments
PROGRAMS = {
    **{name: (getattr(F, name), (3, 4)) for name in ACTIVATIONS.split()},
    "gelu tanh": (lambda x: F.gelu(x, approximate="tanh"), (3, 4)),
    "arithmetic": (lambda a, b: (2 - a) * b / (b.abs() + 1) ** 1.5 + torch.add(a, 3, alpha=2) % 2, (3, 4), (4,)),
    "reductions": (lambda x: x.var(0).sum() + x.amax(1).mean() + x.logsumexp(0).prod() + x.norm(), (3, 4)),
    "order": (lambda x: x.sort(1).values.cumsum(0) + x.topk(1).values + x.max(0).values, (3, 4)),
    "linear": (F.linear, (2, 3, 4), (5, 4), (5,)),
    "bilinear": (F.bilinear, (3, 4), (3, 2), (5, 4, 2)),
    "experts": (lambda x, w: F.grouped_mm(x, w, offs=torch.tensor([8, 8, 24]).int()), (24, 8), (3, 8, 16)),
    "softmax": (lambda x: x.softmax(0) * x.softmax(1) + x.log_softmax(0) * x.log_softmax(-1), (3, 4)),
    "cross entropy": (lambda x: F.cross_entropy(x, torch.tensor([1, -100, 3]), label_smoothing=0.1), (3, 4)),
    "embedding": (lambda w: F.embedding(torch.tensor([[1, 2, 1, 0]]), w, 2, scale_grad_by_freq=True), (3, 4)),
    "layer norm": (lambda x, w, b: F.layer_norm(x.mT, (4, 3), w, b), (2, 3, 4), (4, 3), (4, 3)),
    "group norm": (lambda x, w, b: F.group_norm(x, 2, w, b), IMAGES, (4,), (4,)),
    "weight norm": (lambda v, g: torch._weight_norm(v, g, 0), (3, 4), (3, 1)),
    "causal attention": (lambda q, k: attend(q, k, is_causal=True, scale=0.3), (2, 2, 3, 8), (2, 2, 5, 8)),
    "masked attention": (lambda q, k: attend(q, k, attn_mask=MASK, enable_gqa=True), (2, 4, 3, 8), (2, 2, 5, 8)),
    "conv1d": (lambda x, w: F.conv1d(x, w, None, 2, 1), (2, 4, 9), (3, 4, 3)),
    "conv2d": (lambda x, w, b: F.conv2d(x, w, b, (2, 1), 1, 1, 2), IMAGES, (6, 2, 3, 2), (6,)),
    "conv transpose": (lambda x, w, b: F.conv_transpose2d(x, w, b, 2, 1, 1), IMAGES, (4, 3, 3, 3), (3,)),
    "conv3d": (lambda x, w, b: F.conv3d(x, w, b, 1, 1), VOLUMES, (3, 2, 2, 3, 2), (3,)),
    "pool3d": (lambda x: F.max_pool3d(x, 2) + F.avg_pool3d(x, 2), VOLUMES),
    "grid sample": (lambda x, grid: F.grid_sample(x, grid.tanh(), align_corners=False), IMAGES, (2, 3, 3, 2)),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1).sum() + F.adaptive_max_pool2d(x[0], 2), IMAGES),
    "average pool": (lambda x: F.avg_pool2d(x, 2, ceil_mode=True) + F.adaptive_avg_pool2d(x, 3), IMAGES),
    "bilinear resize": (lambda x: F.interpolate(x, scale_factor=1.7, mode="bilinear"), IMAGES),
    "antialias": (lambda x: F.interpolate(x, (3, 4), mode="bicubic", antialias=True), IMAGES),
    "nearest": (lambda x: F.interpolate(x, scale_factor=2), IMAGES),
    "pad": (lambda x: F.pad(F.pad(F.pad(x, (1, 2, 2, 0), "reflect"), (2, 1, 0, 1), "replicate"), (1, -1)), IMAGES),
    "unfold": (lambda x: F.unfold(x, 2).unfold(1, 3, 2), IMAGES),
    "joins": (lambda x: torch.cat([x[:, 1::2], x.roll(1, 0).tril(), torch.stack([x[0]] * 3)], 1).repeat(2, 1), (3, 4)),
    "index": (lambda x: aten.index(x, [None, TWO, None, ONE]).sum() + aten.index(x, [None, ONE, ONE]), IMAGES),
    "put adjacent": (lambda x, v: put(x, (ALL, TWO, TWO), v), IMAGES, (2, 5)),
    "put apart": (lambda x, v: put(x, (ALL, TWO, ALL, TWO), v), IMAGES, (2, 2, 6)),
    "put scalar index": (lambda x, v: put(x, (ALL, ONE), v), IMAGES, (2, 6, 5)),
    "put mask": (lambda x, v: put(x, (ALL, MASK), v) + put(x, (ALL, MASK), v[0]), (2, 3, 5), (6,)),
    "scatter": (lambda x: x.gather(1, TWO[None]).scatter_add(1, TWO[None] // 2, x[:1, :2]), (3, 4)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_rules_match_the_kernels(name, dtype):
    if dtype is torch.bfloat16 and name in ("pool3d", "antialias", "grid sample", "bilinear", "weight norm"):
        pytest.skip("PyTorch has no bfloat16 kernel for it, or rounds at other steps")
    if dtype is torch.float64 and name == "experts":
        pytest.skip("PyTorch has no float64 kernel for it")
    torch.manual_seed(0)
    function, *shapes = PROGRAMS[name]
    inputs = [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    with Comparison() as comparison:
        result = function(*inputs)
        result.backward(torch.randn_like(result))
    assert not comparison.missing
    assert comparison.compared.total() >= 2


def test_true_divide_which_some_decompositions_leave_in_the_graph():
    comparison, operands = Comparison(), (torch.arange(4), torch.tensor(3))
    comparison.check_rule(aten.true_divide.Tensor, operands, {}, torch.true_divide(*operands))
    assert not comparison.missing
