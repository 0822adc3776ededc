"""`cond` and `while_loop`. Python's own `if` and `while` are the oracle."""

import pytest
from compiling import assert_close, batches, same_as_eager, same_without_plan
from processes import run_script

import sorus
from sorus import nn
from sorus.utils.checkpoint import checkpoint


def python_cond(pred, true_fn, false_fn, operands=()):
    return (true_fn if pred else false_fn)(*operands)


@pytest.mark.parametrize("where", ["inside", "outside", "checkpoint"])
def test_cond_and_its_gradient(where):
    def program(wrap, cond):
        sorus.manual_seed(0)
        first, second = nn.Linear(6, 6), nn.Linear(6, 6)
        data = [x + (-1) ** index for index, (x, _) in enumerate(batches(6))]

        def forward(x):
            hidden = first(x)
            twice = hidden * 2

            def nested(y):
                return cond(y.mean() > 0, lambda: y.sin(), lambda: second(y).sigmoid()), y.argmax()

            return cond(x.sum() > 0, lambda y: (second(y).tanh() * twice, y.argmin()), nested, (hidden,))

        @wrap
        def step(x):
            y, index = checkpoint(forward, x) if where == "checkpoint" else forward(x)
            if where != "outside":
                y.square().sum().backward()
            return y, index

        results = [step(x) for x in data]
        if where == "outside":
            sum(y.square().sum() for y, _ in results).backward()
        return results, first.weight.grad, second.bias.grad

    same_as_eager(lambda wrap: program(wrap, sorus.cond), traces=1 if where == "outside" else 2)
    assert_close(program(sorus.compile, sorus.cond), program(lambda step: step, python_cond))


def test_only_the_branch_taken_runs():
    table = sorus.arange(3.0)
    lookup = sorus.compile(lambda i: sorus.cond(i < 3, lambda: table.index_select(0, i), lambda: -table[:1] - 1))
    assert [lookup(sorus.tensor([i])).item() for i in (7, 2, 100)] == [-1, 2, -1]
    with pytest.raises(IndexError):
        lookup(sorus.tensor([-9]))


def test_branches_share_memory():
    def branch(x):
        return (x @ x).cumsum(0).sum()

    x = sorus.ones(128, 128)
    both = sorus.compile(lambda x: sorus.cond(x[0, 0] > 0, branch, branch, (x,))).plan(x)
    assert both.arena_bytes <= sorus.compile(branch).plan(x).arena_bytes + 256


def test_while_loop():
    weight = sorus.full((2,), 2.0)

    @sorus.compile(fullgraph=True)
    def function(x, limit):
        def body(count, state):
            a, b = state["pair"]
            return count + 1, {"pair": (b, sorus.cond(count % 2 == 0, lambda: a * weight, lambda: a + b))}

        return sorus.while_loop(lambda count, _: count < limit, body, (0, {"pair": (x, x + 1)}))

    for limit in (0, 1, 2, 7):
        a = sorus.randn(2)
        result, b = function(a, sorus.tensor(limit)), a + 1
        for count in range(limit):
            a, b = b, a * weight if count % 2 == 0 else a + b
        assert_close(result, (sorus.tensor(limit), {"pair": (a, b)}))
    assert function.stats().traces == 1


def test_a_loop_reads_and_writes_rows_at_its_counter():
    def program(wrap):
        @wrap
        def running_sums(x):
            def body(i, total, sums):
                sums = sums.clone()
                sums[i] = total = total + x[i] * x[-1, i]
                return i + 1, total, sums

            return sorus.while_loop(lambda i, *_: i < len(x), body, (0, sorus.zeros(6), sorus.zeros_like(x)))[2]

        return [(running_sums(x) - (x * x[-1, :5, None]).cumsum(0)).abs().max().item() < 1e-5 for x, _ in batches()]

    same_as_eager(program)
    assert all(program(sorus.compile))


def test_random_numbers_in_branches_and_loops_are_those_of_eager_mode():
    def program(wrap):
        @wrap
        def function(x):
            x = sorus.cond(x.sum() > 0, lambda: nn.functional.dropout(x) + sorus.rand(6), lambda: x * 2)
            count, total = sorus.while_loop(
                lambda n, t: t < 3, lambda n, t: (n + 1, t + sorus.rand(())), (0, sorus.zeros(()))
            )
            return x, count, total, sorus.rand(2)

        results = [function(x) for x, _ in batches(6)]
        assert len({total.item() for _, _, total, _ in results}) == 6
        return results

    same_as_eager(program)


def test_a_loop_that_needs_a_gradient_runs_eagerly():
    def program(wrap):
        weight = sorus.tensor(1.5, requires_grad=True)
        function = wrap(lambda x: sorus.while_loop(lambda x: x < 10, lambda x: (x * weight,), (x,))[0])
        return [sorus.autograd.grad(function(sorus.tensor(start)), weight) for start in (1.0, 4.0)]

    same_without_plan(program, "differentiates a while_loop")


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda x: sorus.cond(x > 0, sorus.sin, sorus.cos, (x,)), "one element"),
        (
            lambda x: sorus.cond(x[0] > 0, sorus.sin, sorus.sum, (x,)),
            r"float32\[2\] in true_fn's result, but float32\[\]",
        ),
        (lambda x: sorus.cond(x[0] > 0, lambda: (x, 1), lambda: (x, 2)), "must return the same"),
        (lambda x: sorus.cond(x[0] > 0, sorus.Tensor.neg_, sorus.sin, (x,)), "writes in place"),
        (lambda x: sorus.cond(x[0] > 0, lambda: x[x.argmax()].neg_(), lambda: x[0]), "read-only"),
        (lambda x: sorus.cond(x[0] > 0, lambda: x * x[0].item(), lambda: x), "reads a tensor's values"),
        (lambda x: sorus.while_loop(lambda x: x[0] < 0, lambda x: x[:1], (x,)), r"float32\[2\] in the carried"),
    ],
)
def test_bad_input(function, message):
    x = sorus.ones(2)
    with pytest.raises(RuntimeError, match=message):
        sorus.compile(function)(x)
    assert x.tolist() == [1, 1]


def test_an_endless_loop_can_be_interrupted():
    script = """
        import signal, sorus
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        spin = sorus.compile(lambda x: sorus.while_loop(lambda x: x > 0, lambda x: (x * 1,), (x,)))
        spin(sorus.tensor(0.0))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            spin(sorus.tensor(1.0))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert run_script(script) == "interrupted"
