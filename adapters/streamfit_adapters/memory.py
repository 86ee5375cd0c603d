"""Records that a program already has: data frames, Arrow data, and iterables of dicts."""

import copy
import logging
import time
import uuid
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple

import pyarrow as pa

from streamfit.arrays import Ints
from streamfit.errors import SourceError, UsageError
from streamfit.records.inputs import as_column, is_scalar
from streamfit.records.kinds import Kind
from streamfit.run.source import Batch, Divisible, Reject, Shards, Source, Span
from streamfit_adapters.tables import flattened

log = logging.getLogger("streamfit")

SHARD = "records"
TARGET = "y"  # the field that holds the second of an (x, y) pair
SAMPLE_ROWS = 10_000
_TABLE_ROWS, _DICT_ROWS = 2**18, 2**13
_GATHER_SECONDS = 0.5  # so that a slow generator still gets its checkpoints


class Chunk(NamedTuple):
    """Consecutive records: an Arrow table, a pandas frame, or a list of what should be dicts."""

    records: Any

    @property
    def size(self) -> int:
        return len(self.records)

    def part(self, start: int, end: int) -> Chunk:
        return Chunk(getattr(self.records, "iloc", self.records)[start:end])

    def __reduce__(self) -> tuple[Any, ...]:
        records = self.records
        if isinstance(records, pa.Table):  # a slice would be pickled with the whole of its buffers
            columns = [pa.concat_arrays(column.chunks) for column in records.columns]
            records = pa.table(columns, records.column_names)
        return Chunk, (records,)

    def table(self, fields: Iterable[str] | None = None) -> pa.Table:
        """Some fields, or all. Only a dict may lack one."""
        records = self.records
        if isinstance(records, list):
            rows = [row for row in records if type(row) is dict]
            names = list(fields or dict.fromkeys(chain.from_iterable(rows)))
            return pa.table([as_column([row.get(name) for row in rows]) for name in names], names)
        present = records.column_names if isinstance(records, pa.Table) else list(records.columns)
        by_name = {str(name): name for name in present}
        for field in (names := list(fields or by_name)):
            if field not in by_name:
                raise SourceError(f"a table has no field {field!r}, only {', '.join(by_name)}")
            if present.count(by_name[field]) > 1:
                raise SourceError(f"a table has several fields named {field!r}")
        return pa.table([as_column(records[by_name[name]]) for name in names], names)

    def batch(self, fields: Iterable[str], span: Span) -> Batch:
        """The batch that ends at the end of `span`."""
        table, first = self.table(fields), span.end - self.size
        numbers: Sequence[int] = range(first, span.end)
        rejects = []
        if table.num_rows < self.size:
            numbered = list(zip(numbers, self.records, strict=True))
            numbers = [at for at, row in numbered if type(row) is dict]
            rejects = [
                Reject(
                    f"{span.name}[{at}]", "not a dict, or a pair of a dict and a value", f"{row}"
                )
                for at, row in numbered
                if type(row) is not dict
            ]
        return Batch(SHARD, table, span, partial(_positions, span.name, numbers), rejects)


class MemorySource(Divisible):
    """Nothing tells such records from those of an earlier run, so they always count as new."""

    shard = SHARD

    def __init__(self, data: Any, name: str = SHARD) -> None:
        if is_scalar(data) and not _is_table(data):
            raise UsageError(
                "a source is a path, a glob, a URL, a data frame or an iterable of records, "
                f"not {data!r:.80}"
            )
        self.name, self._span = name, Span(uuid.uuid4().hex, name, 0, 0)
        self._chunks: Iterable[Chunk] = (chunk for chunk in chunks(data) if chunk.size)
        self._is_stream = isinstance(data, Iterator | pa.RecordBatchReader)

    def sample(self) -> Generator[pa.Table | None]:
        remaining = iter(self._chunks)
        if first := next(remaining, None):
            self._chunks = chain([first], remaining)
            if not (table := first.part(0, SAMPLE_ROWS).table()).num_columns:
                raise UsageError(
                    f"records name their fields, as dicts do: {first.records[0]!r:.80}"
                )
            yield table

    def read(self, fields: Mapping[str, Kind], shards: Shards) -> Generator[Batch | None]:
        check_counted(shards.claim(SHARD, exclusive=True), again=False)
        end = self._span.start
        for chunk in self._chunks:
            end += chunk.size
            yield chunk.batch(fields, Span(self._span.id, self.name, self._span.start, end))

    def split(
        self, parts: int, counted: Mapping[str, Span] | None = None, again: bool = False
    ) -> Sequence[Source]:
        if self._is_stream:
            raise UsageError(
                "an iterator is read once, as it comes; --workers, --cluster and --rounds need "
                "a list, a table or files"
            )
        check_counted(counted, again)
        self._chunks = held = list(self._chunks)
        starts = list(accumulate((chunk.size for chunk in held), initial=0))
        pieces = []
        for start, end in pairwise(sorted({starts[-1] * i // parts for i in range(parts + 1)})):
            pieces.append(piece := copy.copy(self))
            piece.engine, piece._span = None, replace(self._span, start=start)
            piece._chunks = [
                chunk.part(max(start - at, 0), end - at)
                for at, chunk in zip(starts, held, strict=False)
                if start < at + chunk.size and at < end
            ]
        return pieces


def chunks(data: Any) -> Iterator[Chunk]:
    if _is_table(data):
        yield from _table_chunks(data)
        return
    rows: list[Any] = []
    deadline = time.monotonic() + _GATHER_SECONDS
    for item in data:
        is_record = type(item) is dict or not _is_table(item, or_columns=False)
        if is_record:
            rows.append(_record(item))
        if not is_record or len(rows) == _DICT_ROWS or time.monotonic() > deadline:
            yield Chunk(rows)
            yield from () if is_record else _table_chunks(item)
            rows, deadline = [], time.monotonic() + _GATHER_SECONDS
    yield Chunk(rows)


def check_counted(counted: Mapping[str, Span] | None, again: bool) -> None:
    if counted and again:
        raise UsageError(
            "--rounds cannot read again what the state has counted from memory; "
            "give the state as `init`, and choose another `state`"
        )
    if counted:
        log.warning("records in memory cannot be resumed: all are added to those in the state")


def _is_table(data: Any, or_columns: bool = True) -> bool:
    return hasattr(data, "__arrow_c_stream__") or (
        or_columns and (isinstance(data, Mapping) or hasattr(data, "collect_batches"))
    )


def _table_chunks(data: Any) -> Iterator[Chunk]:
    for table in _tables(data):
        for start in range(0, len(table), _TABLE_ROWS):
            yield Chunk(table).part(start, start + _TABLE_ROWS)


def _tables(data: Any) -> Iterator[Any]:
    if hasattr(data, "iloc"):  # pandas, whose columns of mixed types Arrow would refuse
        frame = data.to_frame() if data.ndim == 1 else data
        levels = [name for name in frame.index.names if name is not None and name not in frame]
        yield frame.reset_index(levels) if levels else frame
    elif hasattr(data, "collect_batches"):  # a lazy frame of polars
        for frame in data.collect_batches():
            yield from _tables(frame)
    elif isinstance(data, Mapping):
        columns = {str(name): as_column(values) for name, values in data.items()}
        if len(set(map(len, columns.values()))) > 1:
            raise UsageError(f"the columns differ in length: {[*map(len, columns.values())]}")
        yield pa.table(columns)
    else:
        try:
            reader = pa.RecordBatchReader.from_stream(data)
        except pa.ArrowInvalid:
            raise UsageError("a source needs named fields, so make this column a table") from None
        yield from (flattened(pa.table(batch)) for batch in reader)


def _record(item: Any) -> Any:
    """A flat dict of its own, since a generator may fill one dict again and again."""
    if type(item) is not dict:
        if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], Mapping):
            name = TARGET + "_" * (TARGET in item[0])
            return _record({**item[0], name: item[1]})
        if not isinstance(item, Mapping):
            return _record(item._asdict()) if hasattr(item, "_asdict") else item
    record = {}
    for name, value in item.items():
        if type(value) is dict:
            record.update({f"{name}.{inner}": leaf for inner, leaf in _record(value).items()})
        else:
            record[str(name)] = value
    return record


def _positions(name: str, numbers: Sequence[int], rows: Ints) -> list[str]:
    return [f"{name}[{numbers[row]}]" for row in rows.tolist()]
