"""Counts that workers compute for each part of a table, and that are summed over the parts."""

from collections import Counter
from dataclasses import dataclass, field, fields
from typing import Any, Self


def declare_count(key: str) -> Any:
    """Declare an integer field that part files store under `key`."""
    return field(default=0, metadata={"key": key})


def declare_counter(prefix: str) -> Any:
    """Declare a `Counter[str]` field whose entries part files store under `prefix` plus their name."""
    return field(default_factory=Counter, metadata={"prefix": prefix})


@dataclass(frozen=True, kw_only=True)
class Counts:
    """The base of each job's counts. A resumed run reads those of finished parts with `from_stored`."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    def to_stored(self) -> dict[str, int]:
        stored = {}
        for declaration in fields(self):
            value = getattr(self, declaration.name)
            if "key" in declaration.metadata:
                stored[declaration.metadata["key"]] = value
            else:
                stored |= {declaration.metadata["prefix"] + name: count for name, count in value.items()}
        return stored

    @classmethod
    def from_stored(cls, stored: dict[str, int]) -> Self:
        remaining = dict(stored)
        values: dict[str, Any] = {
            declaration.name: remaining.pop(declaration.metadata["key"], 0)
            for declaration in fields(cls)
            if "key" in declaration.metadata
        }
        prefixes = {item.metadata["prefix"]: item.name for item in fields(cls) if "prefix" in item.metadata}
        # The empty prefix matches every key, so it comes last.
        for prefix in sorted(prefixes, reverse=True):
            keys = [key for key in remaining if key.startswith(prefix)]
            values[prefixes[prefix]] = Counter({key.removeprefix(prefix): remaining.pop(key) for key in keys})
        return cls(**values)
