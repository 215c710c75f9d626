"""The report's columns: one for each card and driver, under names that tell them apart."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from labkit.records.entries import Entry
from labkit.records.folder import current_name


@dataclass(frozen=True)
class Column:
    gpu: str
    driver: str
    name: str  # the shortest that no other column has
    entries: dict[str, Entry]  # by lab

    @property
    def detail(self) -> str:
        """What `name` leaves out."""
        return f"driver {self.driver}" if self.driver and self.driver not in self.name else ""


def columns_of(found: Sequence[Entry]) -> list[Column]:
    """Groups entries into columns.

    After a driver update that only some labs have seen, a column draws on both of a card's folders.
    """
    newest_first = sorted(found, key=lambda e: (e.card != current_name(e.card), e.card))
    drivers = {e.card: e.record.card["driver"] for e in found if e.record.card["driver"]}
    groups: dict[tuple[str, str, str, int], dict[str, Entry]] = {}
    taken: Counter[tuple[str, ...]] = Counter()
    for e in newest_first:
        # A damaged record does not know its driver.
        key = e.record.card["gpu"], current_name(e.card), e.record.card["driver"] or drivers.get(e.card, "")
        groups.setdefault((*key, taken[*key, e.record.lab]), {})[e.record.lab] = e
        taken[*key, e.record.lab] += 1

    columns = []
    for (gpu, _, driver, _), entries in sorted(groups.items(), key=lambda group: group[0]):
        rivals = [key[2] for key in groups if key[0] == gpu]
        name = [gpu.removeprefix("NVIDIA ")]
        if driver and len(set(rivals)) > 1:
            name.append(f"driver {driver}")
        if rivals.count(driver) > 1:
            name.append(f"in {next(iter(entries.values())).card}/")
        columns.append(Column(gpu, driver, ", ".join(name), entries))
    return columns
