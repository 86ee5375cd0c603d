"""Reading BIF files, as tools write them and as accidents leave them."""

import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamfit as sf
from networks import chances
from streamfit import limits
from streamfit.errors import LimitError, UsageError
from streamfit.families.network import bif

CLEAN = """network garden { }
variable rain { type discrete [ 2 ] { no, yes }; }
variable hose { type discrete [ 2 ] { off, on/auto }; }
variable wet { type discrete [ 2 ] { no, yes }; }
probability ( rain ) { table 0.8, 0.2; }
probability ( hose ) { table 0.5, 0.5; }
probability ( wet | rain, hose ) {
  (no, off) 1, 0;
  (no, on/auto) 0.3, 0.7;
  (yes, off) 0.1, 0.9;
  (yes, on/auto) 0.1, 0.9;
}
"""
WET = CLEAN[CLEAN.index("  (no, off)") : -2]


def loaded(folder, text, encoding="utf-8", **options):
    (folder / "net.bif").write_bytes(text.encode(encoding))
    return sf.BayesianNetwork.from_bif(folder / "net.bif", **options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "// by hand\n" + CLEAN.replace("table", "/* a\n{comment} */ table"),
        CLEAN.replace("};", '}; property "position = (1, 2)";').replace("{ }", "{ property x; }"),
        re.sub(r"\b(rain|wet|no|yes)\b", r'"\1"', CLEAN).replace(",", " ").replace("|", ""),
        CLEAN.replace(WET, "table 1 .3 .1 .1 0 .7 9e-1 .9;"),
        CLEAN.replace(WET, "default 0.1, 0.9; (no, on/auto) 0.3, 0.7; (no, off) 1, 0;"),
        CLEAN.replace("variable", "VARIABLE").strip(),
    ],
)
def test_dialects_give_the_same_network(text, tmp_path):
    net = loaded(tmp_path, text, ess=1)
    assert net.describe() == loaded(tmp_path, CLEAN, ess=1).describe()
    assert chances(net.cpts)["wet", (("hose", "on/auto"), ("rain", "no")), "yes"] == pytest.approx(
        0.7
    )


def test_the_tables_are_a_prior_only_when_given_a_weight(tmp_path):
    assert loaded(tmp_path, CLEAN).query("rain") == {"no": 0.5, "yes": 0.5}
    hiding = loaded(tmp_path, CLEAN, ess=10, hidden={"rain": 2})
    assert hiding.fields == ("hose", "wet")
    assert hiding.query("rain") == pytest.approx({"no": 0.8, "yes": 0.2})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.8, 0.2", "0.8, x", "net.bif: line 5: expected a number or ';', not 'x'"),
        ("0.8, 0.2", "0.8, 0.8", "do not sum to 1"),
        ("0.8, 0.2", "nan, 1", "do not sum to 1"),
        ("0.8, 0.2", "1", "needs 2 chances"),
        ("[ 2 ] { off", "[ 3 ] { off", "as many distinct labels"),
        ("| rain", "| rian", "no variable 'rian'; did you mean 'rain'"),
        ("| rain", "| hose", "twice"),
        ("(no, off) 1, 0;", "", r"in the row \(no, off\)"),
        ("(no, off) 1, 0;", "(no, off) 1, 0; (no, up) 1, 0;", "unknown labels"),
        ("(no, off)", "(yes, off)", "only once"),
        ("( rain ) { table", "( rain | wet ) { default", "a cycle"),
        ("probability ( hose ) { table 0.5, 0.5; }", "", "no probability block"),
        ("variable hose", "variable rain", "line 3"),
        (CLEAN, "", "no variable is declared"),
        (CLEAN, '<?xml version="1.0"?>', "expected network, variable or probability"),
    ],
)
def test_a_faulty_file_is_a_clear_error(old, new, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        loaded(tmp_path, CLEAN.replace(old, new), ess=1)


def test_an_unreadable_file_is_a_clear_error(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        sf.BayesianNetwork.from_bif(tmp_path / "absent.bif")
    with pytest.raises(UsageError, match="utf-8"):
        loaded(tmp_path, CLEAN, "utf-16")


def test_sizes_past_the_limits_are_refused(tmp_path, monkeypatch):
    names = [f"v{i}" for i in range(60)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    text += "".join(f"probability ({name}) {{ table 1, 0; }}" for name in names[1:])
    with pytest.raises(LimitError, match="chances"):
        bif.parse(text + f"probability (v0 | {', '.join(names[1:])}) {{ default 1, 0; }}")
    monkeypatch.setattr(limits, "BIF_CHARACTERS", 100)
    with pytest.raises(LimitError, match="100 characters"):
        loaded(tmp_path, CLEAN)


PIECES = re.findall(r"[\w./]+|\s+|.", CLEAN)
STRAYS = st.sampled_from([*PIECES, '"', '""', "/*", "//", "property", "default", "-1", "inf", "\0"])
EDIT = st.tuples(st.integers(0, len(PIECES)), st.integers(0, 3), STRAYS | st.text(max_size=3))


@settings(max_examples=150)
@given(edits=st.lists(EDIT, min_size=1, max_size=3), cut=st.none() | st.integers(0, len(CLEAN)))
def test_a_damaged_file_gives_a_network_or_a_clear_error(edits, cut, tmp_path):
    pieces = PIECES.copy()
    for at, dropped, stray in edits:
        pieces[at : at + dropped] = [stray]
    with suppress(UsageError):
        net = loaded(tmp_path, "".join(pieces)[:cut], ess=1)
        for rows in net.cpts.values():
            assert [sum(row["probs"].values()) for row in rows] == pytest.approx([1] * len(rows))
