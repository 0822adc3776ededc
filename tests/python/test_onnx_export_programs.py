"""The random programs, with their views and writes in place, as exported files."""

import random
import re

import pytest
from exporting import assert_same, export, runner
from program_generator import generate
from program_text import new_scope

import sorus

# Random numbers are the runtime's own, and ONNX has no gradients and no views as another dtype.
LEFT_OUT = re.compile(r"rand|dropout|bernoulli|backward|optimizer|grad|view\(sorus\.")
# ONNX Runtime lacks these.
NOT_FOR_FLOAT64 = re.compile(r"conv|gelu|erf")


def check_program(seed):
    """Returns whether it was one to check. The captured tensors become arguments, and all arguments results."""
    program = generate(seed)
    if LEFT_OUT.search(program.source().replace("no_grad", "")) or not program.results:
        return False
    if "float64" in str(program) and NOT_FOR_FLOAT64.search(program.source()):
        return False
    scope, rng = new_scope(), random.Random(seed)
    exec(program.source(), scope)

    def function(*given):
        tensors = {name: tensor.clone() for name, tensor in zip(program.tensors, given)}
        scope.update(tensors)
        results = [*scope["f"](*(tensors[name] for name in program.arguments)), *tensors.values()]
        return [x.float() if x.dtype == sorus.bfloat16 else x for x in results]

    def widened(*given):
        return function(*(x.to(getattr(sorus, spec.dtype)) for x, spec in zip(given, program.tensors.values())))

    args = tuple(spec.values(rng) for spec in program.tensors.values())
    args = tuple(x.float() if x.dtype == sorus.bfloat16 else x for x in args)
    try:
        with sorus.no_grad():
            widened(*args)
    except (RuntimeError, IndexError, ValueError, TypeError):
        return False
    try:
        assert_same(runner(export(widened, args)), widened, args, 10 * program.tolerance)
    except Exception as error:
        raise AssertionError(str(program)) from error
    return True


@pytest.mark.filterwarnings("ignore:var. 0 elements")
def test_exported_equals_eager():
    assert sum(map(check_program, range(400))) > 100
