"""Scores as JSON Lines or CSV, in a file or on standard output."""

import io
import logging
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import polars as pl
import pyarrow as pa

from streamfit.errors import UsageError
from streamfit.run.scores import ScoreSink
from streamfit.snapshots.storage import explained, is_remote
from streamfit_adapters.sources import is_kafka
from streamfit_adapters.spreadsheet import csv_bytes

log = logging.getLogger("streamfit")

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.fZ"
_ONLY_SHARD = ("files", "records")  # the names of shards that never have siblings


def open_scores(target: str | os.PathLike[str], kafka_config: Any = None) -> ScoreSink:
    if is_kafka(target):
        from streamfit_adapters.kafka import KafkaScores

        return KafkaScores(target, kafka_config)
    if is_remote(target):
        raise UsageError(f"--scores takes a local file, - or kafka://..., not {target}")
    return PrintedScores() if target == "-" else ScoreFiles(Path(target))


class PrintedScores(ScoreSink):
    def write(self, shard: str, scores: pa.Table) -> None:
        sys.stdout.write(score_lines(scores, as_csv=False, header=False).decode())
        sys.stdout.flush()


class ScoreFiles(ScoreSink):
    """A file for each shard, since each commits its own length with its own checkpoint."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._files: dict[str, BinaryIO] = {}

    def resume(self, shard: str, committed: Mapping[str, int]) -> None:
        path = self._path_of(shard)
        length = committed.get(path.name, 0)
        with explained(f"cannot write scores to {path}"):
            if shard in self._files:
                self._files.pop(shard).close()
            file = self._files[shard] = path.open("ab", buffering=0)
            if not path.is_file():
                raise UsageError(f"--scores takes a regular file or -, which {path} is not")
            if file.tell() < length:
                log.warning("%s has lost scores since the last run; new ones follow them", path)
            else:
                file.truncate(length)
                file.seek(length)

    def write(self, shard: str, scores: pa.Table) -> None:
        file = self._files[shard]
        lines = memoryview(
            score_lines(scores, self._path.suffix.lower() == ".csv", not file.tell())
        )
        with explained(f"cannot write scores to {file.name}"):
            while lines:
                lines = lines[file.write(lines) :]

    def commit(self, shard: str) -> Mapping[str, int]:
        file = self._files[shard]
        with explained(f"cannot write scores to {file.name}"):
            os.fsync(file.fileno())
        return {Path(file.name).name: file.tell()}

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _path_of(self, shard: str) -> Path:
        return (
            self._path
            if shard in _ONLY_SHARD
            else self._path.with_stem(f"{self._path.stem}.{shard}")
        )


def score_lines(scores: pa.Table, as_csv: bool, header: bool) -> bytes:
    frame = pl.DataFrame(scores).with_columns(pl.col(pl.Datetime).dt.strftime(_TIME_FORMAT))
    if as_csv:
        return csv_bytes(frame.to_arrow(), header)
    written = io.BytesIO()
    frame.write_ndjson(written)
    return written.getvalue()
