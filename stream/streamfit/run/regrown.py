"""Noticing that two states have read one file, at different lengths.

A span's id is a digest of a file's beginning, so it differs between two readings of a small file
that grew in between. Its `marks` do not: they are running checksums at fixed line numbers, so those
of the shorter reading are the first of the longer's.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

from streamfit.errors import MismatchError
from streamfit.run.source import Span

# Under different paths, files that agree in only so few lines may do so by chance.
_TELLING_MARKS = 8


def refuse_regrown(mine: Sequence[Span], theirs: Sequence[Span]) -> None:
    for shorter, longer in (*_regrown(mine, theirs), *_regrown(theirs, mine)):
        raise MismatchError(
            f"cannot merge: both have counted the same records, for {longer.name} begins with "
            f"the lines that were read as {shorter.name}"
        )


def _regrown(earlier: Sequence[Span], later: Sequence[Span]) -> Iterator[tuple[Span, Span]]:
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
