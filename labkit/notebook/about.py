"""What a lab says of itself for its readers, beside `needs` under `labkit` in its notebook's metadata."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from labkit.errors import UsageError


@dataclass(frozen=True)
class About:
    topics: tuple[str, ...] = ()  # in the words that a reader would search for
    beside: tuple[str, ...] = ()  # claims to show with the headline: `id`, or another lab's `lab.id`

    @classmethod
    def read(cls, stated: Mapping[str, Any], where: str) -> "About":
        lists = {field.name: stated.get(field.name, []) for field in fields(cls)}
        for key, items in lists.items():
            if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
                raise UsageError(f"{where}.{key} must be a list of texts, not {items!r}.")
        return cls(**{key: tuple(items) for key, items in lists.items()})
