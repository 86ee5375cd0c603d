"""Noticing that two states have counted the same records."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from streamfit.errors import MismatchError
from streamfit.run.source import Span

# Under different paths, files that agree in only so few lines may do so by chance.
_TELLING_MARKS = 8


def disjoint_union(mine: Sequence[Span], theirs: Sequence[Span]) -> list[Span]:
    """The spans of two states together. Raises if they share any records."""
    for shorter, longer in (*_regrown(mine, theirs), *_regrown(theirs, mine)):
        raise MismatchError(
            f"cannot merge: both have counted the same records, for {longer.name} begins with "
            f"the lines that were read as {shorter.name}"
        )
    return joined_spans([*mine, *theirs])


def joined_spans(spans: Sequence[Span]) -> list[Span]:
    """The spans, with those that touch made one. Raises if any overlap."""
    by_id: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        by_id[span.id].append(span)
    joined = []
    for group in by_id.values():
        group.sort(key=lambda span: (span.start, span.end))
        joined.append(group[0])
        for _, span in pairwise(group):
            last = joined[-1]
            if span.start < min(last.end, span.end):
                other_name = "" if span.name == last.name else f" (also read as {span.name})"
                raise MismatchError(
                    f"cannot merge: both have counted the same records, those of {last.name}"
                    f"{other_name} from position {span.start:,} to {min(last.end, span.end):,}"
                )
            if span.start == last.end:
                joined[-1] = replace(span, start=last.start)
            elif span.start > last.end:
                joined.append(span)
    return joined


def _regrown(earlier: Sequence[Span], later: Sequence[Span]) -> Iterator[tuple[Span, Span]]:
    """Pairs of readings of one file, at different lengths.

    A span's id is a digest of a file's beginning, so it differs between two readings of a small
    file that grew in between. Its `marks` do not: they are running checksums at fixed line numbers,
    so those of the shorter reading are the first of the longer's.
    """
    by_marks = defaultdict(list)
    for span in earlier:
        if marks := span.details.get("marks"):
            by_marks[marks].append(span)
    for longer in later if by_marks else ():
        prefixes = accumulate(longer.details.get("marks", "").split(), "{} {}".format)
        for count, prefix in enumerate(prefixes, 1):
            for shorter in by_marks.get(prefix, ()):
                same_path = shorter.details["path"] == longer.details["path"]
                overlaps = shorter.id != longer.id and longer.start < shorter.end < longer.end
                has_grown = shorter.details["line"] < longer.details["line"]
                if overlaps and has_grown and (same_path or count >= _TELLING_MARKS):
                    yield shorter, longer
