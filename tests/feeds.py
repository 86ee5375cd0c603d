"""Sources and series for the tests of history and drift."""

import numpy as np
import pyarrow as pa

import streamfit as sf
from streamfit.run.source import Batch, Source, Span


class CrashError(Exception):
    """Ends a run with no last checkpoint."""


class Feed(Source):
    """Tables by shard, in batches of a chosen size. It crashes on reaching row `crash_at`."""

    name = "feed"

    def __init__(self, size=10**9, crash_at=None, **shards):
        self.size, self.crash_at = size, crash_at
        self.tables = {shard: pa.table(table) for shard, table in shards.items()}

    def sample(self):
        yield next(iter(self.tables.values()))

    def read(self, fields, shards):
        for shard, table in self.tables.items():
            counted = shards.claim(shard).get(shard)
            for start in range(counted.end if counted else 0, len(table), self.size):
                if self.crash_at is not None and start >= self.crash_at:
                    raise CrashError
                part = table.slice(start, self.size).select(list(fields))
                span = Span(shard, shard, 0, start + len(part))
                yield Batch(shard, part, span, lambda rows, at=start: list(map(str, rows + at)))


def two_periods(case, folder, later=None, count=600):
    """Make a state folder with two closed periods of a case's records."""
    rng = np.random.default_rng(0)
    first, second = case.draw(rng, count), case.draw(rng, count)
    records = np.concatenate([first, later(second) if later else second])
    model = case.make()
    columns = records.reshape(len(records), -1).T.tolist()
    if not model.fields:
        unnamed = len(columns) - bool(model.options.get("state"))
        model.reading(*(f"x{i}" for i in range(unnamed)))
    table = pa.table(columns, list(model.fields))
    sf.fit(Feed(only=table), model, every=count, state=folder)
