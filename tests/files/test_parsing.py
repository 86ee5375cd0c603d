"""The fast ways through text agree with the careful ones, and with Python."""

import json
import random

import numpy as np
import pytest

from file_runs import Run, values
from streamfit.records.kinds import Kind
from streamfit_adapters.files import stretches
from streamfit_adapters.parsing import json_lines

FIELDS = {"k": Kind.LABEL, "at.x": Kind.NUMBER, "t": Kind.TIME, "absent": Kind.NUMBER}
SCALARS = [
    *"1 -1 0 -0 01 1.50 -0.0 1. .5 1e3 1E+2 1e 1e999 - 0.1234567890123456789 +1".split(),  # noqa: SIM905
    *("true", "false", "null", "NaN", "Infinity", "nul", "12345678901234567890123"),
    *('""', '"a"', '"7"', '"é"', '"a longer piece of text"', '"\t"', '"a', '"a":1', '1,"k":2'),
    *(r'"\n"', r'"\u00e9"', r'"\ud800"', r'"\x"', r'"\u00g0"', r'"\""', r'"\"', "[1]", "{}"),
]
SHAPES = [
    '{"k":%s,"at":{"x":%s},"t":%s,"other":%s}',
    ' {"other": [%s, {"k": %s}], "at.x": %s, "\\u006b": %s}\r',
    '{"k":%s,"k":%s,"at.x":%s,"at":{"x":%s}}',
]


def json_text(chance, count):
    lines = []
    for _ in range(count):
        cells = (chance.choice(SCALARS) if chance.random() < 0.15 else "5" for _ in range(4))
        line = bytearray((chance.choice(SHAPES) % tuple(cells)).encode())
        if chance.random() < 0.1:
            at = chance.randrange(len(line))
            line[at : at + chance.randrange(3)] = chance.choice([b"", b"\n", b"}", b" ", b"\0"])
        lines.append(bytes(line) + b"\n")
    return b"".join(lines)


def as_read(text):
    table, lines, bad = json_lines.parse_json_lines(text, FIELDS)
    columns = [values(table[name], kind) for name, kind in FIELDS.items()]
    return list(zip(lines.tolist(), *columns, strict=True)), bad


@pytest.mark.parametrize("seed", range(3))
def test_json_shapes_read_as_the_decoder_does(monkeypatch, seed):
    text = json_text(random.Random(seed), 3000)
    by_shape = as_read(text)
    _, undone = json_lines._by_shape(text, json_lines.line_breaks(text), FIELDS)
    assert len(undone) < 2500
    monkeypatch.setattr(json_lines, "_ATTEMPTS", 0)
    assert by_shape == as_read(text)


@pytest.mark.parametrize(
    "odd",
    [
        b'{"k":1}{"k":2}\n{"k":[{}\n,{}]}',
        b'{"k":1}{"k":2}\n{"k":\n{}}',
        b'{"z":"\xff"}',
        b'{"z":%b}' % (b"[" * 100 + b"]" * 100),
    ],
)
def test_bad_json_lines_cannot_hide_among_good_ones(odd):
    good = json.dumps({"z": "z"}).replace(" ", "").encode() + b"\n"
    rows, bad = as_read(good * 300 + odd + b"\n")
    assert (len(rows), len(bad)) == (300, odd.count(b"\n") + 1)


def test_short_decimals_round_as_python_does(tmp_path):
    chance, cells = random.Random(0), ["0", "-0", "5.", ".5", "-.5", "9999999999999999"]
    for _ in range(3000):
        digits = "".join(chance.choices("0123456789", k=chance.randint(1, 15)))
        point = chance.randint(0, len(digits))
        cells.append(chance.choice(["", "-"]) + f"{digits[:point]}.{digits[point:]}".rstrip("."))
    text = "".join(f"{cell},a\n" for cell in cells).encode()
    dialect = stretches.Dialect(",", 0, ("x", "k"), 2, 0)
    (stretch,) = stretches.cut_stretches(text, dialect, final=True).notes
    np.testing.assert_array_equal(stretch.cells.numbers([0])[0], list(map(float, cells)))
    for word in ("-", ".", "1.2.3", "1.2345678.9", "1-2", "12345678:", "/", "1é", "--1"):
        (stretch,) = stretches.cut_stretches(f"{word},a\n".encode(), dialect, final=True).notes
        assert stretch.cells.numbers([0]) == [None]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_odd_csv_lines_keep_their_places(tmp_path, ending):
    odd = {"": None, ",": None, "#note": None, "short": "bad", "a,1,2": "bad", "b,7,,": ("b", 7)}
    chance, lines, rows, bad = random.Random(1), ["k,v"], {}, []
    for number in range(2, 5000):
        line = chance.choice(list(odd)) if number % 90 in (50, 51) else f'"key{number}",{number}'
        lines.append(line)
        if (row := odd.get(line, (f"key{number}", number))) == "bad":
            bad.append(number)
        elif row:
            rows[number] = row
    (path := tmp_path / "a.csv").write_bytes(ending.join(lines).encode())
    run = Run(k="label", v="number")
    assert run.read(path) == list(rows.values())
    assert run.positions == [f"{path}:{number}" for number in rows]
    assert [reject.position for reject in run.rejects] == [f"{path}:{number}" for number in bad]
