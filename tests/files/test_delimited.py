"""Tables as people save them."""

import csv
import io
import random
from datetime import UTC, datetime

import pytest

from file_runs import BAD, Run, sample_of
from streamfit import limits
from streamfit.errors import LimitError, SourceError, UsageError
from streamfit_adapters.files import FileOptions, content

ROWS = [("north", 20.5, 1), ("south", -3.25, 2), ("north", 7, 3)]
CLEAN = "site,temp,n\nnorth,20.5,1\nsouth,-3.25,2\nnorth,7,3\n"
HEADER, BODY = CLEAN.split("\n", 1)
FORMS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "single spaces": CLEAN.replace(",", " "),
    "aligned": " site    temp  n\n north   20.5  1\n south  -3.25  2  \n north      7  3\n",
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas, aligned": CLEAN.replace(",", "  ").replace(".", ","),
    "decimal commas, quoted": 'site,temp,n\nnorth,"20,5",1\nsouth,"-3,25",2\nnorth,7,3\n',
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "title": "Logger export\n\n" + CLEAN,
    "title with commas": "Export of March 3, 2026, by site\n" + CLEAN,
    "title with one comma": "Station,41002\n" + CLEAN,
    "title, padded": "Logger export,,\nSerial,1234,\n,,\n" + CLEAN,
    "title as wide as the table": "Logger,Mk II,2026\n\n" + CLEAN,
    "comments": "# made by a logger, v2, today\n#\n" + CLEAN + "# the end\n",
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": f"\n{HEADER}\n\n" + BODY.replace("\n", "\n,,\n") + "\n  \n",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "empty column in the records": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "empty column in the header": f"{HEADER},\n{BODY}",
    "empty first column": "".join(f",{line}\n" for line in CLEAN.split()),
    "no final newline": CLEAN.rstrip(),
    "spaces around cells": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "quoted and spaced": "".join('"' + line.replace(",", '", "') + '"\n' for line in CLEAN.split()),
    "upper-case header": f"{HEADER.upper()}\n{BODY}",
    "# header": "#" + CLEAN,
    "# header and units": f"# {HEADER}\n# -,degC,count\n{BODY}",
    "row names": '"site","temp","n"\n"1","north",20.5,1\n"2","south",-3.25,2\n"3","north",7,3\n',
    "row names, spaces": '"site" "temp" "n"\n"1" north 20.5 1\n"2" south -3.25 2\n"3" "north" 7 3',
    "index column": ",site,temp,n\n0,north,20.5,1\n1,south,-3.25,2\n2,north,7,3\n",
    "other order": "n,temp,site\n1,20.5,north\n2,-3.25,south\n3,7,north\n",
}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "t.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_records(saved, form):
    run, path = Run(site="label", temp="number", n="number"), saved(FORMS[form])
    assert run.read(path) == ROWS
    assert run.rejects == []
    assert sorted(name.lower() for name in sample_of(path).column_names) == ["n", "site", "temp"]
    assert run.read(path) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1\n\n2\n", {"x": ["1", "2"]}),
        ("x\n20,5\n21,25\n", {"x": ["20.5", "21.25"]}),
        ("city\nNew York\nSan Jose\n", {"city": ["New York", "San Jose"]}),
        ("Beach Name\nOhio Beach\nOak Beach\n", {"Beach Name": ["Ohio Beach", "Oak Beach"]}),
        ("1\n2\n", {"column_1": ["1", "2"]}),
        ("a,1.5\nb,2.5\n", {"column_1": ["a", "b"], "column_2": ["1.5", "2.5"]}),
        ("0,1\n5.5,6\n", {"0": ["5.5"], "1": ["6"]}),
        ("id,2025\na,3\nb,4\n", {"id": ["a", "b"], "2025": ["3", "4"]}),
        ("#a,b\nx,y\nz,y\n", {"a": ["x", "z"], "b": ["y", "y"]}),
        ("colour,n\n#f00,1\n#0f0,2\n", {"colour": ["#f00", "#0f0"], "n": ["1", "2"]}),
        ("colour,n\n#f00,1\nred,2\n", {"colour": ["#f00", "red"], "n": ["1", "2"]}),
        ("x,x,x_2\n1,2,3\n", {"x": ["1"], "x_3": ["2"], "x_2": ["3"]}),
        (
            "at        x\n1 May   2.5\n2 May   3.5\n",
            {"at": ["1 May", "2 May"], "x": ["2.5", "3.5"]},
        ),
        ('"a\nb",c\nx^,1\n', {"a\nb": ["x^"], "c": ["1"]}),
        ("k,v\na,oops\nb,1\nc,2\n", {"k": ["a", "b", "c"], "v": ["oops", "1", "2"]}),
        ("k,v\na,1,9\nb,2\n", {"k": ["b"], "v": ["2"]}),
    ],
)
def test_small_tables(saved, text, expected):
    assert sample_of(saved(text)).to_pydict() == expected


def test_labels_stay_as_written(saved):
    labels = ["NA", "None", "EU", "007", "7", "7.0", "1,5", " padded ", '5" pipe']
    path = saved('k;v\nNA;1\nNone;1\nEU;1\n007;1\n7;1\n7.0;1\n1,5;1\n" padded ";1\n5" pipe;1\n')
    assert Run(k="label").read(path) == labels


def test_an_exact_name_wins(saved):
    assert Run(mm="number", MM="number").read(saved("MM,mm\n8,15\n")) == [(15, 8)]


@pytest.mark.parametrize("filler", ["1", ""])
@pytest.mark.parametrize(("delimiter", "last"), [(",", "2.5"), (";", "2,5")])
def test_a_late_fraction_is_not_lost(saved, monkeypatch, filler, delimiter, last):
    monkeypatch.setattr(content, "CHUNK_BYTES", 2**17)
    path = saved(f"k,v\n{f'a,{filler}{chr(10)}' * 100_000}a,".replace(",", delimiter) + last)
    assert Run(v="number").read(path)[-2:] == [1 if filler else None, 2.5]


def test_a_missing_number_matches_with_a_decimal_comma(saved):
    assert Run(["-200"], v="number").read(saved("k;v\na;-200,0\na;1,5\n")) == [None, 1.5]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1,234", "2,5"], {}, [1.234, 2.5]),
        (["1,234", "2.5"], {}, [1234, 2.5]),
        (["1,234", "1,234,567"], {}, [1234, 1234567]),
        (["1.234,5", "1.234", "1 234,5"], {}, [1234.5, 1234, 1234.5]),
        (["0,234", "1,234"], {}, [0.234, 1.234]),
        (["1.5", "2.5", "3,5"], {}, [1.5, 2.5, BAD]),
        (["1,234"], {"decimal": ","}, [1.234]),
        (["1,234"], {"decimal": "."}, [1234]),
        (["1.234"], {"decimal": ","}, [1234]),
    ],
)
def test_decimal_marks(saved, cells, options, expected):
    path = saved("k;v\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert Run(v="number").read(path, **options) == expected


def test_a_lone_comma_is_refused_only_where_it_matters(saved):
    path = saved("v;w\n1,234;1\n5,678;2\n")
    assert Run(w="number").read(path) == [1, 2]
    with pytest.raises(SourceError, match=r"1,234.*--decimal"):
        Run(v="number").read(path)


def day(month, date):
    return datetime(2026, month, date, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["01/02/2026", "13/02/2026"], {}, [day(2, 1), day(2, 13)]),
        (["1/2/26 12:00 AM", "1/13/26 1:00 PM"], {}, [day(1, 2), day(1, 13) + 13 * 3600]),
        (["01.02.2026"], {}, [day(2, 1)]),
        (["01/01/2026"], {}, [day(1, 1)]),
        (["01/02/2026"], {"day_first": True}, [day(2, 1)]),
        (["01/02/2026", "13/02/2026"], {"day_first": False}, [day(1, 2), BAD]),
        (["20260201", "202602010100"], {}, [day(2, 1), day(2, 1) + 3600]),
        (["032/2026", "?!"], {"time_format": "%j/%Y"}, [day(2, 1), BAD]),
    ],
)
def test_dates(saved, cells, options, expected):
    path = saved("t,v\n" + "".join(f"{cell},1\n" for cell in cells))
    assert Run(t="time").read(path, **options) == expected


def test_the_order_of_a_date_is_sought_in_the_whole_file_and_kept(saved, monkeypatch):
    monkeypatch.setattr(content, "CHUNK_BYTES", 256)
    text = "t,v\n" + "01/02/2026,1\n" * 50
    run = Run(t="time")
    with pytest.raises(SourceError, match=r"01/02/2026.*--day-first"):
        run.read(saved(text))
    assert run.read(saved(text + "13/02/2026,1\n")) == [day(2, 1)] * 50 + [day(2, 13)]
    assert run.read(saved(text + "13/02/2026,1\n01/03/2026,1\n")) == [day(3, 1)]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(saved, encoding):
    path = saved("k,v\nZürich,1\n".encode(encoding))
    with pytest.raises(SourceError, match="--encoding"):
        Run(v="number").read(path)
    assert Run(k="label").read(path, encoding=encoding) == ["Zürich"]


def test_a_late_byte_that_is_not_utf8(saved):
    with pytest.raises(SourceError, match="--encoding"):
        Run(k="label").read(saved(b"k,v\n" + b"a,1\n" * 30_000 + b"\xfc,1\n"))


def test_bad_rows_are_rejected_alone_and_by_line(saved):
    path = saved('k,v\na,1\nb\nc,2,3\n"d\nd",4\n"e,5\nf,six\n\ng,7\n"h"x,8\ni,9')
    run = Run(k="label", v="number")
    assert run.read(path) == [("a", 1), ("d\nd", 4), ("f", BAD), ("g", 7), ("i", 9)]
    assert run.positions == [f"{path}:{line}" for line in (2, 5, 8, 10, 12)]
    assert [(reject.position, reject.reason, reject.record) for reject in run.rejects] == [
        (f"{path}:3", "1 field where the header has 2", "b"),
        (f"{path}:4", "3 fields where the header has 2", "c,2,3"),
        (f"{path}:7", "a stray quote", '"e,5'),
        (f"{path}:11", "a stray quote", '"h"x,8'),
    ]


def test_a_quote_that_never_closes_costs_one_line(saved):
    run = Run(v="number")
    assert len(run.read(saved('k,v\na,1\n"a,1\n' + "a,1\n" * 300_000))) == 300_001
    assert len(run.rejects) == 1


def test_two_stray_quotes_that_pair_up_are_pointed_out(saved, caplog):
    assert Run(v="number").read(saved('k,v\n"a,1\nb,2\nc",3\nd,4\n')) == [3, 4]
    assert "stray quote" in caplog.text


@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_the_standard_library_at_any_block_size(saved, monkeypatch, seed):
    chance = random.Random(seed)
    monkeypatch.setattr(content, "CHUNK_BYTES", chance.choice([40, 150, 1000]))
    pieces = ["a", "é", "b c", ",", '"', "\n", "#"][: chance.randint(2, 7)]
    rows = [
        ["".join(chance.choices(pieces, k=chance.randint(1, 5))) for _ in "xyz"] for _ in range(60)
    ]
    text = io.StringIO()
    quoting, ending = (
        chance.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        chance.choice(["\n", "\r\n"]),
    )
    csv.writer(text, quoting=quoting, lineterminator=ending).writerows(["xyz", *rows])
    found = Run(x="label", y="label", z="label").read(saved(text.getvalue()))
    assert found == [tuple(row) for row in rows]


@pytest.mark.parametrize("digits", [15, 19])
def test_numbers_are_rounded_as_python_rounds_them(saved, digits):
    chance, cells = random.Random(digits), ["-0", "5.", ".5", "007"]
    for _ in range(3000):
        cell = "".join(chance.choices("0123456789", k=chance.randint(1, digits)))
        point = chance.randint(0, len(cell))
        cells.append(f"{chance.choice(['', '-'])}{cell[:point]}.{cell[point:]}")
    assert Run(v="number").read(saved("v\n" + "\n".join(cells))) == list(map(float, cells))


@pytest.mark.parametrize(
    ("cell", "value"), [("-", None), (".", None), ("1.2.3", BAD), ("1-2", BAD)]
)
def test_near_numbers(saved, cell, value):
    assert Run(v="number").read(saved(f"v\n1\n{cell}\n")) == [1, value]


def test_joined_files_repeat_their_header(saved):
    path = saved(CLEAN + CLEAN + "site,1,1\n")
    assert Run(site="label").read(path) == ["north", "south", "north"] * 2 + ["site"]
    assert Run(n="number").read(path) == [1, 2, 3, 1, 2, 3, 1]


def test_odd_lines_among_many_regular_ones(saved):
    lines = [f"a-rather-long-label-{number},{number}" for number in range(20_000)]
    lines[5], lines[9000], lines[9001], lines[19_999] = "x", '"y\n", 9000', "", "z,1,2"
    run, path = Run(k="label", v="number"), saved("k,v\n" + "\n".join(lines))
    kept = [number for number in range(19_999) if number not in (5, 9001)]
    assert run.read(path) == [("y\n" if n == 9000 else f"a-rather-long-label-{n}", n) for n in kept]
    assert run.positions == [f"{path}:{n + 2 + (n > 9000)}" for n in kept]
    assert [reject.position for reject in run.rejects] == [f"{path}:7", f"{path}:20002"]


def test_spreadsheet_days_are_pointed_out(saved, caplog):
    path = saved("t,v\n46054.5,1\n")
    assert Run(t="time").read(path) == [46054.5]
    assert "--time-format excel" in caplog.text
    assert Run(t="time").read(path, time_format="excel") == [day(2, 1) + 43200]


def test_options_settle_what_is_not_worked_out(saved):
    path = saved("a:b\nc:d\n1:2\n")
    assert sample_of(path, delimiter=":", skip_lines=1).to_pydict() == {"c": ["1"], "d": ["2"]}
    assert sample_of(path, delimiter=":", header=False)["column_2"].to_pylist() == ["b", "d", "2"]
    assert sample_of(saved("5,6\n1,2\n"), header=True).column_names == ["5", "6"]


@pytest.mark.parametrize(
    "options",
    [
        {"format": "xml"},
        {"delimiter": "ab"},
        {"decimal": ";"},
        {"encoding": "hex"},
        {"skip_lines": -1},
    ],
)
def test_wrong_options(options):
    with pytest.raises(UsageError, match="--" + next(iter(options)).replace("_", "-")):
        FileOptions(**options)


@pytest.mark.parametrize("before", ["", "k,v\n", "k,v\n" + "a,1\n" * 20, '{"v": 1}\n', '[{"v": "'])
def test_a_line_past_the_limit(saved, before):
    with pytest.raises(LimitError, match=r"t\.csv.*longer than the limit"):
        Run(v="number").read(saved(before + "x" * (limits.LINE_BYTES + 1) + "\n"))


def test_fields_past_the_limit(saved):
    line = ",".join(f"f{index}" for index in range(limits.FILE_FIELDS + 1))
    with pytest.raises(LimitError, match="fields"):
        sample_of(saved(f"{line}\n{line}\n"))
