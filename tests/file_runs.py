"""A stand-in for the run loop, which keeps the records that a file source gives."""

import json
import math
from dataclasses import asdict

import numpy as np

from streamfit.records.kinds import Kind
from streamfit.records.labels import parse_labels
from streamfit.records.numbers import parse_flags, parse_numbers
from streamfit.records.times import parse_times
from streamfit.run.source import Span
from streamfit_adapters.files import FileOptions, FileSource

PARSERS = {Kind.NUMBER: parse_numbers, Kind.FLAG: parse_flags, Kind.TIME: parse_times}
BAD = "bad"


def values(column, kind, missing=()):
    """A column as the models would see it: None where it is missing, BAD where it is refused."""
    column = column.combine_chunks()
    if kind is Kind.LABEL:
        labels = parse_labels(column, missing).to_pylist()
        return [None if label is None else str(label) for label in labels]
    numbers, bad = PARSERS[kind](column, missing)
    return [
        BAD if bad is not None and bad[row] else None if math.isnan(number) else number
        for row, number in enumerate(numbers.tolist())
    ]


class Run:
    """Keeps its spans from one call to the next, as a state folder does."""

    def __init__(self, missing=(), **kinds):
        self.fields = {name: Kind(kind) for name, kind in kinds.items()}
        self.missing, self.spans = missing, {}
        self.rows, self.positions, self.rejects = [], [], []

    def claim(self, shard, *, exclusive=False):
        return dict(self.spans)

    def take(self, batch):
        columns = [
            values(batch.table[name], kind, self.missing) for name, kind in self.fields.items()
        ]
        rows = list(zip(*columns, strict=True)) if len(columns) > 1 else columns[0]
        self.rows += rows
        self.positions += batch.locate(np.arange(len(rows)))
        self.rejects += batch.rejects
        self.spans[batch.span.id] = Span(**json.loads(json.dumps(asdict(batch.span))))
        return rows

    def until_idle(self, batches):
        """The rows that come before a source has been idle for a while, or ends."""
        rows, idle = [], 0
        for batch in batches:
            idle = 0 if batch else idle + 1
            rows += self.take(batch) if batch else []
            if idle == 3:
                break
        return rows

    def drain(self, source):
        rows = [
            row for batch in source.read(self.fields, self) if batch for row in self.take(batch)
        ]
        source.close()
        return rows

    def read(self, *patterns, **options):
        """The rows that are new."""
        return self.drain(source_of(*patterns, **options))


def source_of(*patterns, **options):
    return FileSource([str(pattern) for pattern in patterns], FileOptions(**options))


def sample_of(*patterns, **options):
    return next((table for table in source_of(*patterns, **options).sample() if table), None)
