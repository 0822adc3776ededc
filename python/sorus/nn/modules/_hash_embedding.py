"""A lookup table with any keys. `src/tables` does the work; see docs/embeddings.md."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import sorus
from sorus import _C, Tensor
from sorus._division import native_group
from sorus._tool import Path
from sorus.nn.modules.utils import _Layer
from sorus.nn.parameter import Parameter

if TYPE_CHECKING:
    from sorus.distributed import ProcessGroup

__all__ = ["HashEmbedding"]

SHARDS = "_shards"
"""Under this name, the checkpoint manager gives a table the state dicts of all ranks that held its rows."""

_STATE_NAMES = tuple(_C.table_state_names())


class Stats(NamedTuple):
    rows: int
    candidates: int
    lookups: int
    reads: int
    waits: int
    writes: int
    memory_bytes: int
    disk_bytes: int
    hit_rate: float


def _keys(keys: Any) -> Tensor:
    if isinstance(keys, Tensor):
        return keys
    found = sorus.tensor(keys)
    return found if found.numel() else found.long()


class HashEmbedding(_Layer):
    """A trainable map from any int64 key to a row of `dim` numbers. SGD, Adagrad and SparseAdam train it.

    In training, a key that has been seen `admit_after` times gets a normal row that depends only on the seed and the
    key. A key without a row gives zeros, and one that `evict_after` steps have not used is forgotten. With
    `cache_rows`, only that many rows are in memory, and the rest in a file in `swap_dir`. With `sharded`, the keys are
    divided among the ranks of `process_group`, or among its dedicated `servers`.
    """

    weight: Parameter
    """It has no rows. It stands for the table in an optimizer, and takes its sparse gradient."""
    _unnamed = 1
    _usual: ClassVar = {"init_std": 1, "admit_after": 1, "evict_after": None, "cache_rows": None, "sharded": False}
    _hidden = ("swap_dir",)

    def __init__(
        self, dim: int, *, init_std: float = 1.0, seed: int | None = None, admit_after: int = 1,
        evict_after: int | None = None, cache_rows: int | None = None, swap_dir: Path | None = None,
        sharded: bool = False, process_group: ProcessGroup | None = None, servers: Sequence[int] = (),
    ) -> None:  # fmt: skip
        super().__init__(
            embedding_dim=dim, init_std=init_std, admit_after=admit_after, evict_after=evict_after,
            cache_rows=cache_rows, swap_dir=swap_dir, sharded=bool(sharded or servers) or process_group is not None,
        )  # fmt: skip
        self._table = self._new_table(seed)
        self.weight = Parameter(sorus.empty(0, dim))
        self._holders: tuple[int, ...] = ()
        self.is_server = False
        """Whether this rank is a dedicated server."""
        if self.sharded:
            group = native_group("HashEmbedding", process_group)
            self._table.shard(group, list(servers))
            self._holders, self.is_server = (
                tuple(sorted(servers) or group.ranks()),
                sorus.distributed.get_rank() in servers,
            )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._settings:
            raise AttributeError(f"HashEmbedding: {name} is fixed; make a new table, and load this one's state_dict")
        if name == "weight" and isinstance(value, Tensor) and value is not self._parameters.get(name):
            if value.numel() or hasattr(value, "_stands_for_table"):
                raise AttributeError("HashEmbedding: weight has no rows; call put, or to tie two use one module twice")
            vars(value)["_stands_for_table"] = True
        super().__setattr__(name, value)

    def _new_table(self, seed: int | None) -> _C.HashTable:
        options = self.admit_after, self.evict_after, self.cache_rows, os.fsencode(self.swap_dir or "")
        return _C.HashTable(self.embedding_dim, self.init_std, None if seed is None else seed % 2**64, *options)

    def forward(self, keys: Tensor) -> Tensor:
        return self._table.forward(keys, self.weight, bool(self.training))

    def get(self, keys: Any) -> Tensor:
        """Without a gradient, and without counting as a use."""
        return self._table.get(_keys(keys))

    def contains(self, keys: Any) -> Tensor:
        return self._table.contains(_keys(keys))

    def put(self, keys: Any, values: Any) -> None:
        """The optimizer's state for these rows starts anew."""
        self._table.put(_keys(keys), values if isinstance(values, Tensor) else sorus.tensor(values))

    def erase(self, keys: Any) -> None:
        self._table.erase(_keys(keys))

    def prefetch(self, keys: Any) -> None:
        """Caches the rows without waiting for the disk. Call it for the next batch before the step on this one."""
        self._table.prefetch(_keys(keys))

    # For a sharded table, the rest concern this rank's shard.

    def __len__(self) -> int:
        return self._table.size()

    def __bool__(self) -> bool:
        return True

    @property
    def seed(self) -> int:
        return self._table.seed()

    def keys(self) -> Tensor:
        """In rising order."""
        return self._table.keys()

    def values(self) -> Tensor:
        """In the order of `keys()`."""
        return self._table.values()

    def stats(self) -> Stats:
        return Stats(*self._table.stats())

    def export_rows(self, incremental: bool = False) -> dict[str, Tensor]:
        """For `sorus.save`. An incremental export has what has changed since the last export, if there was one."""
        return dict(self._table.export_rows(bool(incremental)))

    def import_rows(self, rows: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]]) -> None:
        """Takes one export, or a list of those that all shards made together. A whole one replaces the table."""
        self._import([rows] if isinstance(rows, Mapping) else rows, "")

    def _import(self, states: Sequence[Mapping[str, Any]], prefix: str) -> None:
        parts = [{name: state.get(prefix + name) for name in _STATE_NAMES} for state in states]
        self._table.import_rows([{k: v for k, v in part.items() if isinstance(v, Tensor)} for part in parts])

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, tensor in self._table.state_dict().items():
            tensor._is_snapshot = True
            destination[prefix + name] = tensor

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, local_metadata: dict[str, Any], strict: bool,
        missing_keys: list[str], unexpected_keys: list[str], error_msgs: list[str],
    ) -> None:  # fmt: skip
        unknown: list[str] = []
        super()._load_from_state_dict(state_dict, prefix, local_metadata, strict, missing_keys, unknown, error_msgs)
        own = [prefix + name for name in _STATE_NAMES]
        unexpected_keys += [key for key in unknown if key not in own and key != prefix + SHARDS]
        if missing := [key for key in own if key not in state_dict]:
            missing_keys += missing
            return
        try:
            self._import(state_dict.get(prefix + SHARDS, [state_dict]), prefix)
        except ValueError as error:
            error_msgs.append(f'"{prefix}header": {error}')

    def __getstate__(self) -> dict[str, Any]:
        if self.sharded:
            raise TypeError("a sharded HashEmbedding cannot be copied or pickled; use export_rows or a checkpoint")
        return self.__dict__ | {"_table": self._table.state_dict()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._table = self._new_table(0)
        self._import([state["_table"]], "")
