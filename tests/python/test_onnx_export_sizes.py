"""Models that branch on their dynamic sizes: the file is right at every size, or the export says why it cannot be."""

import copy
import functools
import math
import pickle
import re

import pytest
from exporting import assert_same, check, export, ops_of, runner

import sorus
import sorus.nn.functional as F
from sorus import nn
from sorus.export import Dim

pytestmark = pytest.mark.filterwarnings("error:onnx.export")


def other_op(condition):
    return lambda x: x.exp() if condition(x.shape[0]) else x * 2


def other_number(condition):
    return lambda x: x * (3 if condition(x.size(0)) else 2)


@pytest.mark.parametrize("branch", [other_op, other_number])
@pytest.mark.parametrize(
    "condition",
    [
        lambda n: n == 100,
        lambda n: n == 1_000_003,
        lambda n: n > 20000,
        lambda n: n >= 2**21,
        lambda n: 100 < n < 110,
        lambda n: n in (77, 300),
        lambda n: n % 37 == 9 and n % 5 == 2,
        lambda n: not n % 1009,
        lambda n: n & 255 == 77,
        lambda n: (2 * n + 1) // 3 == 1000,
        lambda n: math.ceil(n / 8) == 100,
        lambda n: divmod(n, 100) == (3, 7),
        lambda n: abs(n - 500) < 2,
        lambda n: n**2 == 12321,
        lambda n: n == 17,
    ],
)
def test_a_branch_is_refused_with_the_range_that_avoids_it(branch, condition):
    with pytest.raises(NotImplementedError, match=r"branches on 'n' at \S*test_onnx_export_sizes.py") as caught:
        export(branch(condition), sorus.ones(40, 1), dynamic_shapes=[{0: "n"}])
    dim = eval(re.search(r"Dim\(.*?\)", str(caught.value))[0])
    sizes = [{"n": 40}, {"n": dim.min or 1}, {"n": min(dim.max or 999, 20000)}]
    check(branch(condition), ("n", 1), sizes=sizes, axes=[{0: dim}])


class Table(nn.Module):
    def __init__(self):
        super().__init__()
        self.scales = {100: 3.0}

    def forward(self, x):
        return x * self.scales.get(x.shape[0], 2.0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -x if len(x) % 101 == 100 else x,
        lambda x: -x if int(x.shape[0]) == 100 else x,
        lambda x: -x if int(x.shape[0] * 0.3) == 100 else x,
        lambda x, limit=100: -x if float(len(x[::3])) == limit else x,
        lambda x: -x if x.shape[0] in {100, 300} else x,
        Table(),
    ],
)
def test_branches_on_sizes_that_python_makes_plain_numbers(function):
    plain = len
    with pytest.raises(NotImplementedError, match="dynamic size"):
        export(function, sorus.ones(8), dynamic_shapes=[{0: "n"}])
    assert len is plain


@pytest.mark.parametrize("branch", [other_op, other_number])
def test_a_model_that_notices_being_watched_is_refused(branch):
    with pytest.raises(NotImplementedError, match="exact type of a size"):
        export(branch(lambda n: type(n) is int), sorus.ones(8), dynamic_shapes=[{0: "n"}])


def test_several_sizes_of_one_at_once():
    sizes = [{"b": b, "n": n, "m": m} for b in (3, 1) for n in (4, 1) for m in (5, 1)]
    check(lambda x: x / max(x.shape[0] * x.shape[1] - 1, 1), ("b", "n", "m"), sizes=sizes)
    check(lambda x: x / max(x.numel() - 1, 1), ("b", "n", "m"), sizes=sizes)


def test_the_range_is_as_wide_as_the_branch():
    with pytest.raises(NotImplementedError, match=re.escape("Dim('n', min=18, max=20000)")):
        export(other_op(lambda n: n == 17 or n > 20000), sorus.ones(40, 1), dynamic_shapes=[{0: "n"}])


def tokens(x):
    return F.max_pool2d(F.max_pool2d(x, 3, 2), 4).flatten(2)


def both(x):
    is_tall, is_wide = x.shape[2] == 100, x.shape[3] == 50
    return -x if is_tall & is_wide else x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: -x if tokens(x).shape[2] == 7 * 41 else x,
        lambda x: -x if x.numel() == 64 * 101 else x,
        lambda x: -x if sorus.numel(x[..., 0]) == 101 else x,
        lambda x: -x if x.shape[2:] == (100, 50) else x,
        lambda x: -x if x.shape[2] == x.shape[3] + 1000 else x,
        lambda x: -x if 200 < min(x.shape[2:]) < 210 else x,
        lambda x: -x if 200 < x.unflatten(2, (-1, 16)).shape[2] * 16 < 220 else x,
        lambda x: x / min(x.shape[2], 30000),
        lambda x: x * (x.shape[2] // 30000),
        lambda x: x * (2 if len(x[0, 0]) > 100_000 else 3),
        lambda x: x[:, :, 1:] * (2 if x.shape[2] == 2 else 3),
        lambda x: sorus.cat([part.softmax(2) for part in x.split(30000, 2)], 2),
        lambda x: sorus.compile(lambda x, h: -x if h == 100 else x)(x, x.shape[2]),
        both,
    ],
)
def test_branches_on_derived_and_several_sizes(function):
    with pytest.raises(NotImplementedError, match="dynamic size"):
        export(function, sorus.ones(1, 1, 64, 64), dynamic_shapes=[{2: "h", 3: "w"}])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[: min(x.shape[0], 30000)] * 2,
        lambda x: x[-30000:] * 2,
        lambda x: x * 2 if x.shape[0] < 0 or x.shape[1] == 100 else x + 1,
        lambda x: x.roll(3, 0) + x.roll(-7, 0),
        lambda x: x.tril(5) + x.triu(-20),
    ],
)
def test_limits_that_the_file_can_follow(function):
    proto = check(function, ("n", 2), sizes=[{"n": n} for n in (8, 1, 2, 3, 30000, 30001, 70000)])
    assert "If" not in ops_of(proto)


def test_a_comparison_that_only_rejects_sizes():
    def function(x):
        assert x.shape[0] <= 1000 and x.shape[0] != 100
        return x * 2

    assert ops_of(check(function, ("n", 2), sizes=[{"n": 8}, {"n": 1000}])) == ["Mul"]


def test_too_many_paths_are_a_warning(monkeypatch):
    monkeypatch.setattr("sorus.onnx._paths._MOST_PROPOSALS", 20)

    def function(x):
        [x.shape[0] < 10 * step for step in range(20)]
        return x * 2

    with pytest.warns(UserWarning, match="too many ways"):
        export(function, sorus.ones(8), dynamic_shapes=[{0: Dim("n", max=2000)}])


def test_a_limit_that_is_too_large_to_try_is_a_warning():
    with pytest.warns(UserWarning, match=r"too large to try.*Dim\('n', max=1073741824\)"):
        export(other_op(lambda n: n > 2**30), sorus.ones(8), dynamic_shapes=[{0: "n"}])


def test_sizes_are_plain_numbers_outside_an_export():
    kept = []
    export(lambda x: kept.append(x.shape[0]) or x * 2, sorus.ones(6), dynamic_shapes=[{0: "n"}])
    n = kept[0]
    assert (n + 1, 2**n, -n, n / 4, f"{n:03}", repr(n), [0] * n, {6: 1}[n]) == (7, 64, -6, 1.5, "006", "6", [0] * 6, 1)
    assert {type(x) for x in (n + 1, copy.copy(n), pickle.loads(pickle.dumps(n)), sorus.ones(2).shape[0])} == {int}


def test_a_kept_table_is_not_made_at_huge_sizes():
    sizes = []

    @functools.cache
    def ramp(n):
        sizes.append(n)
        return sorus.arange(n)

    export(lambda x: x + ramp(x.shape[0]), sorus.ones(4), dynamic_shapes=[{0: "n"}])
    assert 16000 < max(sizes) < 17000


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, keys: x / max(int(len(x)) - 1, 1),
        lambda x, keys: x * (0.5 if len(x) > 1 else 2),
        lambda x, keys: F.scaled_dot_product_attention(x, keys, keys, is_causal=int(len(x)) > 1),
        lambda x, keys: keys[0 if len(x) == 1 else 1] + x,
        lambda x, keys: x.squeeze().softmax(0),
        lambda x, keys: (x if len(x) == 1 else x * 2, keys),
    ],
)
def test_a_size_of_one_has_a_graph_of_its_own(function, size):
    sizes = [{"n": n, "m": m} for n, m in [(size, 5), (1, 3), (2, 2), (7, 9)]]
    loaded = sorus.onnx.load(check(function, ("n", 8), ("m", 8), sizes=sizes).SerializeToString())
    for n in (1, 3):
        assert_same(lambda *args: [y.numpy() for y in loaded(*args)], function, [sorus.randn(n, 8), sorus.randn(4, 8)])
    proto = check(function, ("n", 8), (5, 8), sizes=[{"n": 4}, {"n": 2}], axes=[{0: Dim("n", min=2)}, None])
    assert "If" not in ops_of(proto)


class Uneven(nn.Module):
    def __init__(self):
        super().__init__()
        self.always, self.alone = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        x = self.always(x) / max(x.shape[1] - 1, 1)
        return self.alone(x) if x.shape[0] == 1 else x


def test_the_graphs_for_sizes_of_one_share_their_weights():
    model = Uneven()
    proto = check(model, ("b", "n", 3), sizes=[{"b": b, "n": n} for b in (3, 1) for n in (4, 1)])
    assert sorted(tensor.name for tensor in proto.graph.initializer) == sorted(model.state_dict())
    loaded, x = sorus.onnx.load(proto.SerializeToString()), sorus.randn(1, 4, 3)
    sorus.compile(lambda x: loaded(x)[0].sum().backward(), fullgraph=True)(x)
    model(x).sum().backward()
    for name, parameter in model.named_parameters():
        assert sorus.allclose(loaded.get_parameter(name).grad, parameter.grad, atol=1e-6)


@pytest.mark.parametrize("at_one", [sorus.lgamma, sorus.Tensor.long, lambda x: (x, x)])
def test_the_file_fails_at_a_size_of_one_that_cannot_be_exported(at_one):
    def function(x):
        return at_one(x) if len(x) == 1 else x * 2

    with pytest.warns(UserWarning, match="fails at that size"):
        proto = check(function, ("n", 3), sizes=[{"n": 4}, {"n": 2}])
    for run in (runner(proto), sorus.onnx.load(proto.SerializeToString())):
        with pytest.raises(Exception, match="n_must_be_at_least_2"):
            run(sorus.ones(1, 3))


def test_short_cuts_of_ops_at_a_size_of_one_need_no_graph():
    assert "If" not in ops_of(check(lambda x: x.flip(0) * 2, ("b", 3), sizes=[{"b": 1}, {"b": 2}, {"b": 37}]))
