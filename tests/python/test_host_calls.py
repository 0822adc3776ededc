"""Hooks, custom functions and custom ops in compiled functions."""

import os
import subprocess

import numpy as np
import pytest
from compiling import assert_close, batches, network, same_as_eager, same_without_plan, snapshot, training_step
from programs import ROOT, find_program

import sorus
from sorus import nn, optim
from sorus.autograd import Function


class Ramp(Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.mask, ctx.slope = x > 0, slope
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.mask * ctx.slope + ctx.saved_tensors[0], None


class NumpySine(Function):
    @staticmethod
    def forward(ctx, x, _):
        ctx.slope = np.cos(x.detach().numpy())
        return sorus.from_numpy(np.sin(x.detach().numpy()))

    @staticmethod
    def backward(ctx, grad):
        return grad * sorus.from_numpy(ctx.slope), None


class NumpyGradient(Function):
    @staticmethod
    def forward(ctx, x, _):
        ctx.save_for_backward(y := x.exp())
        return y

    @staticmethod
    def backward(ctx, grad):
        return sorus.from_numpy(grad.numpy() * ctx.saved_tensors[0].detach().numpy()), None


class NumpyInPlace(Function):
    @staticmethod
    def forward(ctx, x, factor):
        x.detach().numpy()[...] *= factor
        ctx.mark_dirty(x)
        ctx.factor = factor
        return x

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.factor, None


@pytest.mark.parametrize("function", [Ramp, NumpySine, NumpyGradient, NumpyInPlace])
@pytest.mark.parametrize("inside", [True, False])
def test_custom_functions(function, inside):
    def program(wrap):
        weight = sorus.randn(6, requires_grad=True)

        @wrap
        def step(x):
            loss = (function.apply(x * weight, 0.5) + function.apply(x + weight, 2.0)).sum()
            if inside:
                loss.backward()
            return loss

        losses = [step(x) for x, _ in batches()]
        if not inside:
            sum(losses).backward()
        return losses, weight.grad

    same_as_eager(program, traces=1 + inside)


def test_pure_code_is_traced_through():
    model = nn.Linear(6, 6)
    model.register_forward_hook(lambda module, args, output: output * 2)
    model.register_full_backward_pre_hook(lambda module, grads: (grads[0] + 1,))
    model.weight.register_hook(lambda grad: grad.clamp(-1, 1))
    report = sorus.compile(lambda x: Ramp.apply(model(x), 1.0).sum().backward()).plan(sorus.ones(2, 6))
    assert "host_call<" not in report.graph and not report.obstacle


def test_hooks_with_effects_run_in_every_step_in_order():
    def program(wrap):
        model, log = network(), []
        model[0].register_forward_pre_hook(lambda module, args: log.append("before"))
        model[2].register_forward_hook(lambda module, args, output: log.append(output.detach()))
        model[4].register_full_backward_hook(lambda module, inputs, outputs: log.append(inputs[0].sum().item()))
        model[4].bias.register_hook(lambda grad: grad / max(grad.norm().item(), 0.3))
        model[0].weight.register_post_accumulate_grad_hook(lambda p: log.append((p.grad.norm(), p.sum().detach())))
        step = wrap(training_step(model, optim.SGD(model.parameters(), 0.1)))
        losses = [step(*batch) for batch in batches()]
        return losses, [sorus.tensor(x) if isinstance(x, float) else x for x in log], snapshot(model)

    same_as_eager(program)


def test_a_hook_prints_once_in_each_step(capsys):
    model = nn.Identity()
    model.register_forward_hook(lambda *_: print("called"))
    compiled = sorus.compile(model, fullgraph=True)
    for _ in range(3):
        compiled(sorus.ones(1))
    assert capsys.readouterr().out == "called\n" * 3 and compiled.stats().replays == 2


def test_adding_and_removing_a_hook_is_seen():
    def program(wrap):
        weight = sorus.ones(2, requires_grad=True)
        gradient = wrap(lambda: sorus.autograd.grad((weight * 3).sum(), weight))
        results = [gradient()]
        handle = weight.register_hook(lambda grad: grad * 2)
        results.append(gradient())
        handle.remove()
        return results, gradient()

    same_as_eager(program, traces=2)


def _uses_what_a_hook_stored(wrap):
    model, features = nn.Linear(6, 2), {}
    model.register_forward_hook(lambda module, args, output: features.update(mean=output.mean()))
    step = wrap(lambda x: (model(x).sum() + features["mean"]).backward())
    return [step(x) for x, _ in batches(6)], model.weight.grad


def _hook_closes_over_the_step(wrap):
    weight, log = sorus.ones(6, requires_grad=True), []

    def step(x):
        hidden = x * weight
        hidden.register_hook(lambda grad: log.append((grad * x).sum().item()))
        hidden.square().sum().backward()

    return list(map(wrap(step), [x for x, _ in batches(6)])), sorus.tensor(log)


def _hook_scales_by_a_value(wrap):
    model = nn.Linear(6, 2)
    model.register_forward_hook(lambda module, args, output: output * output.mean().item())
    step = wrap(lambda x: model(x).sum().backward())
    return [step(x) for x, _ in batches(6)], model.weight.grad


def _stored_activations_get_gradients(wrap):
    model, seen = nn.Sequential(nn.Linear(6, 2), nn.Tanh()), []
    model[0].register_forward_hook(lambda module, args, output: seen.append(output))
    forward = wrap(model)
    for x, _ in batches(6):
        (forward(x).sum() + seen.pop().square().sum()).backward()
    return model[0].weight.grad


@pytest.mark.parametrize(
    "program",
    [_uses_what_a_hook_stored, _hook_closes_over_the_step, _hook_scales_by_a_value, _stored_activations_get_gradients],
)
def test_hooks_that_reach_into_the_step_make_it_eager(program):
    same_without_plan(program, "runs eagerly")


@sorus.library.custom_op("test::scaled_sine", mutates_args=())
def scaled_sine(x, scale=1.0):
    return sorus.from_numpy(np.sin(x.detach().numpy()) * np.float32(scale))


def _save(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.scale = inputs[1]


scaled_sine.register_fake(lambda x, scale: sorus.empty_like(x))
scaled_sine.register_autograd(
    lambda ctx, grad: (grad * ctx.saved_tensors[0].cos() * ctx.scale, None), setup_context=_save
)


@sorus.library.custom_op("test::sort_", mutates_args=("x",))
def sort_(x) -> None:
    x.numpy().sort()


def test_python_ops():
    def program(wrap):
        @wrap
        def function(x):
            y = sorus.ops.test.scaled_sine(x.requires_grad_() * 2, scale=3.0)
            sort_(z := y.detach() + 1)
            return y.detach(), sorus.autograd.grad(y.sum(), x)[0], z

        results = [(x, *function(x)) for x, _ in batches()]
        for x, y, grad, z in results:
            x = x.detach() * 2
            assert_close((y, grad, z), (3 * x.sin(), 6 * x.cos(), y.sort().values + 1))
        return results

    same_as_eager(program)
    assert scaled_sine(sorus.empty(2, 3, device="meta")).shape == (2, 3)
    assert "custom_op<test::scaled_sine>" in sorus.compile(scaled_sine).plan(sorus.ones(2)).graph


def test_an_op_that_lacks_a_rule_or_breaks_it():
    op = sorus.library.custom_op("test::twice", lambda x: sorus.cat([x, x]), mutates_args=())
    with pytest.raises(RuntimeError, match="register_fake"):
        sorus.compile(op)(sorus.ones(2))
    with pytest.raises(RuntimeError, match="register_autograd"):
        op(sorus.ones(2, requires_grad=True)).sum().backward()
    sorus.library.register_fake("test::twice", sorus.empty_like)
    with pytest.raises(RuntimeError, match=r"test::twice: result 0 is float32\[4\], but the plan expects float32\[2\]"):
        sorus.compile(op)(sorus.ones(2))
    with pytest.raises(AttributeError, match="test::missing"):
        _ = sorus.ops.test.missing


def test_a_cpp_op_from_a_library(tmp_path):
    (tmp_path / "op.cpp").write_text("""
        #include <sorus/library.h>
        using namespace sorus;
        const auto op = library::custom_op("plugin::negate", {
            .shape = [](TensorList in) { return std::vector{in[0]}; },
            .kernel = [](TensorList in, TensorList out) {
              for (int64_t i = 0; i < in[0].numel(); ++i) out[0].mutable_data<float>()[i] = -in[0].data<float>()[i];
            },
            .backward = [](TensorList, TensorList, TensorList grads) {
              return library::find_op("plugin::negate")(grads);
            }});
    """)
    library = find_program("sorus_peer").resolve().parents[2]
    flags = ["-std=c++20", "-shared", "-fPIC", f"-I{ROOT / 'include'}", f"-L{library}", "-lsorus"]
    subprocess.run([os.environ.get("CXX", "c++"), "op.cpp", "-o", "op.so", *flags], cwd=tmp_path, check=True)
    sorus.ops.load_library(tmp_path / "op.so")
    function = sorus.compile(lambda x: sorus.ops.plugin.negate(x.t()) * 2, fullgraph=True)
    for x, _ in batches():
        y = function(x.requires_grad_())
        assert_close((y, sorus.autograd.grad(y.sum(), x)[0]), (x.t() * -2, sorus.full_like(x, -2)))
    assert function.stats().replays == 3
