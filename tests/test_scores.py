"""Scores: right, calibrated, and each written once."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import stats

import streamfit as sf
from cases import each, named_columns
from streamfit.families.special import log_student_tail


def scored(tmp_path, frame, models, **options):
    sf.fit(frame, models, scores=tmp_path / "scores.jsonl", **options)
    return pd.read_json(tmp_path / "scores.jsonl", lines=True, precise_float=True)


@each()
def test_one_in_a_hundred_falls_below_a_tail_of_one_percent(case, tmp_path):
    columns, model = named_columns(case, case.draw(np.random.default_rng(3), 20_000))
    alerts = (scored(tmp_path, pa.table(columns), model)["tail"][2000:] <= 0.01).mean()
    assert alerts < 0.014
    assert alerts > 0.006 or not case.real


def test_each_record_is_scored_before_it_is_learned(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"key": rng.choice(["a", "b"], 200), "x": rng.normal(size=200)})
    scores = scored(tmp_path, frame, "gaussian(x)", by="key")
    for i in (20, 199):
        past = frame["x"][:i][frame["key"][:i] == frame["key"][i]]
        student = stats.t(len(past) - 1, past.mean(), past.std() * math.sqrt(1 + 1 / len(past)))
        tail = 2 * min(student.cdf(frame["x"][i]), student.sf(frame["x"][i]))
        assert scores["surprise"][i] == pytest.approx(-student.logpdf(frame["x"][i]))
        assert (scores["key"][i], scores["tail"][i]) == (frame["key"][i], pytest.approx(tail))
    assert scores["surprise"][:2].isna().all()


@pytest.mark.parametrize("freedom", [1, 5, 13, 31, 1000, 1e7])
@pytest.mark.parametrize("dimension", [1, 4])
def test_tails_agree_with_scipy(freedom, dimension):
    for squared in (0.01, 1, 9, 30, 900):
        expected = stats.f(dimension, freedom).logsf(squared / dimension)
        assert log_student_tail(squared, freedom, dimension) == pytest.approx(expected, rel=1e-5)


def test_a_far_tail_does_not_saturate_and_names_its_field(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(50_002, 3)), columns=[*"abc"])
    frame.loc[50_000, "c"], frame.loc[50_001, "a"] = 50, 100
    alerts = scored(tmp_path, frame, ["gaussian(a)", "gaussian(b, c)"], threshold=1e-12)
    assert alerts["field"].tolist() == ["c", "a"]
    assert -math.inf < alerts["log10_tail"][1] < alerts["log10_tail"][0] < -500


@pytest.mark.parametrize("size", [50, "50s"])
@pytest.mark.parametrize("family", ["gaussian", "categorical"])
def test_scores_follow_a_window_past_a_change(tmp_path, size, family):
    rng = np.random.default_rng(0)
    values = np.append(rng.integers(0, 3, 300), rng.integers(100, 103, 300))
    frame = pd.DataFrame({"t": np.arange(600), "x": values})
    surprise = scored(tmp_path, frame, f"{family}(x)", time="t", window=size)["surprise"]
    assert surprise[300] > 3.5
    assert surprise[400:].mean() == pytest.approx(surprise[100:300].mean(), abs=0.05)


def test_score_uses_a_frozen_snapshot(cli):
    Path("past.csv").write_text("k,x\na,1\na,2\na,6\n")
    Path("new.csv").write_text("k,x\na,9\na,9\nunknown,9\na,oops\na,\n")
    cli("fit", "past.csv", "--by", "k", "--half-life", "1e12", "-o", "model.parquet")
    result = cli("score", "model.parquet", "new.csv")
    lines = [json.loads(line) for line in result.out.splitlines()]
    surprise = pytest.approx(-stats.t(2, 3, math.sqrt(7 * 4 / 3)).logpdf(9))
    assert [line["surprise"] for line in lines] == [surprise, surprise, None, None]
    assert lines[1]["position"] == "new.csv:3"
    assert "new.csv:5" in result.err
    assert sf.score("model.parquet", "new.csv", threshold=0.5).num_rows == 2


def test_an_uncommitted_tail_is_discarded_and_text_stays_text(cli):
    Path("in.csv").write_text("k,x\n=1+1,1\n")
    command = ("fit", "in.csv", "--by", "k", "--state", "run", "--scores", "scores.csv")
    cli(*command)
    for name, line in [("scores.csv", "in.csv:3,half a li"), ("in.csv", "-5,2\n")]:
        with Path(name).open("a") as file:
            file.write(line)
    cli(*command)
    written = pd.read_csv("scores.csv")
    assert written[["position", "k"]].to_numpy().tolist() == [
        ["in.csv:2", "'=1+1"],
        ["in.csv:3", "-5"],
    ]


def test_frozen_scores_need_no_times_and_give_none_for_new_keys():
    fit = sf.fit({"k": ["a"] * 3, "t": [1, 2, 3], "x": [0, 0, 2]}, "count(x)", by="k", time="t")
    scores = sf.score(fit, {"k": ["a", "a", "b"], "x": [0, -200, 0]}, missing=-200)
    assert scores["surprise"].to_pylist() == [pytest.approx(math.log(2)), None, None]
