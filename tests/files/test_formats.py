"""JSON, Parquet, workbooks, archives, folders and URLs."""

import bz2
import gzip
import json
import lzma
import zipfile
from datetime import UTC, datetime

import fsspec
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from file_runs import BAD, Run, sample_of, source_of
from streamfit import limits
from streamfit.errors import LimitError, SourceError, UsageError
from streamfit_adapters.files import content

DOCUMENTS = [{"id": 'a}",[\\', "at": {"x": 1.5}}, {"id": "b", "at": {"x": None}}, {"at": {"x": 3}}]
ROWS = [('a}",[\\', 1.5), ("b", None), (None, 3)]
JSON_FORMS = {
    "lines": "".join(json.dumps(item) + "\n" for item in DOCUMENTS),
    "lines from Windows": "\ufeff" + "\r\n\r\n".join(map(json.dumps, DOCUMENTS)),
    "lines that end in returns": "\r".join(map(json.dumps, DOCUMENTS)),
    "array": json.dumps(DOCUMENTS),
    "indented array": json.dumps(DOCUMENTS, indent=2),
    "indented objects": "\n".join(json.dumps(item, indent=2) for item in DOCUMENTS),
    "array under a comment": "// exported\n" + json.dumps(DOCUMENTS),
    "other letter case": json.dumps(DOCUMENTS).replace('"id"', '"ID"'),
}


def nested_run():
    return Run(**{"id": "label", "at.x": "number"})


@pytest.mark.parametrize("chunk", [7, 4096])
@pytest.mark.parametrize("form", JSON_FORMS)
def test_json_forms(tmp_path, monkeypatch, form, chunk):
    monkeypatch.setattr(content, "CHUNK_BYTES", chunk)
    (path := tmp_path / "data").write_bytes(JSON_FORMS[form].encode())
    run = nested_run()
    assert run.read(path) == ROWS
    assert (run.rejects, run.read(path)) == ([], [])
    assert [name.lower() for name in sample_of(path).column_names] == ["id", "at.x"]


@pytest.mark.parametrize("spoiler", ["", "{broken\n"])
def test_json_labels_do_not_depend_on_their_neighbours(tmp_path, spoiler):
    labels = {"1": "1", "1.0": "1", '"1"': "1", "true": "true", '"007"': "007", "null": None}
    labels |= {"1e-7": "0.0000001", "1e3": "1000", '[1,"x"]': '[1, "x"]', str(2**70): str(2**70)}
    (path := tmp_path / "a.jsonl").write_text("".join(f'{{"k":{k}}}\n' for k in labels) + spoiler)
    assert Run(k="label").read(path) == list(labels.values())


def test_bad_json_lines_are_rejected_alone(tmp_path):
    deep = '{"v":' + "[" * 100_000 + "]" * 100_000 + "}"
    odd = ['{"v": ', "[1]", '{"v": "x"}', '{"v": NaN}', '{"v": "2"}', "", deep, '{"v":1}{"v":2}']
    odd += ['{"v": 3, "w": "' + "[" * 500 + '"}']
    (path := tmp_path / "a.jsonl").write_text("\n".join(['{"v": 1}'] * 30_000 + odd))
    run = Run(v="number")
    assert run.read(path) == [1] * 30_000 + [BAD, None, 2, 3]
    assert run.positions[-4:] == [f"{path}:{line}" for line in (30_003, 30_004, 30_005, 30_009)]
    reasons = {int(item.position.split(":")[-1]) - 30_000: item.reason for item in run.rejects}
    assert list(reasons) == [1, 2, 7, 8]
    assert "broken JSON" in reasons[1]
    assert f"limit of {limits.JSON_DEPTH}" in reasons[7]


def test_dotted_names_find_flat_and_nested_fields(tmp_path):
    lines = ['{"a.b.c": 1}', '{"a": {"b": {"c": 2}}}', '{"a": {"b.c": 3}}']
    (path := tmp_path / "a.jsonl").write_text("\n".join(lines))
    assert Run(**{"a.b.c": "number"}).read(path) == [1, 2, 3]
    path.write_text("\n".join([*lines, '{"a": 4}']))
    assert Run(**{"a.b.c": "number"}).read(path) == [1, 2, 3, None]


def test_a_json_array_may_gain_elements(tmp_path):
    run, path = nested_run(), tmp_path / "a.json"
    path.write_text(json.dumps(DOCUMENTS[:1], indent=1))
    run.read(path)
    path.write_text(json.dumps([DOCUMENTS[0], 5, *DOCUMENTS[1:]], indent=1))
    assert run.read(path) == ROWS[1:]
    assert [(item.position, item.record) for item in run.rejects] == [(f"{path}:8", "5")]
    assert run.positions == [f"{path}:{line}" for line in (2, 9, 15)]


def test_a_json_array_that_is_cut_short(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(DOCUMENTS)[:-6])
    with pytest.raises(SourceError, match="never closes"):
        nested_run().read(path)


def test_json_fields_past_the_limit(tmp_path):
    (path := tmp_path / "a.jsonl").write_text(
        json.dumps(dict.fromkeys(range(limits.FILE_FIELDS + 1)))
    )
    with pytest.raises(LimitError, match="fields"):
        sample_of(path)


def test_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist(DOCUMENTS), path := tmp_path / "data", row_group_size=2)
    run = nested_run()
    assert sample_of(path).column_names == ["id", "at.x"]
    assert (run.read(path), run.read(path)) == (ROWS, [])
    assert run.positions == [f"{path}:{row}" for row in (1, 2, 3)]
    pq.write_table(pa.Table.from_pylist(DOCUMENTS * 2), path)
    with pytest.raises(SourceError, match="rewritten"):
        run.read(path)


def test_parquet_resumes_inside_a_row_group(tmp_path, monkeypatch):
    monkeypatch.setattr("streamfit_adapters.files.parquet._BATCH_CELLS", 14)
    pq.write_table(pa.table({"v": range(50)}), path := tmp_path / "a.parquet", row_group_size=20)
    run = Run(v="number")
    while batch := next(source_of(path).read(run.fields, run), None):
        run.take(batch)
    assert run.rows == list(range(50))


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    moment = datetime(2026, 2, 1, 10, 30)
    rows = [
        ["Export"],
        [],
        ["k", "t", "v"],
        ["007", moment, 1.5],
        [7, moment],
        ["a,\nb", moment, 2],
    ]
    book.active.append(["Notes on the readings"])
    sheet = book.create_sheet("readings")
    for row in rows:
        sheet.append(row)
    other = book.create_sheet("other")
    other.append(["v"]), other.append([9])
    book.save(path := tmp_path / "a.xlsx")
    seconds, run = moment.replace(tzinfo=UTC).timestamp(), Run(k="label", t="time", v="number")
    assert run.read(path) == [("007", seconds, 1.5), ("7", seconds, None), ("a,\nb", seconds, 2)]
    assert run.read(path) == []
    assert Run(v="number").read(path, sheet="other") == [9]
    with pytest.raises(UsageError, match="did you mean 'other'"):
        run.read(path, sheet="othr")


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files_may_gain_members_but_not_be_cut(tmp_path, suffix):
    compress, run, path = COMPRESSORS[suffix], Run(v="number"), tmp_path / f"a.csv.{suffix}"
    path.write_bytes(first := compress(b"v\n1\n2\n"))
    assert run.read(path) == [1, 2]
    path.write_bytes(first + compress(b"3\n"))
    assert run.read(path) == [3]
    path.write_bytes(first[:-6])
    with pytest.raises(SourceError, match=r"cannot read .*a\.csv"):
        Run(v="number").read(path)


def test_zip(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "v\n1\n")
    assert Run(v="number").read(path) == [1]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", "v\n2\n")
    with pytest.raises(SourceError, match="holds 2 files"):
        Run(v="number").read(path)


def test_folders_and_globs_are_read_in_natural_order(tmp_path, caplog):
    files = {"part-10.csv": "V,k\n3,a\n", "part-2.csv": "k;v\na;2\n", "a/x.jsonl": '{"v": 1}'}
    files |= {
        "empty.csv": "",
        "header.csv": "k,v\n",
        "README.md": "hi",
        "_SUCCESS": "",
        ".x.csv": "v\n9",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert Run(v="number").read(tmp_path) == [1, 2, 3]
    assert "README.md" in caplog.text
    assert Run(v="number").read(tmp_path / "part-*", tmp_path / "part-2.csv") == [2, 3]
    with pytest.raises(SourceError, match=r"part-10\.csv has no field 'w'; its fields are V, k"):
        Run(w="number").read(tmp_path / "part-10.csv")
    with pytest.raises(SourceError, match=r"no such file.*\*\.tsv"):
        source_of(tmp_path / "*.tsv")


def test_a_remote_store(tmp_path):
    store, folder = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe(f"{folder}/a.csv.gz", gzip.compress(b"v\n1\n"))
    with store.open(f"{folder}/b.parquet", "wb") as file:
        pq.write_table(pa.table({"v": [2]}), file)
    store.pipe(f"{folder}/c.csv", b"v\n3\n")
    run = Run(v="number")
    assert run.read(folder) == [1, 2, 3]
    store.pipe(f"{folder}/c.csv", b"v\n3\n4\n")
    assert run.read(f"{folder}/*") == [4]
    assert run.positions[-1] == f"{folder}/c.csv:3"


@pytest.mark.server
def test_a_web_server_and_the_secrets_in_its_urls(tmp_path, web_server):
    (tmp_path / "a.csv").write_text("v\n" + "1\n" * 700_000)
    run, url = Run(v="label"), f"http://user:hunter2@{web_server}/a.csv?token=hunter2"
    assert (len(run.read(url)), run.read(url)) == (700_000, [])
    with pytest.raises(SourceError, match=r"b\.csv") as error:
        run.read(url.replace("a.csv", "b.csv"))
    assert "hunter2" not in f"{run.spans} {run.positions[0]} {error.value}"


@pytest.fixture
def web_server(tmp_path):
    from functools import partial
    from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
    from threading import Thread

    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()
