"""All the places that one call used, each with the value that it had before the call."""

from __future__ import annotations

import numbers
from collections.abc import Iterable
from typing import Any

from sorus._compiler.places import ABSENT, CONTENTS, Item, Place, changed_among


def is_countable(value: Any) -> bool:
    """Whether `+=` leaves the value itself alone, and nothing but Python takes part."""
    cls = type(value)
    return value is ABSENT or cls in (int, float, bool, str) or issubclass(cls, numbers.Number)


class Snapshot:
    def __init__(self, journal: list[Place]) -> None:
        self.places: list[Place] = []
        self._journal = journal
        self._by_owner: dict[int, dict[Any, Place]] = {}

    def find(self, owner: Any, key: Any) -> Place | None:
        places = self._by_owner.get(id(owner))
        return places.get(key) if places else None

    def of(self, owner: Any) -> list[Place]:
        return list(self._by_owner.get(id(owner), {}).values())

    def take(self, kind: Any, owner: Any, key: Any, path: str) -> Place:
        """The first call for a place records its value."""
        places = self._by_owner.setdefault(id(owner), {})
        place = places.get(key)
        if place is None:
            place = places[key] = kind(owner, key, path)
            self.places.append(place)
            self._journal.append(place)
        return place

    def forget(self, owner: Any, key: Any) -> None:
        if place := self._by_owner.get(id(owner), {}).pop(key, None):
            self.places.remove(place)
            self._journal.remove(place)

    def reads(self, other: Place) -> bool:
        """Whether the state that `other` stands for was read, in whole or in part."""
        if other.key is CONTENTS:
            return any(place.is_read and _differs(other, place) for place in self.of(other.owner))
        places = self.find(other.owner, other.key), self.find(other.owner, CONTENTS)
        return any(place is not None and place.is_read for place in places)

    def items_at(self, keys: set[Any]) -> list[Place]:
        """The entries with these keys in all the dicts that were used."""
        dicts = {id(place.owner): place for place in self.places if issubclass(type(place.owner), dict)}.values()
        return [Item(p.owner, key, f"[{key!r}]") for key in keys for p in dicts if dict.__contains__(p.owner, key)]

    def changes(self) -> list[Place]:
        return changed_among(self.places)

    def is_tally(self, place: Place) -> bool:
        """Whether a place that changed was only added to."""
        if not place.is_tallied or place.is_stored or self.reads(place):
            return False
        return place.takes_anything or all(map(is_countable, place.now()))

    def to_guard(self) -> Iterable[Place]:
        """A store that changed nothing is guarded too: it would have an effect once the value is another."""
        return (place for place in self.places if place.is_read or (place.is_stored and place.value is not ABSENT))


def _differs(contents: Place, part: Place) -> bool:
    """Whether `part` is the whole of a container, or an entry that is no longer what `contents` has for it."""
    if type(part) is not Item:
        return part.key is CONTENTS
    before = dict(zip(contents.value[::2], contents.value[1::2]))
    return before.get(part.key, ABSENT) is not dict.get(part.owner, part.key, ABSENT)
