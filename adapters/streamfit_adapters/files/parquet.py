"""Parquet files. A position is a row number."""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from streamfit import limits
from streamfit.arrays import Ints
from streamfit.errors import LimitError
from streamfit.records.columns import is_text
from streamfit.records.kinds import Kind
from streamfit_adapters.files.content import Content
from streamfit_adapters.files.ledger import Trail
from streamfit_adapters.files.options import FileOptions
from streamfit_adapters.files.reader import Extent, Part, Reader, required_name
from streamfit_adapters.tables import flattened

_SAMPLE_ROWS = 10_000
_BATCH_CELLS = 2**20
_BUFFER_BYTES = 2**20


class ParquetReader(Reader):
    def __init__(self, content: Content, options: FileOptions) -> None:
        self._content, self._options = content, options
        self._name, self._size = content.file.name, content.size()
        # Arrow reads a local file itself, without a copy into Python's memory.
        is_local = content.file.filesystem is None
        self._source = pa.OSFile(content.file.location) if is_local else content.handle
        whole = pq.ParquetFile(self._source)
        self._metadata = whole.metadata
        if self._metadata.num_columns > limits.FILE_FIELDS:
            raise LimitError(f"it has over {limits.FILE_FIELDS:,} fields, the limit")
        self._schema = flattened(whole.schema_arrow.empty_table()).schema
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self._edges = list(accumulate((group.num_rows for group in groups), initial=0))

    def sample(self) -> pa.Table | None:
        rows = min(_SAMPLE_ROWS, _BATCH_CELLS // max(len(self._schema), 1))
        return next(self._tables(self._schema.names, [], Extent(), rows), None)

    def read(self, fields: Mapping[str, Kind], extent: Extent) -> Iterator[Part | None]:
        names = [required_name(field, self._schema.names, self._name) for field in fields]
        texts = [name for name in names if is_text(self._schema.field(name).type)]
        details = {**Trail(self._content, self._size).details(), "format": "parquet", "marks": ""}
        conventions = None
        times = {field: kind for field, kind in fields.items() if kind is Kind.TIME}
        if any(name in texts for field, name in zip(fields, names, strict=True) if field in times):
            from streamfit_adapters.files.conventions import Conventions

            conventions = Conventions(self._name, self._options, {})
        row = extent.start
        for table in self._tables(names, texts, extent, _BATCH_CELLS // max(len(names), 2)):
            table = table.select(names).rename_columns(list(fields))
            if conventions:
                table = conventions.standardise(table, times, self._look_ahead)
            yield Part(table, row + len(table), details, partial(_positions, self._name, row))
            row += len(table)

    def extents(self, extent: Extent, size: int) -> Iterator[tuple[Extent, int]]:
        start, total = extent.start, self._edges[-1]
        for edge in self._edges:
            stored = (edge - start) * self._size // max(total, 1)
            if edge > start and (stored >= size or edge == total):
                yield Extent(start, edge), stored
                start = edge

    def share(self, position: int) -> float:
        return position / max(self._edges[-1], 1)

    def _tables(
        self, names: list[str], encoded: list[str], extent: Extent, rows: int
    ) -> Iterator[pa.Table]:
        """Some columns in an extent that ends with a row group; those `encoded` as dictionaries."""
        edges, end = self._edges, self._edges[-1] if extent.end is None else extent.end
        groups = [
            i for i in range(len(edges) - 1) if edges[i + 1] > extent.start and edges[i] < end
        ]
        if not groups:
            return
        file = pq.ParquetFile(
            self._source,
            metadata=self._metadata,
            read_dictionary=encoded,
            buffer_size=_BUFFER_BYTES,  # else a whole row group is read into memory
            pre_buffer=False,
        )
        surplus = extent.start - edges[groups[0]]
        for batch in file.iter_batches(rows, groups, list(dict.fromkeys(names))):
            if surplus < len(batch):
                yield flattened(pa.table(batch.slice(max(surplus, 0))))
            surplus -= len(batch)

    def _look_ahead(self, field: str) -> Iterator[pa.ChunkedArray]:
        name = required_name(field, self._schema.names, self._name)
        return (table[name] for table in self._tables([name], [], Extent(), _BATCH_CELLS))


def _positions(name: str, first: int, rows: Ints) -> list[str]:
    return [f"{name}:{first + row + 1}" for row in rows.tolist()]
