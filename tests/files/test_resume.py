"""Each record once: growth, rotation, following, pipes and pieces."""

import gzip
import io
import os
import pickle
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from file_runs import Run, source_of
from streamfit.errors import SourceError
from streamfit_adapters.files import content, source


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "app.log").write_text("k,v\na,1\na,2\n")
    return path


@pytest.fixture
def run(log):
    run = Run(v="number")
    assert run.read(log) == [1, 2]
    return run


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(source, "IDLE_SECONDS", 0)


def append(path, text):
    with path.open("a", newline="") as file:
        file.write(text)


def numbered(numbers):
    return "k,v\n" + "".join(f"a,{number}\n" for number in numbers)


def test_only_new_lines_are_read(log, run):
    assert run.read(log) == []
    append(log, "a,3\n")
    assert run.read(log) == [3]
    assert (run.positions[-1], len(run.spans)) == (f"{log}:4", 1)


def test_a_run_may_stop_after_any_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(content, "CHUNK_BYTES", 30)
    (path := tmp_path / "a.csv").write_text(
        "title\n" + numbered(range(40)).replace("a,", '"a\nb",')
    )
    run = Run(v="number")
    while batch := next(filter(None, source_of(path).read(run.fields, run)), None):
        run.take(batch)
    assert run.rows == list(range(40))
    assert run.positions == [f"{path}:{line}" for line in range(3, 83, 2)]


@pytest.mark.parametrize("pattern", ["app.log", "app.log*"])
@pytest.mark.parametrize("compress", [False, True])
def test_rotation(log, run, pattern, compress):
    for first in (3, 5, 7):
        append(log, f"a,{first}\n")
        old = log.with_name("app.log.1.gz" if compress else "app.log.1")
        old.write_bytes(gzip.compress(log.read_bytes()) if compress else log.read_bytes())
        log.write_text(numbered([first + 1]))
        assert run.read(log.with_name(pattern)) == [first, first + 1]
        assert run.read(log.with_name(pattern)) == []


def test_a_log_that_came_and_went_between_runs_is_pointed_out(log, run, caplog):
    os.utime(log.rename(log.with_name("app.log.2")), (0, 0))
    log.with_name("app.log.1").write_text(numbered([3]))
    log.write_text(numbered([4]))
    assert run.read(log) == [4]
    assert "app.log.1 may be a rotated log" in caplog.text
    assert run.read(log.with_name("app.log*")) == [3]


def test_a_renamed_file_goes_on(log, run):
    append(moved := log.rename(log.with_name("other.csv")), "a,3\n")
    assert run.read(moved) == [3]


def test_a_copy_is_skipped_with_a_notice(log, run, caplog):
    log.with_name("a-copy.csv").write_bytes(log.read_bytes())
    assert run.read(log.parent) == []
    assert "a copy of" in caplog.text


@pytest.mark.parametrize("lines", [900, 1100])
def test_a_copy_that_is_still_being_made_is_skipped(tmp_path, lines):
    (log := tmp_path / "app.log").write_text(numbered(range(1000)))
    run = Run(v="number")
    run.read(log)
    log.write_text(numbered(range(1200)))
    (tmp_path / "app-1.log").write_text(numbered(range(lines)))
    assert run.read(tmp_path) == list(range(1000, 1200))


@pytest.mark.parametrize(("backup", "edited"), [("a.csv.bak", 0), ("a.csv~", 0), ("a.csv.1", 30)])
def test_an_edit_with_a_backup_beside_it_is_no_rotation(tmp_path, backup, edited):
    (path := tmp_path / "a.csv").write_text(numbered(range(40)))
    run = Run(v="number")
    run.read(path)
    path.rename(tmp_path / backup)
    path.write_text(numbered(99 if number == edited else number for number in range(40)))
    with pytest.raises(SourceError, match="rewritten"):
        run.read(path)


@pytest.mark.parametrize("shared", [0, 1, 200_000])
def test_files_that_begin_alike_are_different_files(tmp_path, shared):
    endings = {"a": [-1], "b": [-2], "c": [-1, -3], "d": [7]}
    for name, ending in endings.items():
        (tmp_path / f"{name}.csv").write_text(numbered([*range(shared), *ending]))
    run = Run(v="label")
    run.take = lambda batch: run.spans.update({batch.span.id: batch.span}) or [len(batch.table)]
    assert sum(run.read(tmp_path)) == 4 * shared + 5
    assert (len(run.spans), run.read(tmp_path)) == (4, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("k,v\na,1\n", "truncated"), ("", "truncated"), ("k,v\na,9\na,2\na,3\n", "been rewritten")],
)
def test_changed_input_is_refused(log, run, text, cause):
    log.write_text(text)
    with pytest.raises(SourceError, match=cause):
        run.read(log)


def test_a_last_line_without_an_ending(log, run):
    append(log, "a,3")
    assert (run.read(log), run.read(log)) == ([3], [])
    append(log, "\r\na,4")
    assert run.read(log) == [4]
    assert run.positions[-1] == f"{log}:5"
    append(log, "5\n")
    with pytest.raises(SourceError, match=r"line 5.*has since grown"):
        run.read(log)


def test_the_dialect_is_stored(tmp_path):
    (path := tmp_path / "a.csv").write_text("k;v\na;1,5\n")
    run = Run(v="number")
    run.read(path)
    append(path, "a;1,234\n")
    assert run.read(path, delimiter="|") == [1.234]


def test_follow(tmp_path):
    run, log = Run(v="number"), tmp_path / "app.log"
    batches = source_of(tmp_path / "*.log", follow=True).read(run.fields, run)
    steps = [
        ("k,", []),
        ("v\na,1", []),
        ("2\n", [12]),
        ('"a\n', []),
        ('b",3\na,4', [3]),
        ("\n", [4]),
    ]
    for text, expected in steps:
        append(log, text)
        assert run.until_idle(batches) == expected
    (tmp_path / "b.log").write_text('{"v": 5}\n{"v": 6')
    assert run.until_idle(batches) == [5]
    append(log, "a,7\n")
    old = log.rename(tmp_path / "app.log.1")
    log.write_text("k,v\na,8\n")
    assert run.until_idle(batches) == [7, 8]
    append(old, "a,9\n")  # its writer has yet to reopen the log
    assert run.until_idle(batches) == [9]
    log.write_text("k,v\n")
    with pytest.raises(SourceError, match="truncated"):
        run.until_idle(batches)


def test_follow_waits_for_files_that_are_half_written(tmp_path):
    run, parquet = Run(v="number"), io.BytesIO()
    pq.write_table(pa.table({"v": [2]}), parquet)
    batches = source_of(tmp_path, follow=True).read(run.fields, run)
    for name, data in {"a.csv.gz": gzip.compress(b"v\n1"), "b.parquet": parquet.getvalue()}.items():
        (tmp_path / name).write_bytes(data[:-10])
        assert run.until_idle(batches) == []
        (tmp_path / name).write_bytes(data)
        assert len(run.until_idle(batches)) == 1
    assert run.rows == [1, 2]


def test_a_slow_pipe_delivers_promptly_and_ticks(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    run, pipe = Run(v="number"), source_of(path)
    samples = pipe.sample()
    assert next(samples) is None  # nobody is writing yet
    with path.open("wb", buffering=0) as writer:
        writer.write(b"k,v\na,1\na,")
        assert next(filter(None, samples)).to_pydict() == {"k": ["a"], "v": ["1"]}
        batches = pipe.read(run.fields, run)
        assert run.take(next(filter(None, batches))) == [1]
        assert next(batches) is None
        writer.write(b"2\na,3")
        assert run.take(next(filter(None, batches))) == [2]
    assert run.until_idle(batches) == [3]


def test_standard_input_always_adds(monkeypatch, caplog):
    run = Run(v="number")
    for data in (b"v\n1\n", gzip.compress(b"v\n1\n")):
        assert "cannot be resumed" not in caplog.text
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
        assert run.read("-") == [1]
    assert "cannot be resumed" in caplog.text
    assert len(run.spans) == 2


def test_progress_reaches_the_end(log):
    files, run = source_of(log), Run(v="number")
    run.drain(files)
    assert files.progress() == (log.stat().st_size,) * 2


def read_pieces(pieces):
    runs = [Run(v="number") for _ in pieces]
    for run, piece in zip(runs, pieces, strict=True):
        run.drain(pickle.loads(pickle.dumps(piece.with_shard("mine"))))
        assert run.drain(piece) == []
    return runs


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("parts", [1, 3])
def test_pieces_hold_each_record_once_and_in_order(tmp_path, kind, parts):
    path = tmp_path / f"a.{kind}"
    if kind == "parquet":
        pq.write_table(pa.table({"v": range(600)}), path, row_group_size=25)
    elif kind == "csv":
        path.write_text(numbered(range(600)).replace("a,", '"a\nb,0\nc",'))
    else:
        path.write_text("".join(f'{{"v": {number}}}\n' for number in range(600)))
    whole = Run(v="number")
    whole.read(path)
    runs = read_pieces(source_of(path).split(parts))
    assert [row for run in runs for row in run.rows] == list(range(600))
    assert [position for run in runs for position in run.positions] == whole.positions
    assert all(0.8 < len(run.rows) * parts / 600 < 1.2 for run in runs)
    [(file_id, span)] = whole.spans.items()
    spans = [run.spans[file_id] for run in runs]
    assert (spans[0].start, spans[-1].end, spans[-1].details) == (0, span.end, span.details)
    assert all(left.end == right.start for left, right in pairwise(spans))


def test_pieces_leave_out_copies_and_what_is_counted(log, run):
    append(log, "a,3\n")
    log.with_name("b.csv.gz").write_bytes(gzip.compress(b"v\n4\n"))
    log.with_name("c.csv").write_text("v\n4\n")
    runs = read_pieces(source_of(log.parent).split(2, run.spans))
    assert [row for run in runs for row in run.rows] == [3, 4]
