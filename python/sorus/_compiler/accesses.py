"""What a piece of code can do to Python's state, read from its bytecode: `self.config["scale"]`, `count += 1`."""

from __future__ import annotations

import functools
from types import CodeType
from typing import Any, NamedTuple

from sorus._compiler.bytecode import Instruction, instructions

# What becomes of the value at the end of an access.
READ = "read"
CALL = "call"  # it is called as a method
PROBE = "probe"  # it is read, and the code copes with its absence
STORE = "store"  # it is replaced or deleted
TALLY = "tally"  # it is read only to be replaced: `x += 1`
GROW = "grow"  # it is only added to, if it is a container: `x.append(y)`, `x[key] += 1`
WHOLE = "whole"  # attributes of it are used whose names the bytecode does not show

Link = str | tuple[Any]
"""The name of an attribute, or a constant subscript in a tuple."""


class Access(NamedTuple):
    links: tuple[Link, ...]
    use: str
    method: str | None = None  # for GROW


Bases = dict[str, list[Access]]

_GROWING_METHODS = frozenset(("append", "appendleft", "extend", "add"))
_USES_OF_BUILTINS = {"getattr": PROBE, "hasattr": PROBE, "setattr": STORE, "delattr": STORE, "vars": None, "dir": None}
_WHOLE_ATTRIBUTES = frozenset(("__dict__", "__reduce__", "__reduce_ex__", "__getstate__"))
# These take an object and a name in ways that are not followed.
_REFLECTION = frozenset(("attrgetter", "methodcaller", "__getattribute__", "__setattr__", "__delattr__"))
_DICT_READERS = frozenset(("items", "values", "copy", "deepcopy", "dict"))
_VARIABLES = ("local", "free", "global")
_END: Instruction = ("label", None, 0)


class Scan:
    """The accesses of one code object, by the variable that they start from. All branches count as taken.

    Those that start from something that only running the code would tell, such as a loop variable, are `loose`.
    """

    def __init__(self, code: CodeType, all_attributes: tuple[str, ...] | None) -> None:
        self.arguments: Bases = {}
        self.free: Bases = {}
        self.globals: Bases = {}
        self.loose: list[Access] = []
        self.imports: list[str] = []
        self.parameters = parameters_of(code)

        self._name, self._all_attributes = code.co_name, all_attributes
        self._read = PROBE if "AttributeError" in code.co_names else READ
        self._code = [*instructions(code), _END, _END, _END, _END]
        pairs = zip(self._code, self._code[1:])
        self.strings = _strings_in(
            [value for (op, value, _), then in pairs if op == "constant" and then[0] != "keywords"]
        )
        self.rebound = {name for op, name, _ in self._code if op in ("store local", "store free")}
        for nested in nested_in(code) if code.co_cellvars or code.co_freevars else ():
            self.rebound |= scan(nested).rebound.intersection(nested.co_freevars)
        self._claimed: set[int] = set()
        position = 0
        while position < len(self._code):
            position = position + 1 if position in self._claimed else self._parse(position)
        for name in self.parameters:
            if name in self.rebound or name in code.co_cellvars or "super" in code.co_names:
                self.arguments.setdefault(name, []).append(Access((), READ))
        self.may_read_whole_dict = any(op == "unpack dict" for op, _, _ in self._code)
        self.may_read_whole_dict |= not _DICT_READERS.isdisjoint(code.co_names)
        del self._code, self._claimed

    def _add(self, start: int | None, links: tuple[Link, ...], use: str, method: str | None = None) -> None:
        """`start` is the position of the instruction that names the variable."""
        for index, link in enumerate(links):
            if link in _WHOLE_ATTRIBUTES:
                self._add(None, links[index + 1 :], use, method)
                return self._add(start, links[:index], WHOLE)
            # A `__setattr__` may pass its call on: whoever stored the attribute has named it.
            if link in _REFLECTION and link != self._name:
                self._add(None, (), WHOLE)
        if use == WHOLE and self._all_attributes is not None:
            for name in self._all_attributes:
                self._add(start, (*links, name), READ)
            return
        op, name, _ = _END if start is None else self._code[start]
        op = op.removeprefix("store ")
        if op == "local" and name in self.parameters and name not in self.rebound:
            accesses = self.arguments.setdefault(name, [])
        elif op in ("free", "global"):
            accesses = (self.free if op == "free" else self.globals).setdefault(name, [])
        elif links or use in (WHOLE, GROW):
            accesses = self.loose
        else:
            return
        accesses.append(Access(links, use, method))

    def _links(self, position: int) -> tuple[tuple[Link, ...], int]:
        """The attributes and constant subscripts that are loaded from `position` on, and where they end."""
        links: list[Link] = []
        while True:
            op, argument, _ = self._code[position]
            if op == "attribute":
                links.append(argument)
                position += 1
            elif self._is_key(position) and self._code[position + 1][0] == "item":
                links.append((argument,))
                position += 2
            else:
                return tuple(links), position

    def _is_key(self, position: int) -> bool:
        op, argument, _ = self._code[position]
        return op == "constant" and type(argument) in (str, int)

    def _consumer(self, position: int) -> int:
        """The instruction that takes what is on top of the stack before `position`, or a jump on the way to it."""
        depth = 0
        while True:
            op, _, effect = self._code[position]
            depth += effect
            if depth <= 0 or op in ("jump", "label"):
                return position
            position += 1

    def _target(self, position: int) -> tuple[Link | None, int]:
        """The link that the instructions at `position` store to, if they do, and where they end."""
        op, argument, _ = self._code[position]
        if op == "store attribute":
            return argument, position + 1
        if self._is_key(position) and self._code[position + 1][0] == "store item":
            return (argument,), position + 2
        return None, position

    def _parse(self, position: int) -> int:
        """Records the access that begins here, if one does, and returns where to go on."""
        op, name, _ = self._code[position]
        if op in ("store free", "store global"):
            self._add(position, (), STORE)
        elif op == "import":
            self.imports.append(name)
        elif op == "match" or (op == "global" and name in _REFLECTION):
            self._add(None, (), WHOLE)
        elif op == "global" and name in _USES_OF_BUILTINS:
            self._parse_builtin(position + 1, _USES_OF_BUILTINS[name])
        if op in _VARIABLES:
            return self._parse_chain(position, position + 1)
        if op in ("attribute", "method", "store attribute"):
            return self._parse_chain(None, position)
        return position + 1

    def _parse_chain(self, start: int | None, position: int) -> int:
        links, position = self._links(position)
        op, name, _ = self._code[position]
        if op == "method":
            if name in _GROWING_METHODS:
                self._add(start, links, GROW, name)
            else:
                self._add(start, (*links, name), CALL if self._read == READ else PROBE)
            return position + 1
        target, end = self._target(position)
        if target is not None:
            self._add(start, (*links, target), STORE)
            return end
        if op == "copy" and self._code[position + 1][0] == "attribute" and self._claim_update(position + 2):
            self._add(start, (*links, self._code[position + 1][1]), TALLY)
            return position + 2
        if self._parse_item_update(start, links, position):
            return position
        if links and links[-1] in _GROWING_METHODS:  # as in `register_hook(log.append)`
            self._add(start, links[:-1], GROW, str(links[-1]))
            return position
        self._add(start, links, TALLY if self._claim_sum(start, links, position) else self._read)
        return position

    def _claim_update(self, position: int) -> bool:
        """Whether the value loaded before `position` is the left side of an assignment such as `+=`."""
        position = self._consumer(position)
        if self._code[position][0] != "update" or self._code[position + 1][0] != "swap":
            return False
        self._claimed.add(position + (3 if self._code[position + 2][0] == "swap" else 2))
        return True

    def _parse_item_update(self, start: int | None, links: tuple[Link, ...], position: int) -> bool:
        """`chain[key] += value`"""
        depth, end = 0, position
        while self._code[end][0] != "copy two":
            depth += self._code[end][2]
            if depth <= 0 or self._code[end][0] in ("jump", "label"):
                return False
            end += 1
        load = end + (2 if self._code[end + 1][0] == "copy two" else 1)
        if depth != 1 or self._code[load][0] != "item" or not self._claim_update(load + 1):
            return False
        if end == position + 1 and self._is_key(position):
            self._add(start, (*links, (self._code[position][1],)), TALLY)
        else:
            self._add(start, links, GROW)
        return True

    def _claim_sum(self, start: int | None, links: tuple[Link, ...], position: int) -> bool:
        """`chain = chain + value`, which is also how `variable += value` is compiled."""
        if start is None or self._code[position][2] <= 0:
            return False
        first = self._consumer(position) + 1
        if self._code[first - 1][0] not in ("add", "update"):
            return False
        op, name, _ = self._code[start]
        if links:
            stored_links, end = self._links(first + 1)
            target, end = self._target(end)
            is_same = self._code[first][:2] == (op, name) and (*stored_links, target) == links
        else:
            end, is_same = first + 1, self._code[first][:2] == (f"store {op}", name)
        if is_same:
            self._claimed.update(range(first, end))
        return is_same

    def _parse_builtin(self, position: int, use: str | None) -> None:
        """A call such as `getattr(chain, "name", default)`, whose arguments begin at `position`."""
        call = self._consumer(position)
        ends, depth = {}, 0
        for index in range(position, call):
            depth += self._code[index][2]
            ends[depth] = index + 1
        if self._code[call][0] != "call" or self._code[call][1] != depth or 1 not in ends:
            return self._add(None, (), WHOLE)
        links, end = self._links(position + 1)
        is_chain = self._code[position][0] in _VARIABLES and end == ends[1]
        start, links = (position, links) if is_chain else (None, ())
        op, name, _ = self._code[ends[1]]
        if use is not None and op == "constant" and type(name) is str and ends.get(2) == ends[1] + 1:
            self._add(start, (*links, name), use)
        else:
            self._add(start, links, WHOLE)


def parameters_of(code: CodeType) -> tuple[str, ...]:
    starred = bool(code.co_flags & 4) + bool(code.co_flags & 8)
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def nested_in(code: CodeType) -> list[CodeType]:
    return [constant for constant in code.co_consts if type(constant) is CodeType]


def _strings_in(constants: Any) -> set[str]:
    strings = {constant for constant in constants if type(constant) is str}
    return strings.union(*(_strings_in(part) for part in constants if type(part) in (tuple, frozenset)))


@functools.lru_cache(maxsize=4096)
def scan(code: CodeType, all_attributes: tuple[str, ...] | None = None) -> Scan:
    """`all_attributes` names the only ones that the code uses without naming them, where that is known.

    Equal code objects share a result, so it holds none of them.
    """
    return Scan(code, all_attributes)
