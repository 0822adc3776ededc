"""What the planner does with a budget, and what a budgeted function accepts."""

import pickle
import re
import threading
import warnings

import numpy as np
import pytest
from budgeting import BUDGET, MiB, Problem, allocated, deep_network, swap_files
from compiling import assert_close, no_warnings, training_step

import sorus
from sorus import nn, optim
from sorus.nn import functional as F


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("512MiB", 512 * 2**20),
        ("1.5 GB", 1_500_000_000),
        ("2g", 2 * 2**30),
        (" 3 kb ", 3000),
        ("1Ki", 1024),
        (".5M", 2**19),
        ("0.1 TiB", 109951162777),
        ("4096", 4096),
        ("7B", 7),
    ],
)
def test_sizes(text, count):
    assert sorus.memory.parse_size(text) == count


@pytest.mark.parametrize("budget", [np.int64(2000), 2e3, "2kB"])
def test_a_copy_has_the_budget(budget):
    copied = pickle.loads(pickle.dumps(sorus.compile(nn.Linear(64, 64), memory_budget=budget)))
    with pytest.raises(sorus.OutOfMemoryError):
        copied(sorus.ones(64))


@pytest.mark.parametrize(
    "size",
    ["", "GiB", "1.5", "1..5G", ".G", "-1G", "1e9", "1,5G", "1 G B", "2 bananas", "50%", "٣G", "1G\0", "0", "0.1B"]
    + ["9" * 30, "2000T", 0, -5, 1.5, float("nan"), float("inf")],
)
def test_a_bad_size_is_a_value_error(size):
    with pytest.raises(ValueError, match="memory_budget"):
        sorus.compile(abs, memory_budget=size)


@pytest.mark.parametrize("options", [{"memory_budget": True}, {"memory_budget": [1]}, {"swap_dir": 3}])
def test_a_wrong_type_is_a_type_error(options):
    with pytest.raises(TypeError, match=next(iter(options))):
        sorus.compile(**options)


def test_a_step_that_fits_is_left_alone(tmp_path):
    free = Problem(fullgraph=True)
    plain = free.step.plan(*free.batch)
    held = Problem(memory_budget=plain.peak_bytes, swap_dir=tmp_path)
    report = held.step.plan(*held.batch)
    assert (report.graph, report.swapped_bytes, report.recomputed_flops) == (plain.graph, 0, 0)
    assert report.min_budget_bytes == plain.min_budget_bytes < plain.peak_bytes / 3
    assert_close((held.train(), held.state()), (free.train(), free.state()), tol=0)
    assert swap_files(tmp_path) == []


def test_the_smallest_budget_works_and_one_byte_less_changes_nothing():
    refused = Problem(memory_budget="1KiB")
    before, generator = refused.state(), sorus.get_rng_state()
    with pytest.raises(sorus.OutOfMemoryError, match="smallest memory_budget") as caught:
        refused.step(*refused.batch)
    assert not refused.optimizer.state and all(p.grad is None for p in refused.model.parameters())
    assert_close((refused.state(), sorus.get_rng_state()), (before, generator), tol=0)

    least = int(re.search(r"(\d+) bytes", str(caught.value))[1])
    with pytest.raises(sorus.OutOfMemoryError, match=f"{least} bytes"):
        Problem(memory_budget=least - 1).train()
    lean, eager = Problem(memory_budget=least), Problem()
    assert_close((lean.train(), lean.state()), (eager.train(), eager.state()))


@pytest.mark.parametrize("shape", ["flat", "shifted", "classes second", "two ops", "accuracy"])
def test_the_logits_never_exist_whole(shape):
    def program(**options):
        sorus.manual_seed(0)
        head, x, y = nn.Linear(16, 4000), sorus.randn(8, 65, 16), sorus.randint(4000, (8, 65))

        def step():
            logits = head(x)
            if shape == "shifted":
                loss = F.cross_entropy(logits[:, :-1].reshape(-1, 4000), y[:, 1:].flatten())
            elif shape == "accuracy":
                loss = F.cross_entropy(logits.flatten(0, 1), y.flatten()) + logits.argmax(-1).sum() % 7
            elif shape == "two ops":
                loss = F.nll_loss(logits.flatten(0, 1).log_softmax(-1), y.flatten())
            else:
                loss = F.cross_entropy(*((logits.flatten(0, 1), y.flatten()) if shape == "flat" else (logits.mT, y)))
            return loss.detach(), sorus.autograd.grad(loss, list(head.parameters()))

        return sorus.compile(step, **options) if options else step

    step = program(memory_budget=8 * 65 * 4000 * 4 // 2)
    assert step.plan().swapped_bytes == 0
    assert_close(step(), program()())


def test_cheap_activations_are_computed_again_with_the_same_masks_and_one_update_of_the_statistics():
    def program(share):
        sorus.manual_seed(0)
        layers = [m for _ in range(8) for m in (nn.Linear(16, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.Tanh())]
        model, batch = nn.Sequential(*layers), (sorus.randn(4096, 16), sorus.randint(16, (4096,)))
        step = training_step(model, optim.SGD(model.parameters(), lr=0.1))
        if share:
            step = sorus.compile(step, memory_budget=int(share * sorus.compile(step).plan(*batch).peak_bytes))
            assert step.plan(*batch).recomputed_flops > 0 == step.plan(*batch).swapped_bytes
        return [step(*batch) for _ in range(3)], model.state_dict()

    assert_close(program(0.6), program(None))


def test_the_plan_says_when_clipping_holds_back_the_updates():
    problem = Problem()

    def clipped(x, y):
        F.cross_entropy(problem.model(x), y).backward()
        nn.utils.clip_grad_norm_(problem.model.parameters(), 1.0)
        problem.optimizer.step()
        problem.optimizer.zero_grad()

    report = sorus.compile(clipped, memory_budget=BUDGET).plan(*problem.batch)
    assert report.peak_bytes <= BUDGET and "clipping" in report.notes[0] and "clipping" in str(report)
    assert sorus.compile(problem.function, memory_budget=BUDGET).plan(*problem.batch).notes == []


def test_frozen_weights_are_read_but_never_written():
    problem = Problem(memory_budget=MiB)
    problem.model[:-1].requires_grad_(False)
    report = problem.step.plan(*problem.batch)
    assert report.swapped_bytes > 0 and "swap_out" not in report.graph


def test_a_large_gradient_is_accumulated_in_parts():
    table, tokens = nn.Embedding(4096, 256), sorus.arange(8)
    table.weight.grad = sorus.ones(4096, 256)
    optimizer = optim.AdamW(table.parameters())

    def step():
        F.cross_entropy(table(tokens) @ table.weight.T, tokens).backward()
        nn.utils.clip_grad_norm_(table.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()

    assert 4 * MiB < sorus.compile(step).plan().min_budget_bytes < 5 * MiB


def test_two_plans_share_the_budget():
    def program(**options):
        problem, most = Problem(), 0

        def step(updates):
            F.cross_entropy(problem.model(problem.batch[0]), problem.batch[1]).backward()
            if updates:
                problem.optimizer.step()
                problem.optimizer.zero_grad()

        step = sorus.compile(step, **options) if options else step
        for call in range(6):
            step(call % 3 == 2)
            most = max(most, allocated())
        return most, problem.state()

    expected, others = program()[1], allocated()
    most, state = program(memory_budget=3 * MiB)
    assert most - others <= 3 * MiB + 64 * 1024  # the state of the biases is too small to swap
    assert_close(state, expected)


def test_training_makes_way_for_an_evaluation_of_the_same_model():
    others, problem = allocated(), Problem(memory_budget=4 * MiB)
    evaluate, x = sorus.compile(sorus.no_grad()(problem.model), memory_budget=4 * MiB), sorus.randn(1024, 256)
    problem.train()
    for _ in range(2):
        sorus.memory.reset_peak_stats()
        evaluate(x), problem.train(1)
        assert sorus.memory.stats()["peak_allocated_bytes"] - others <= 4 * MiB + x.numel() * 4 + 128 * 1024


def test_no_plan_keeps_replaced_state():
    problem = Problem(memory_budget=BUDGET)
    for _ in range(7):
        problem.train(1)
        problem.optimizer.load_state_dict(problem.optimizer.state_dict())
    assert problem.step.stats().plans == 1


def test_few_plans_are_kept_for_the_same_arguments():
    settings = {"power": 1}
    function = sorus.compile(lambda x: x ** settings["power"], memory_budget=BUDGET)
    for settings["power"] in range(7):
        assert function(sorus.tensor(2.0)).item() == 2 ** settings["power"]
    assert function.stats().plans == 4


@pytest.mark.parametrize("op", [sorus.nonzero, sorus.bincount, sorus.repeat_interleave, F.one_hot])
def test_an_op_whose_size_depends_on_values_is_named(op):
    with pytest.raises(RuntimeError, match=f"reads a tensor's values in {op.__name__}"):
        sorus.compile(lambda x: op(x), memory_budget=BUDGET)(sorus.arange(3))


def test_backward_from_outside_is_held_to_the_budget_too():
    def program(wrap):
        sorus.manual_seed(0)
        model = deep_network()
        wrap(model)(sorus.randn(512, 256)).square().sum().backward()
        return [p.grad for p in model.parameters()]

    expected, others = program(lambda model: model), allocated()
    sorus.memory.reset_peak_stats()
    assert_close(program(lambda model: sorus.compile(model, memory_budget=3 * MiB)), expected, 1e-4)
    # The model is whole before the first call, and the saved tensors alone would take 6 MiB.
    assert sorus.memory.stats()["peak_allocated_bytes"] - others <= 3.5 * MiB


def test_an_optimizer_that_makes_its_own_state_stays_within_the_budget():
    class Momentum(optim.Optimizer):
        def __init__(self, params, lr, eps):
            super().__init__(params, {"lr": lr})

        @sorus.no_grad()
        def step(self):
            for p in self.param_groups[0]["params"]:
                if "velocity" not in self.state[p]:
                    self.state[p]["velocity"] = sorus.zeros_like(p)
                p.sub_(self.state[p]["velocity"].mul_(0.9).add_(p.grad), alpha=0.1)

    refused = Problem(Momentum, memory_budget=1000)
    with pytest.raises(sorus.OutOfMemoryError):
        refused.train()
    assert not refused.optimizer.state

    eager = Problem(Momentum)
    expected = eager.train(4), eager.state()
    del refused, eager
    others = allocated()
    problem = Problem(Momentum, memory_budget=BUDGET)
    sorus.memory.reset_peak_stats()
    with no_warnings():
        losses = problem.train(4)
    assert sorus.memory.stats()["peak_allocated_bytes"] - others <= BUDGET
    assert problem.step.stats().replays == 2
    assert_close((losses, problem.state()), expected)


def test_a_function_that_keeps_tensors_is_planned_for_each_call():
    problem, eager, kept = Problem(), Problem(), []
    step = sorus.compile(lambda: kept.append(problem.function(*problem.batch)), memory_budget=BUDGET)
    sorus.manual_seed(1)
    with pytest.warns(UserWarning, match="planned anew for each call"):
        for _ in range(4):
            step()
    assert_close(kept, eager.train(4))


def test_a_learning_rate_that_the_function_changes_afterwards():
    def program(wrap):
        problem = Problem()

        @wrap
        def step():
            problem.function(*problem.batch)
            problem.optimizer.param_groups[0]["lr"] /= 10

        return step(), step(), problem.state()

    assert_close(program(sorus.compile(memory_budget=BUDGET)), program(lambda function: function))


def test_a_scheduler_inside_the_function():
    def program(wrap):
        problem = Problem()
        scheduler = optim.lr_scheduler.ExponentialLR(problem.optimizer, 0.5)
        step = wrap(lambda: (problem.function(*problem.batch), scheduler.step()))
        return [step() for _ in range(4)], problem.state()

    with no_warnings():
        assert_close(program(sorus.compile(memory_budget=MiB)), program(lambda function: function))


def test_what_needs_eager_mode_is_an_error_that_changes_nothing():
    problem = Problem()
    before = problem.state()
    with pytest.raises(
        RuntimeError, match="memory budget, because it reads a tensor's values in item at .*test_budget"
    ):
        sorus.compile(lambda: problem.function(*problem.batch).item(), memory_budget=BUDGET)()

    def reshapes():
        problem.function(*problem.batch)
        problem.model[0].bias.data = problem.model[0].bias.data[None]

    with pytest.raises(RuntimeError, match="memory budget, because it gives an existing tensor another shape"):
        sorus.compile(reshapes, memory_budget=BUDGET)()
    assert_close(problem.state(), before, tol=0)


def test_hooks_with_side_effects_run_once_in_each_call():
    def program(**options):
        problem, seen = Problem(**options), []
        problem.model[3].register_forward_hook(lambda module, inputs, output: seen.append(output.detach().sum()))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return problem.train(3), seen, problem.state()

    assert_close(program(memory_budget=BUDGET), program(), 1e-4)


def test_old_gradients_make_way_even_with_a_scheduler():
    others, problem = allocated(), Problem()
    scheduler = optim.lr_scheduler.ExponentialLR(problem.optimizer, 0.5)

    @sorus.compile(memory_budget=7 * MiB)
    def step(x, y):
        problem.optimizer.zero_grad()
        F.cross_entropy(problem.model(x), y).backward()
        problem.optimizer.step()
        scheduler.step()

    step(*problem.batch)
    sorus.memory.reset_peak_stats()
    step(*problem.batch)
    assert sorus.memory.stats()["peak_allocated_bytes"] - others <= 7 * MiB


def test_float16_is_not_summed_in_parts():
    x = sorus.cat([sorus.full((2048, 16), 100.0), sorus.full((2048, 16), -100.0)]).half()

    def product(x):
        wide = x.repeat(1, 16) * 1
        return wide.T @ (x * 0 + 1)

    least = sorus.compile(product).plan(x).min_budget_bytes
    assert sorus.compile(product, memory_budget=least)(x).abs().max().item() == 0


def test_a_check_between_writes_is_named():
    problem, total = Problem(), sorus.zeros(())

    def step(x, y):
        problem.function(x, y)
        total.add_(F.cross_entropy(problem.model(x), y).detach())

    with pytest.raises(sorus.OutOfMemoryError, match="cannot be swapped, because .* at .*test_budget.py"):
        sorus.compile(step, memory_budget=MiB)(*problem.batch)
    assert "cannot be swapped" in sorus.compile(step).plan(*problem.batch).notes[0]


def test_an_inner_budget_is_never_lost_in_silence():
    inner, x = sorus.compile(deep_network(), memory_budget=1000), sorus.randn(2, 256)
    with pytest.warns(UserWarning, match="does not hold inside"):
        sorus.compile(lambda x: inner(x))(x)
    with pytest.raises(sorus.OutOfMemoryError):
        sorus.compile(inner)(x)


def test_a_bad_index_leaves_swapped_state_as_it_was():
    problem = Problem(memory_budget=BUDGET)
    problem.train()
    before = problem.state()
    with pytest.raises(IndexError, match="out of bounds"):
        problem.step(problem.batch[0], problem.batch[1] + 10)
    assert_close(problem.state(), before, tol=0)


def test_branches_and_arrays_within_a_budget():
    def program(wrap):
        sorus.manual_seed(0)
        model, array = deep_network().eval(), np.ones((64, 256), np.float32)

        @wrap
        @sorus.no_grad()
        def run(flag):
            hidden = model[:9](sorus.from_numpy(array))
            return model[12:](sorus.cond(flag, model[9], sorus.sin, (hidden,)))

        return [run(sorus.tensor(flag)) for flag in (True, False)]

    assert_close(program(sorus.compile(memory_budget=MiB)), program(lambda function: function))


def test_threads_take_turns():
    model, x = deep_network().eval().requires_grad_(False), sorus.randn(8, 256)
    expected, results = model(x), []
    functions = [sorus.compile(model, memory_budget=budget) for budget in (MiB // 2, MiB, 8 * MiB)]
    threads = [threading.Thread(target=lambda f=f: results.extend(f(x) for _ in range(20))) for f in functions * 2]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_close(results, [expected] * 120)
