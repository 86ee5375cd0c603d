"""Data frames, Arrow data and iterables as sources."""

import logging
from collections import namedtuple

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import datasets

import streamfit as sf
from streamfit.errors import BadRecordError, SourceError, UsageError

COLUMNS = {"site": ["a", "b", "a", "a", "b"], "x": [1.0, 10.0, 2.0, None, 30.0]}
TABLE = pa.table(COLUMNS)
Reading = namedtuple("Reading", list(COLUMNS))


def one_dict_refilled():
    row = {}
    for values in TABLE.to_pylist():
        row.update(values)
        yield row


FORMS = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "batches": lambda: iter(TABLE.to_batches(2)),
    "reader": lambda: TABLE.to_reader(2),
    "columns": lambda: COLUMNS,
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas index": lambda: pd.DataFrame(COLUMNS).set_index("site"),
    "pandas categories": lambda: pd.DataFrame(COLUMNS).astype({"site": "category"}),
    "pandas chunks": lambda: [pd.DataFrame(COLUMNS)[:2], pd.DataFrame(COLUMNS)[2:]],
    "polars": lambda: pl.DataFrame(COLUMNS),
    "polars categories": lambda: pl.DataFrame(COLUMNS).cast({"site": pl.Categorical}),
    "polars lazy": lambda: pl.LazyFrame(COLUMNS),
    "duckdb": lambda: duckdb.from_arrow(TABLE),
    "dicts": TABLE.to_pylist,
    "named tuples": lambda: [Reading(**row) for row in TABLE.to_pylist()],
    "generator": one_dict_refilled,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_fit(form):
    fit = sf.fit(FORMS[form](), by="site")
    a, b = fit["gaussian(x)"]["a"], fit["gaussian(x)"]["b"]
    assert (fit.records, a.n, a.missing, a.mean, b.mean) == (5, 2, 1, 1.5, 20)


def test_a_river_dataset_has_its_target_in_y():
    pairs = list(datasets.Phishing())
    fit = sf.fit(datasets.Phishing(), ["gaussian(https)", "count(y)"])
    assert fit["gaussian(https)"].mean == pytest.approx(np.mean([x["https"] for x, _ in pairs]))
    assert fit["count(y)"].counts["true"] == sum(y for _, y in pairs)
    assert sf.fit([({"y": 1, 0: 5}, 2)]).keys() == {"gaussian(y)", "gaussian(0)", "gaussian(y_)"}


def test_nested_fields_have_dotted_names():
    rows = [{"at": {"x": 1}}, {"at": {"x": 3}}]
    for data in (rows, pl.DataFrame(rows)):
        assert sf.fit(data, 'gaussian("at.x")').to_dict()["models"][0]["params"]["mean"] == 2


def test_long_inputs_keep_their_order_and_positions():
    labels = ["a", "b", "c"] * 100_000
    weights = np.ones(len(labels))
    weights[-1] = -1
    table = pa.table({"s": labels, "w": weights})
    for data, count in ((table, 300_000), (table[-30_000:].to_pylist(), 30_000)):
        fit = sf.fit(data, "markov(s)", weight="w")
        assert fit["markov(s)"].counts["c"] == {"a": count // 3 - 1}
        assert [reject.position for reject in fit.rejects] == [f"records[{count - 1}]"]


def test_bad_records_are_rejected_where_they_stand():
    rows = [{"x": 1}, "junk", {"x": "two"}, {"x": 3.0}, {}, {"x": "5"}]
    fit = sf.fit(rows, "gaussian(x)")
    assert (fit["gaussian(x)"].mean, fit["gaussian(x)"].missing) == (3, 1)
    assert [reject.position for reject in fit.rejects] == ["records[1]", "records[2]"]
    mixed = pd.DataFrame({"x": [1, "two", 3.0, "5"]})
    assert sf.fit(mixed, "gaussian(x)")["gaussian(x)"].mean == 3
    with pytest.raises(BadRecordError, match=r"records\[1\]"):
        sf.fit(mixed, "gaussian(x)", strict=True)


def test_a_state_adds_each_call_and_says_so(tmp_path, caplog):
    sf.fit(TABLE, "gaussian(x)", state=tmp_path)
    with caplog.at_level(logging.WARNING, "streamfit"):
        assert sf.fit(TABLE, "gaussian(x)", state=tmp_path).records == 10
    assert "cannot be resumed" in caplog.text


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (5, UsageError, "a source is"),
        ([], UsageError, "empty list"),
        ([1.0, 2.0], UsageError, "name their fields"),
        (np.ones((3, 2)), UsageError, "name their fields"),
        (pl.Series("x", [1.0]), UsageError, "named fields"),
        ({"x": [1], "y": [1, 2]}, UsageError, "differ in length"),
        ([{"z": 1}], UsageError, "no field 'x'"),
        ([TABLE, TABLE.drop(["x"])], SourceError, "no field 'x'"),
        (pd.DataFrame([[1, 2]], columns=["x", "x"]), SourceError, "several fields"),
    ],
)
def test_what_holds_no_such_records_is_refused(data, error, message):
    with pytest.raises(error, match=message):
        sf.fit(data, "gaussian(x)")


def test_no_records_give_an_empty_model():
    for data in (iter([]), TABLE[:0]):
        assert sf.fit(data, "gaussian(x)")["gaussian(x)"].n == 0
