"""Swapped tensors as ordinary tensors, and the swap file."""

import copy
import errno
import gc
import os
import resource
import stat
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from budgeting import BUDGET, MiB, Problem, allocated, deep_network, swap_files
from compiling import assert_close
from processes import run_script

import sorus

HERE = str(Path(__file__).parent)


def test_swapped_tensors_can_be_read_and_written_between_steps(tmp_path):
    def program(**options):
        problem = Problem(**options)
        array = problem.model[3].weight.detach().numpy()
        seen = problem.train()
        seen += [problem.model.eval()(problem.batch[0]).detach(), sorus.tensor(array.copy())]
        seen += copy.deepcopy(problem.model.train()).state_dict().values()
        with sorus.no_grad():
            problem.model[0].weight[100:102] *= 2
        array[7] = 0.25
        for state in problem.optimizer.state.values():
            state["exp_avg"].mul_(0.5)
        sorus.save({"model": problem.model.state_dict()}, tmp_path / "saved")
        return seen, sorus.load(tmp_path / "saved", mmap=False), problem.train(), problem.state()

    assert_close(program(memory_budget=MiB, swap_dir=tmp_path), program())


def test_other_functions_can_use_swapped_tensors():
    eager, problem = Problem(), Problem(memory_budget=BUDGET)
    losses = problem.train()
    for options in ({}, {"memory_budget": "1GiB"}, {"memory_budget": MiB}):
        problem.step = sorus.compile(problem.function, **options)
        losses += problem.train()
    assert_close((losses, problem.state()), ([loss for _ in range(4) for loss in eager.train()], eager.state()), 1e-4)


def written_bytes():
    return int(Path("/proc/self/io").read_text().split("wchar:")[1].split()[0])


def test_weights_that_come_and_go_are_written_once():
    model, x = deep_network().eval().requires_grad_(False), sorus.randn(2, 256)
    small, large = (sorus.compile(model, memory_budget=budget) for budget in (MiB // 2, 8 * MiB))
    small(x), large(x)
    before = written_bytes()
    small(x), large(x)
    assert written_bytes() - before < 200_000
    model[0].weight.mul_(2)
    expected = model(x)
    assert_close([small(x), large(x)], [expected] * 2)


def test_saving_while_another_thread_moves_the_weights(tmp_path):
    model, x = deep_network().eval().requires_grad_(False), sorus.randn(2, 256)
    views = {name: tensor.t() for name, tensor in model.state_dict().items()}
    expected, functions = copy.deepcopy(views), [sorus.compile(model, memory_budget=b) for b in (MiB // 2, 8 * MiB)]
    mover = threading.Thread(target=lambda: [function(x) for function in functions * 150])
    mover.start()
    while mover.is_alive():
        sorus.save(views, tmp_path / "saved")
        assert_close(sorus.load(tmp_path / "saved"), expected, tol=0)
    assert_close(views, expected, tol=0)


def test_resuming_keeps_the_state_out_of_memory(tmp_path):
    first = Problem(memory_budget=BUDGET)
    first.train()
    sorus.save([first.model.state_dict(), first.optimizer.state_dict()], tmp_path / "saved")
    second = Problem(memory_budget=BUDGET)
    before = allocated()
    with sorus.memory.load_to_swap(tmp_path):
        weights, moments = sorus.load(tmp_path / "saved")
        second.model.load_state_dict(weights)
        second.optimizer.load_state_dict(moments)
    assert allocated() < before
    assert_close((second.train(), second.state()), (first.train(), first.state()), tol=0)


@pytest.mark.parametrize("trains", [False, True])
def test_a_model_larger_than_the_budget_is_streamed_from_its_file(tmp_path, trains):
    """The weights take 160 MiB. Resident memory is measured, so that mapped pages count."""
    network = "nn.Sequential(*(m for _ in range(40) for m in (nn.Linear(1024, 1024), nn.LayerNorm(1024))))"
    script = f"""
        import sorus
        from sorus import nn, optim

        def peak():
            return int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) // 1024

        def step(x):
            with sorus.set_grad_enabled({trains}):
                loss = (model(x) - x).square().mean()
            if {trains}:
                loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            return loss.detach()

        path, start = "{tmp_path}/weights", peak()
        if BUDGET:
            with sorus.device("meta"):
                model = {network}
            model.load_state_dict(sorus.load(path), assign=True)
            step = sorus.compile(step, memory_budget=BUDGET, swap_dir="{tmp_path}")
        else:
            model = {network}
            sorus.save(model.state_dict(), path)
        optimizer = optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        x = sorus.linspace(-1, 1, 8192).view(8, 1024).mul(300).sin()
        losses = [step(x).item() for _ in range(3)]
        sorus.save(model.state_dict(), path + "2")
        print(peak() - start, *losses, sorus.load(path)["0.weight"].sum().item())
    """
    (free, *expected), (held, *found) = (
        map(float, run_script(script.replace("BUDGET", budget)).split()) for budget in ("None", "'32MiB'")
    )
    assert found == pytest.approx(expected, rel=1e-4)
    assert free > 160 and held < 32 + 24


def test_the_file_is_private_nameless_and_goes_with_its_tensors(tmp_path):
    problem = Problem(memory_budget=BUDGET, swap_dir=tmp_path)
    problem.train(1)
    (file,) = swap_files(tmp_path)
    size = file.stat().st_size
    assert stat.S_IMODE(file.stat().st_mode) == 0o600 and file.stat().st_nlink == 0 and not os.listdir(tmp_path)
    assert file.stat().st_blocks * 512 >= size
    problem.train(5)
    assert file.stat().st_size == size
    del problem
    gc.collect()
    assert swap_files(tmp_path) == []


def test_nothing_is_left_after_a_kill(tmp_path):
    source = f"from budgeting import *; p = Problem(memory_budget=BUDGET, swap_dir={str(tmp_path)!r}); p.train(); "
    source += f"assert swap_files({str(tmp_path)!r}); os.kill(os.getpid(), 9)"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([HERE, *sys.path])}
    assert subprocess.run([sys.executable, "-c", source], env=environment).returncode == -9
    assert os.listdir(tmp_path) == []


def test_parent_and_child_train_apart_after_a_fork():
    output = run_script(f"""
        import os, sys
        sys.path.insert(0, {HERE!r})
        from budgeting import BUDGET, Problem
        from compiling import assert_close

        eager, problem = Problem(), Problem(memory_budget=BUDGET)
        eager.train(), problem.train()
        read, write = os.pipe()
        child = os.fork()
        if child == 0:
            os.read(read, 1)
        seed = 5 if child else 6
        assert_close((problem.train(seed=seed), problem.state()), (eager.train(seed=seed), eager.state()))
        if child:
            os.write(write, b"x")
            assert os.waitpid(child, 0)[1] == 0
            assert_close((problem.train(), problem.state()), (eager.train(), eager.state()), 1e-4)
        print("done", flush=True)
        os._exit(0)
    """)
    assert output.split() == ["done", "done"]


@pytest.mark.parametrize("name", ["missing", "file"])
def test_a_bad_folder_is_named(tmp_path, name):
    (tmp_path / "file").touch()
    problem = Problem(memory_budget=BUDGET, swap_dir=tmp_path / name)
    before = problem.state()
    with pytest.raises(OSError, match=f"swap file in '{tmp_path / name}'"):
        problem.train()
    assert_close(problem.state(), before, tol=0)


@pytest.mark.parametrize("room", [0, MiB, 3 * MiB])
def test_a_full_disk_changes_nothing(tmp_path, room):
    problem, eager = Problem(memory_budget=MiB, swap_dir=tmp_path), Problem()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(OSError, match=f"reserve .* swap file in '{tmp_path}'") as caught:
            problem.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert_close(problem.state(), eager.state(), tol=0)
    assert_close((problem.train(), problem.state()), (eager.train(), eager.state()))


def test_a_failed_write_after_the_first_update_marks_the_tensors_until_they_are_loaded(tmp_path):
    problem = Problem(memory_budget=3 * MiB, swap_dir=tmp_path)
    problem.batch = problem.batch[0][:2].clone(), problem.batch[1][:2].clone()
    assert "spill" not in problem.step.plan(*problem.batch).graph  # such a write would fail before any update
    problem.train()
    saved = copy.deepcopy((problem.model.state_dict(), problem.optimizer.state_dict()))
    expected = problem.train()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError, match=f"cannot write the swap file in '{tmp_path}'"):
            problem.train()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    for use in (
        problem.train,
        problem.model[0].weight.sum,
        lambda: sorus.save(problem.model.state_dict(), tmp_path / "x"),
    ):
        with pytest.raises(OSError, match="half updated"):
            use()
    problem.model.load_state_dict(saved[0])
    problem.optimizer.load_state_dict(saved[1])
    assert_close(problem.train(), expected, tol=0)


def test_a_truncated_file_is_an_error(tmp_path):
    problem = Problem(memory_budget=MiB, swap_dir=tmp_path)
    problem.train()
    os.truncate(*swap_files(tmp_path), 4096)
    for use in (problem.train, problem.state):
        with pytest.raises(OSError, match=f"swap file in '{tmp_path}': it has been truncated"):
            use()


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="needs a folder in memory")
def test_a_folder_in_memory_gets_a_warning():
    with pytest.warns(UserWarning, match="'/dev/shm' is backed by RAM"):
        Problem(memory_budget=BUDGET, swap_dir="/dev/shm").train()
