"""The parsers of specs, durations and snapshot headers give a result or a clear error."""

import contextlib
import copy

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streamfit as sf
from streamfit.records.times import parse_span
from streamfit.registry import BUILT_IN
from streamfit.snapshots.convert import restored, snapshot_of
from streamfit.snapshots.header import FORMAT_VERSION
from streamfit.snapshots.snapshot import Snapshot
from streamfit.spec import parse_spec

OPTIONS = [
    "prior",
    "labels",
    "k",
    "family",
    "order",
    "bandwidth",
    "state",
    "hidden",
    "seed",
    "covariance",
]
VALUES = [
    "0",
    "-1",
    "2",
    "2.5",
    "1e400",
    "nan",
    "99999999999",
    "x",
    "'a b'",
    "true",
    "none",
    "()",
    "(1, 1)",
]
VALUES += ["[[1]]", "(a, b)", "{a: 2}", "{a: x}", "poisson", "categorical"]
ANY_JSON = st.sampled_from(
    [None, -1, 0, 2, 10**30, 0.5, "", "x", "window", [], [1], ["x"], {}, True]
)


@settings(max_examples=500)
@given(st.lists(st.sampled_from([*"()[]{},=:\"' \n\\", "gaussian", "a", "1", "é", "(" * 2000])))
def test_any_text_is_a_spec_or_an_error(pieces):
    try:
        spec = parse_spec("".join(pieces))
    except sf.StreamfitError:
        return
    assert parse_spec(str(spec)).fields == spec.fields or not spec.name.isidentifier()


@settings(max_examples=800)
@given(
    st.sampled_from(sorted(BUILT_IN)),
    st.sampled_from([[], ["a"], ["a", "b"], ["a", "a"], ["'a->b'"]]),
    st.dictionaries(st.sampled_from(OPTIONS), st.sampled_from(VALUES), max_size=2),
)
def test_any_options_build_a_model_or_are_refused(name, fields, options):
    text = f"{name}({', '.join([*fields, *map('='.join, options.items())])})"
    with contextlib.suppress(sf.StreamfitError):
        assert parse_spec(text).build().fields


@settings(max_examples=500)
@given(st.text("0123456789.-e hmsdwin∞_²", max_size=12))
def test_any_text_is_a_duration_or_an_error(text):
    with contextlib.suppress(sf.StreamfitError):
        assert 0 <= parse_span(text, "--every")[0] < 1e15


def paths_in(value):
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (step,)
            yield from ((step, *rest) for rest in paths_in(value[step]))


@pytest.fixture(scope="module")
def snapshot():
    records = [{"k": "a", "x": 1.0, "y": "u"}, {"k": "b", "x": "bad"}, {"k": "b", "x": 2.0}]
    return snapshot_of(sf.fit(records, ["gaussian(x)", "categorical(y, labels=[u])"], by="k"))


@settings(max_examples=500)
@given(data=st.data())
def test_any_header_with_a_valid_checksum_loads_or_is_refused(snapshot, data):
    header = part = copy.deepcopy(msgspec.json.decode(msgspec.json.encode(snapshot.header)))
    *steps, last = data.draw(st.sampled_from(list(paths_in(header))))
    for step in steps:
        part = part[step]
    part[last] = data.draw(ANY_JSON)
    content = bytes(Snapshot(header, snapshot.table).to_bytes())
    with contextlib.suppress(sf.StreamfitError):
        assert restored(Snapshot.from_bytes(content, "fuzzed")) is not None


def test_a_newer_format_says_so(snapshot):
    content = Snapshot({"format": FORMAT_VERSION + 1, "all": "changed"}, snapshot.table).to_bytes()
    with pytest.raises(sf.StreamfitError, match=rf"format version {FORMAT_VERSION + 1}.*upgrade"):
        Snapshot.from_bytes(bytes(content), "newer")


def test_a_snapshot_cannot_name_code_to_run(snapshot):
    header = copy.deepcopy(snapshot.header)
    header.models[0].description["type"] = "os.system"
    with pytest.raises(sf.StreamfitError, match=r"no model 'os\.system'"):
        restored(Snapshot(header, snapshot.table))
