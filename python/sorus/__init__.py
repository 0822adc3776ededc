"""Sorus: a small, fast deep-learning runtime with PyTorch's API."""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from sorus import _C, _types
from sorus._C import (
    Event,
    OutOfMemoryError,
    Stream,
    can_cast,
    cpu_instruction_set,
    current_stream,
    default_stream,
    get_default_device,
    get_default_dtype,
    get_num_threads,
    is_grad_enabled,
    is_inference_mode_enabled,
    promote_types,
    set_default_dtype,
    set_num_threads,
    set_stream,
    synchronize,
)
from sorus._contraction import einsum, tensordot
from sorus._creation import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
    as_tensor,
    from_dlpack,
    from_numpy,
    is_tensor,
    tensor,
)
from sorus._guarantees import set_float32_matmul_precision, use_deterministic_algorithms
from sorus._modes import (
    autocast,
    enable_grad,
    get_autocast_dtype,
    inference_mode,
    is_autocast_enabled,
    no_grad,
    set_grad_enabled,
)
from sorus._ops import *  # noqa: F403
from sorus._serialization import load, save
from sorus._shapes import broadcast_shapes
from sorus._tensor import Tensor
from sorus._types import (
    Size,
    bfloat16,
    channels_last,
    channels_last_3d,
    contiguous_format,
    device,
    dtype,
    finfo,
    float16,
    float32,
    float64,
    iinfo,
    int8,
    int16,
    int32,
    int64,
    layout,
    memory_format,
    preserve_format,
    set_default_device,
    strided,
    uint8,
)
from sorus.random import Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state

if _typing.TYPE_CHECKING:
    from sorus import amp, autograd, backends, cuda, func, linalg, memory, nn, optim, special, utils

__version__ = "0.1.0"

bool = _types.bool_
short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
newaxis = None

_LAZY_MODULES = ("amp", "autograd", "backends", "cuda", "func", "linalg", "memory", "nn", "optim", "special", "utils")


def __getattr__(name: str) -> _typing.Any:
    """Submodules load on first use, which keeps `import sorus` quick."""
    if name in _LAZY_MODULES:
        return _importlib.import_module(f"sorus.{name}")
    raise AttributeError(f"module 'sorus' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*globals(), *_LAZY_MODULES]
