"""Subgraphs and local functions of ONNX models."""

import numpy as np
import pytest
from onnx_models import assert_same, check, load, parse, randn, reference, to_sorus

import sorus

IF = """g (bool c, float[n] x) => (float[m] y) {
    y = If(c) <
        then_branch = t () => (float[m] a) <float[2] w = {2, 3}> { a = Mul(doubled, w) },
        else_branch = e () => (float[m] b) { b = %s }
    >
    doubled = Add(x, x)
}"""


def sorted_if(other):
    model = parse(IF % other)
    model.graph.node.insert(0, model.graph.node.pop())
    return model


def test_a_branch_on_data_stays_in_the_plan():
    model, x = sorted_if("Neg(x)"), randn(2)
    assert "cond" in check(model, True, x)
    compiled = sorus.compile(load(parse(IF % "Neg(x)")), fullgraph=True)
    for condition in (True, False):
        assert_same(compiled(to_sorus(condition), to_sorus(x)), reference(model, condition, x))
    assert compiled.stats().traces == 1


def test_branches_of_different_shapes_end_the_trace():
    model, x = sorted_if("Concat<axis = 0>(x, x)"), randn(2)
    check(model, False, x, compiles=False)
    with pytest.warns(UserWarning):
        assert_same(sorus.compile(load(model))(to_sorus(False), to_sorus(x)), reference(model, False, x))


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: sorus.compile(f, fullgraph=True)], ids=["eager", "compiled"])
def test_a_weight_in_a_branch_is_trained(wrap):
    model = load(sorted_if("Neg(x)"))
    sorus.manual_seed(0)
    wrap(lambda c, x: model(c, x)[0].sum().backward())(sorus.tensor(True), sorus.tensor([1.0, 2.0]))
    assert model.w.grad.tolist() == [2, 4]
    drawn = sorus.rand(2)
    sorus.manual_seed(0)
    model(sorus.tensor(True), sorus.ones(2))
    assert sorus.equal(sorus.rand(2), drawn)


def test_a_constant_from_a_branch_belongs_to_the_caller():
    (y,) = load(sorted_if("Shape(x)"))(sorus.tensor(False), sorus.ones(2))
    assert y.add_(1).tolist() == [3]


@pytest.mark.parametrize("length", [1, 3])
def test_a_branch_on_a_shape_is_decided_while_tracing(length):
    model = parse("""g (float[n] x) => (float[m] y) <int64 one = {1}> {
        size = Size(x)
        c = Equal(size, one)
        y = If(c) <
            then_branch = t () => (float[m] a) { a = Concat<axis = 0>(x, x) },
            else_branch = e () => (float[m] b) { b = Neg(x) }
        >
    }""")
    assert "cond" not in check(model, randn(length))


@pytest.mark.parametrize("rows", [0, 1, 4])
def test_a_loop_over_a_shape_is_unrolled(rows):
    model = parse("""g (float[n, 2] x) => (float[2] total, float[n, 2] sums)
    <int64 zero = {0}, float[2] start = {0, 1}> {
        shape = Shape(x)
        n = Gather(shape, zero)
        total, sums = Loop(n, , start) <body = b (int64 i, bool c, float[2] s) => (bool d, float[2] t, float[2] out) {
            row = Gather(x, i)
            t = Add(s, row)
            out = Identity(t)
            d = Identity(c)
        }>
    }""")
    check(model, randn(rows, 2))


WHILE = """g (int64 most, float x) => (float y, int64 last) <bool yes = {1}, float limit = {100}, int64 none = {-1}> {
    y, last = Loop(most, yes, x, none) <body = b (int64 i, bool c, float v, int64 j) => (bool d, float w, int64 k) {
        w = Add(v, v)
        d = Less(w, limit)
        k = Identity(i)
    }>
}"""


@pytest.mark.parametrize("most", [0, 3, 2**63 - 1])
def test_a_loop_on_data_stays_in_the_plan(most):
    assert "while_loop" in check(parse(WHILE), most, np.float32(1.5))


def test_a_loop_may_grow_its_values_and_carry_sequences():
    model = parse("""g (int64 n, float[1] x) => (float[m] y, seq(float[k]) all) {
        empty = SequenceEmpty()
        y, all = Loop(n, , x, empty) <body = b (int64 i, bool c, float[k] v, seq(float[k]) s)
                                           => (bool d, float[l] w, seq(float[k]) t) {
            w = Concat<axis = 0>(v, v)
            t = SequenceInsert(s, v)
            d = Identity(c)
        }>
    }""")
    check(model, 3, randn(1), compiles=False)
    with pytest.warns(UserWarning):
        assert_same(sorus.compile(load(model))(to_sorus(3), to_sorus(randn(1))), reference(model, 3, randn(1)))


def test_scan_follows_its_axes_and_directions():
    model = parse("""g (float[2] s0, float[2, n] a, float[n, 2] b) => (float[2] s, float[2, n] ys, float[n, 2] zs) {
        s, ys, zs = Scan(s0, a, b) <
            num_scan_inputs = 2, scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
            scan_output_axes = [1, 0], scan_output_directions = [0, 1],
            body = step (float[2] s_in, float[2] p, float[2] q) => (float[2] s_out, float[2] y, float[2] z) {
                m = Mul(s_in, p)
                s_out = Add(m, q)
                y = Identity(s_out)
                z = Neg(m)
            }
        >
    }""")
    check(model, randn(2), randn(2, 3), randn(3, 2))


def test_sequence_map():
    model = parse("""g (seq(float[n]) xs, float b) => (seq(float[n]) ys) {
        ys = SequenceMap(xs, b) <body = f (float[n] x, float c) => (float[n] y) { y = Add(x, c) }>
    }""")
    check(model, [randn(2), randn(3)], np.float32(2))


FUNCTIONS = """
<domain: "local", opset_import: ["" : 18, "local" : 1]>
Outer <slope, shift: float = 2.0> (x, c) => (y) {
    k = Constant<value_float: float = @shift>()
    a = local.Inner<alpha: float = @slope>(x)
    y = If(c) <
        then_branch = t () => (float[n] p) { q = LeakyRelu<alpha: float = @slope>(a)\n p = Add(q, k) },
        else_branch = e () => (float[n] r) { r = Sub(a, k) }
    >
}
<domain: "local", opset_import: ["" : 18]>
Inner <alpha> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }
"""


def test_functions_take_attributes_by_reference():
    main = """g (float[n] x, bool c) => (float[n] y) {
        a = local.Outer<slope = 0.5>(x, c)
        y = local.Outer<shift = -3.0>(a, c)
    }"""
    x = np.float32([-40, -1, 2])

    def leaky(x, slope):
        return np.where(x > 0, x, x * np.float32(slope))

    expected = leaky(leaky(leaky(leaky(x, 0.5), 0.5) + 2, 0.01), 0.01) - 3
    module = load(parse(main + FUNCTIONS))
    for run in (module, sorus.compile(module, fullgraph=True)):
        assert_same(run(to_sorus(x), to_sorus(True)), [expected])


def test_a_function_may_return_its_input_and_be_given_fewer():
    model = parse("""g (float[2] x) => (float[2] a, float[2] b, float[2] c) { a, b, c = local.F(x) }
        <domain: "local", opset_import: ["" : 18]>
        F (x, least) => (x, y, y) { y = Clip(x, least) }""")
    assert [y.tolist() for y in load(model)(sorus.tensor([-1.0, 1.0]))] == [[-1, 1]] * 3
