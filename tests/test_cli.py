"""The command line, as a user drives it."""

import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

import streamfit as sf

READINGS = "sensor,temperature,door\ns10,1,open\ns2,5,open\ns10,2,shut\ns10,6,\n"


@pytest.fixture
def readings(cli):
    Path("readings.csv").write_text(READINGS)
    return "readings.csv"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_the_telosb_motes_and_a_second_run_that_changes_nothing(cli, data):
    path = data / "sensors" / "telosb_singlehop.csv"
    command = ("fit", path, "--by", "mote_id", "--model", "gaussian(temperature)", "--state", "run")
    first = cli(*command, "--json").json
    found = [(m["key"], m["n"], m["params"]["mean"], m["params"]["var"]) for m in first["models"]]
    assert found == [
        ({"mote_id": "1"}, 4417, pytest.approx(27.8710074711), pytest.approx(1.3181962003)),
        ({"mote_id": "2"}, 4417, pytest.approx(27.5927235680), pytest.approx(0.2317280361)),
        ({"mote_id": "3"}, 5039, pytest.approx(27.0515935702), pytest.approx(7.7979321500)),
        ({"mote_id": "4"}, 5041, pytest.approx(27.5548244396), pytest.approx(8.3933318131)),
    ]
    before = contents("run")
    assert cli(*command, "--json").json == first == cli("show", "run", "--json").json
    assert contents("run") == before
    assert (first["records"], first["rejected"]) == (18914, 0)


def test_the_json_document(cli, readings):
    result = cli(
        "fit", readings, "--by", "sensor", "-m", "gaussian( temperature )", "-o", "s", "--json"
    )
    assert result.json["models"][1] == {
        "model": "gaussian(temperature)",
        "key": {"sensor": "s2"},
        "n": 1,
        "missing": 0,
        "params": {"mean": 5, "var": 0, "sample_var": None, "min": 5, "max": 5},
    }
    assert cli("show", "s", "--key", "s2", "--json").json["models"] == result.json["models"][1:]
    assert sf.fit(readings, "gaussian(temperature)", by="sensor").to_dict() == result.json
    assert sf.load("s")["gaussian(temperature)"]["s10"].sample_var == 7


def test_default_models_and_the_fields_left_out(cli):
    rows = [f"2026-01-01 00:{i % 60:02},id{i},{i},{'ab'[i % 2]},\n" for i in range(200)]
    Path("in.csv").write_text("when,id,x,side,note\n" + "".join(rows))
    result = cli("fit", "in.csv", "--state", "run", "--json")
    models = ["gaussian(x)", "categorical(side)", "gaussian(note)"]
    assert [(m["model"], m["key"]) for m in result.json["models"]] == [(m, {}) for m in models]
    assert "left out: when (times), id (over 100 labels)" in result.err
    with Path("in.csv").open("a") as file:
        file.write("2026-01-01 01:00,id,7,a,a remark in a column that was empty\n")
    assert cli("fit", "in.csv", "--state", "run", "--json").json["records"] == 201


def test_the_table_shows_labels_as_plain_text(cli):
    Path("in.csv").write_text("k,x\n[bold]a[/bold],1\n\x1b[31mb,2\n")
    shown = cli("fit", "in.csv", "--by", "k").out
    assert "[bold]a[/bold]" in shown
    assert "\x1b" not in shown


def test_weights_and_missing_tokens(cli):
    Path("in.csv").write_text("x,w\n1,0.25\n3,0.75\n-200.0,1\nMM,1\n9,-1\n")
    result = cli(
        "fit", "in.csv", "--weight", "w", "--missing", "-200", "--missing", "MM", "--json"
    ).json
    model = result["models"][0]
    assert (result["records"], result["rejected"], model["missing"]) == (4, 1, 2)
    assert (model["params"]["mean"], model["params"]["var"]) == (2.5, 0.75)


def test_a_bad_record_is_kept_with_its_place_and_reason_and_changes_no_model(cli):
    Path("in.csv").write_text("k,x,y\na,1,1\na,2,2\nb,9,oops\n,3,3\na,inf,4\na,6,6\na,,0\n")
    result = cli("fit", "in.csv", "--by", "k", "--state", "run", "--json")
    assert [(m["key"], m["n"]) for m in result.json["models"]] == [({"k": "a"}, 3), ({"k": "a"}, 4)]
    kept = [json.loads(line) for line in Path("run/rejects/files.jsonl").read_text().splitlines()]
    assert [(reject["position"], reject["reason"][:2]) for reject in kept] == [
        ("in.csv:4", "y:"),
        ("in.csv:5", "k:"),
        ("in.csv:6", "x:"),
    ]
    assert "3 bad record(s)" in result.err
    strict = cli("fit", "in.csv", "--by", "k", "--strict")
    assert (strict.status, strict.out, "in.csv:4: y: 'oops' is not a number" in strict.err) == (
        1,
        "",
        True,
    )


def test_the_rejects_file_is_bounded_and_says_so(cli, monkeypatch):
    monkeypatch.setattr("streamfit.limits.REJECTS_KEPT", 2)
    Path("in.csv").write_text("x\n" + "1\n2\nbad\n" * 5)
    assert cli("fit", "in.csv", "--state", "run", "--json").json["rejected"] == 5
    lines = Path("run/rejects/files.jsonl").read_text().splitlines()
    assert (len(lines), "only the first 2 of 5" in lines[2]) == (3, True)


def test_a_mostly_bad_source_fails_and_can_be_read_again(cli):
    Path("in.csv").write_text("x\nMM\nMM\n4\n")
    command = ("fit", "in.csv", "-m", "gaussian(x)", "--state", "run", "--json")
    failed = cli(*command)
    assert (failed.status, "most records" in failed.err, "--missing" in failed.err) == (
        1,
        True,
        True,
    )
    assert cli(*command, "--missing", "MM").json["records"] == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-m", "gausian(temperature)"], "did you mean 'gaussian'"),
        (["-m", "gaussian(temprature)"], "did you mean 'temperature'"),
        (["--by", "sensors"], "did you mean 'sensor'"),
        (["-m", "gaussian(temperature"], "expected ',' or ')'"),
        (["-m", "gaussian(temperature, priors=1)"], "the options of gaussian are: prior"),
        (["-m", "poisson(a, b)"], "reads 1 field"),
        (["-m", "__import__('os').system('true')"], "cannot read the model"),
        (["--half-life", "soon"], "a duration such as"),
        (["--half-life", "1h"], "--time"),
        (["--every", "1h"], "needs --state"),
        (["--scores", "readings.csv"], "among the inputs"),
        (["--scores", "s", "-o", "s"], "another output"),
        (["--window", "1M"], "1m for a minute"),
        (["--no-such-option"], "No such option"),
    ],
)
def test_a_wrong_call_exits_with_2_and_names_the_cause(cli, readings, arguments, message):
    result = cli("fit", readings, *arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (["-m", "poisson(temperature)"], "gaussian and poisson"),
        (["-m", "gaussian(temperature, prior=(0, 1, 1, 1))"], "prior is None in one"),
        (["--by", "sensor"], "--by"),
        (["--weight", "temperature"], "--weight"),
        (["--half-life", "10"], "gaussian and decayed"),
    ],
)
def test_a_state_folder_refuses_another_job(cli, readings, change, message):
    cli("fit", readings, "-m", "gaussian(temperature)", "--state", "run")
    result = cli("fit", readings, *change, "--state", "run")
    assert result.status == 1
    assert message in result.err


def test_merge_adds_shards_and_refuses_the_same_records_twice(cli, readings):
    Path("more.csv").write_text("sensor,temperature,door\ns3,0,ajar\ns2,7,shut\n")
    options = ("--by", "sensor", "--json")
    cli("fit", readings, *options, "-o", "a.parquet")
    cli("fit", "more.csv", *options, "--state", "b")
    assert "the result is exact" in cli("merge", "a.parquet", "b", "-o", "all.parquet").err
    assert (
        cli("show", "all.parquet", "--json").json == cli("fit", readings, "more.csv", *options).json
    )
    twice = cli("merge", "all.parquet", "b", "-o", "no.parquet")
    assert (twice.status, "same records" in twice.err, Path("no.parquet").exists()) == (
        1,
        True,
        False,
    )


def test_export_keeps_formulas_as_text(cli):
    Path("in.csv").write_text("k,x,side\n=1+1,-1,<script>\n=1+1,-3,@a\n")
    document = cli("fit", "in.csv", "--by", "k", "-o", "s.parquet", "--json").json
    assert cli("export", "s.parquet", "--to", "json").json == document
    moments, labels = csv.DictReader(io.StringIO(cli("export", "s.parquet", "--to", "csv").out))
    assert (moments["k"], float(moments["mean"])) == ("'=1+1", -2)
    assert json.loads(labels["counts"]) == {"<script>": 1, "@a": 1}


def test_help_and_show_never_load_numba(cli, readings):
    cli("fit", readings, "--state", "run")
    program = (
        "import sys; from streamfit_adapters.cli import run;"
        "sys.exit(run(['--help']) or run(['show', 'run']) or 'numba' in sys.modules)"
    )
    shown = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (shown.returncode, "4 records" in shown.stdout) == (0, True)


@pytest.mark.parametrize("source", ["logs", "logs/*.csv", "**/*.csv"])
def test_scores_may_not_land_among_the_inputs(cli, source):
    Path("logs").mkdir()
    Path("logs/a.csv").write_text(READINGS)
    for target in ("logs/a.csv", "logs/new.csv"):
        with pytest.raises(sf.StreamfitError, match="among the inputs"):
            sf.fit(source, scores=target)
    assert Path("logs/a.csv").read_text() == READINGS


def test_a_run_continues_whose_output_is_only_named_like_an_input(cli, readings):
    Path("out").mkdir()
    command = ("fit", "*.csv", "--state", "run", "--scores", "out/readings.csv", "--json")
    assert cli(*command).json == cli(*command).json


def test_a_new_spelling_of_missing_can_be_added_to_a_state(cli):
    lines = [f"{hour * 3600},{hour}\n" for hour in range(3)]
    Path("in.csv").write_text("t,x\n" + "".join(lines))
    command = ("fit", "in.csv", "--time", "t", "--every", "1h", "--state", "run", "--json")
    cli(*command)
    Path("in.csv").write_text("t,x\n" + "".join(lines) + "20000,7\n" + "20001,MM\n" * 9)
    assert cli(*command).status == 1
    assert len(list(Path("run/snapshots/files").iterdir())) == 2
    assert cli(*command, "--missing", "MM").json["models"][0]["missing"] == 9
    assert "--missing" in cli(*command).err


def test_a_field_in_two_roles_keeps_the_dialect_and_the_spelling(cli):
    Path("in.csv").write_text("day;x\n25/01/2026;1,5\n25/01/2026;007\n25/01/2026;7\n")
    models = ("-m", "gaussian(X)", "-m", "count(x)")
    moments, labels = cli("fit", "in.csv", "--by", "day", "--time", "day", *models, "--json").json[
        "models"
    ]
    assert (moments["key"], moments["params"]["min"]) == ({"day": "25/01/2026"}, 1.5)
    assert labels["params"]["counts"] == {"007": 1, "1,5": 1, "7": 1}
