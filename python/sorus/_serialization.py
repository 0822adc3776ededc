"""`save` and `load`: nested containers of tensors, in files that run no code."""

from __future__ import annotations

import errno
import io
import os
from typing import TYPE_CHECKING

from sorus import _C

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import IO, Any

    from sorus import Tensor, device

    File = str | bytes | os.PathLike[str] | os.PathLike[bytes] | IO[bytes]
    MapLocation = str | device | Mapping[str, str] | Callable[[Tensor, str], Tensor | None] | None


def save(obj: object, f: File, **pickle_options: object) -> None:
    """Writes tensors, numbers, strings and None, nested in lists, tuples and dicts, to a path or a binary file.

    A path is replaced only when all is written, so a failure leaves the old file whole.
    """
    _refuse_pickle_options("save", pickle_options)
    if isinstance(f, (str, bytes, os.PathLike)):
        _C._save_path(obj, os.fsencode(f))
        return
    _check_binary_file("save", f, "write")

    def write(data: bytes) -> None:
        while data:
            written = f.write(data)
            if not isinstance(f, io.RawIOBase):  # only an unbuffered file may take a part
                return
            if not written:
                raise BlockingIOError(errno.EAGAIN, "save: the file takes no more bytes")
            data = data[written:]

    _C._save_stream(obj, write)
    if hasattr(f, "flush"):
        f.flush()


def load(
    f: File | bytearray | memoryview,
    map_location: MapLocation = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_options: object,
) -> Any:
    """Reads safetensors, a sharded checkpoint (its index or folder), a file of `torch.save`, `.npy` or `.npz`.

    `f` is a path, the content itself, or a file object, which is read from its position to its end. Loading never runs
    code, whatever `weights_only` says. By default, safetensors files of 16 MiB or more are mapped and all else is
    copied. While a mapped tensor lives, its file may be replaced or deleted, but not rewritten in place.
    """
    _refuse_pickle_options("load", pickle_options)
    target = _target_device(map_location)
    # No path has a zero byte, and every format has one near its start.
    is_content = isinstance(f, (bytearray, memoryview)) or (isinstance(f, bytes) and b"\0" in f)
    if isinstance(f, (str, bytes, os.PathLike)) and not is_content:
        return _C._load_path(os.fsencode(f), target, None if mmap is None else bool(mmap))
    if mmap:
        raise ValueError("load: only a file that is given by its path can be mapped")
    if isinstance(f, (str, bytes, os.PathLike, bytearray, memoryview)):
        return _C._load_buffer(f, target)
    _check_binary_file("load", f, "read")
    source = f if hasattr(f, "seekable") and f.seekable() else io.BytesIO(f.read())
    start = source.tell()
    source.seek(0, os.SEEK_END)
    end = source.tell()

    def read(offset: int, count: int) -> bytes:
        source.seek(start + offset)
        return bytes(source.read(count))

    value = _C._load_stream(read, end - start, target)
    source.seek(end)
    return value


def _refuse_pickle_options(op: str, options: Mapping[str, object]) -> None:
    if options:
        raise NotImplementedError(f"{op}: {', '.join(options)} is not supported; Sorus does not use Python's pickle")


def _check_binary_file(op: str, f: object, method: str) -> None:
    if not hasattr(f, method) or isinstance(f, io.TextIOBase):
        raise TypeError(f"{op}: expected a path or a file opened in binary mode, but got {type(f).__name__}")


def _target_device(map_location: MapLocation) -> device:
    import sorus

    if map_location is None or isinstance(map_location, (str, sorus.device)):
        return sorus.device(map_location or "cpu")
    if callable(map_location):
        # Every tensor counts as saved from the CPU, so one call answers for all. The tensor stands for a storage.
        moved = map_location(sorus.empty(0, device="cpu"), "cpu")
        return sorus.device("cpu") if moved is None else moved.device
    return sorus.device(map_location.get("cpu", "cpu"))
