"""Merging any number of snapshots, with only the total and one of them in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from streamfit.errors import MismatchError
from streamfit.result import Fit
from streamfit.run.overlap import disjoint_union
from streamfit.run.source import Span
from streamfit.snapshots.convert import fit_of
from streamfit.snapshots.folder import open_snapshot

Cover = tuple[str, list[Span]]  # a snapshot's location, and what it has counted


def merged_in_order(locations: Sequence[str], consecutive: bool) -> Fit:
    """Unless they are all `consecutive` as given, their spans say which pieces are."""
    total = fit_of(open_snapshot(locations[0]))
    families = [keyed.state.family for keyed in total.models.values()]
    if not consecutive and any(family.is_sequence or family.needs_order for family in families):
        given = [(location, open_snapshot(location).header.spans) for location in locations]
        ordered = [given[number][0] for number in _chained([spans for _, spans in given])]
        total = total if ordered[0] == locations[0] else fit_of(open_snapshot(ordered[0]))
        locations = ordered
    covers = [(locations[0], total.spans)]
    for location in locations[1:]:
        fit, before = fit_of(open_snapshot(location)), covers[-1][1]
        follows = bool(before and fit.spans and fit.spans[0].follows(before[-1]))
        with _blaming(location):
            total.pool(fit, consecutive or follows)
        covers.append((location, fit.spans))
    total.spans = _joined(covers)
    return total


def _chained(covers: Sequence[Sequence[Span]]) -> list[int]:
    """An order in which each snapshot comes straight after the one whose records it continues."""
    waiting = {
        edge: number for number, spans in enumerate(covers) if spans for edge in spans[0].entries()
    }
    successor = {
        number: waiting[edge]
        for number, spans in enumerate(covers)
        if spans
        for edge in spans[-1].exits()
        if waiting.get(edge, number) != number
    }
    order: dict[int, None] = {}
    later = set(successor.values())
    for first in sorted(range(len(covers)), key=later.__contains__):
        number: int | None = first
        while number is not None and number not in order:
            order[number] = None
            number = successor.get(number)
    return list(order)


def _joined(covers: Sequence[Cover]) -> list[Span]:
    """All the spans, checked half against half: one by one would take quadratic time."""
    if len(covers) == 1:
        return covers[0][1]
    middle = len(covers) // 2
    earlier, later = _joined(covers[:middle]), _joined(covers[middle:])
    try:
        return disjoint_union(earlier, later)
    except MismatchError:
        for location, spans in covers[middle:]:
            with _blaming(location):
                disjoint_union(earlier, spans)
        raise


@contextmanager
def _blaming(location: str) -> Iterator[None]:
    try:
        yield
    except MismatchError as error:
        raise MismatchError(f"{location}: {error}") from None
