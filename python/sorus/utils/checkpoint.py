"""Trading time for memory: activations are recomputed during backward."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from sorus import _C
from sorus._tree import tensors_in

__all__ = ["checkpoint", "checkpoint_sequential"]


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Calls `function` without keeping its activations, and calls it again when backward needs them.

    Both values of `use_reentrant` give PyTorch's non-reentrant behaviour.
    """
    if unsupported := kwargs.keys() & {"context_fn", "determinism_check", "debug", "early_stop"}:
        raise NotImplementedError(f"checkpoint: {', '.join(sorted(unsupported))} is not supported")
    call = functools.partial(function, *args, **kwargs)
    return _C.run_checkpointed(call, tensors_in((args, kwargs)), bool(preserve_rng_state))


def _run_all(functions: list[Callable[[Any], Any]], input: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Runs `functions` in order, in `segments` parts, of which all but the last are checkpointed."""
    steps = list(functions)
    if not 1 <= segments <= len(steps):
        raise ValueError(f"checkpoint_sequential: cannot cut {len(steps)} functions into {segments} segments")
    size = len(steps) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(_run_all, steps[start : start + size], input, preserve_rng_state=preserve_rng_state)
    return _run_all(steps[size * (segments - 1) :], input)
