"""Files through the command line, public sensor feeds among them."""

from pathlib import Path

import pytest


def only(document):
    [model] = document["models"]
    return model


def test_a_buoy_with_aligned_columns(cli, data):
    path = data / "sensors/ndbc_41002_realtime.txt"
    result = cli("fit", path, "-m", "gaussian(PRES)", "--missing", "MM", "--json").json
    assert (result["records"], result["rejected"], only(result)["n"]) == (6560, 0, 6532)
    assert only(result)["params"]["mean"] == pytest.approx(1017.199295774648, rel=1e-13)


def test_beaches_with_twelve_hour_times(cli, data):
    path = data / "sensors/chicago_beach_water_sensors.csv"
    options = ["-m", 'gaussian("Wave Height")', "--missing", "-99999.992", "--missing", "-100000"]
    result = cli("fit", path, *options, "--time", "Measurement Timestamp", "--json").json
    assert (result["records"], result["rejected"]) == (34_917, 6)
    assert only(result)["params"]["mean"] == pytest.approx(0.17346, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "time", "field", "records"),
    [
        ("occupancy_datatraining.txt", "date", "Temperature", 8143),
        ("nab_machine_temperature.csv", "timestamp", "value", 22_695),
        ("telosb_singlehop.csv", "reading", "temperature", 18_914),
    ],
)
def test_feeds_agree_with_pandas(cli, data, name, time, field, records):
    import pandas as pd

    path = data / "sensors" / name
    result = cli("fit", path, "--time", time, "--json").json
    assert (result["records"], result["rejected"]) == (records, 0)
    [model] = [model for model in result["models"] if model["model"] == f"gaussian({field})"]
    assert model["params"]["mean"] == pytest.approx(pd.read_csv(path)[field].mean(), rel=1e-12)


def test_default_models_see_through_decimal_commas(cli):
    Path("a.csv").write_text("\ufeffOrt;Tag;Grad\nNA;1/2/26;1,5\nNA;2/2/26;-200,0\nEU;3/2/26;2,5\n")
    models = cli("fit", "a.csv", "--missing", "-200", "--json").json["models"]
    params = {model["model"]: model["params"] for model in models}
    assert list(params) == ["categorical(Ort)", "gaussian(Grad)"]
    assert params["categorical(Ort)"]["counts"] == {"NA": 2, "EU": 1}
    assert params["gaussian(Grad)"]["mean"] == 2


def test_a_state_inside_the_folder_is_not_data(cli):
    Path("a.csv").write_text("v\n1\n2\nx\n")
    for _ in range(2):
        assert cli("fit", ".", "--state", "run", "--json").json["records"] == 2


def snapshot(cli, name, numbers, output):
    Path(name).write_text("v\n" + "".join(f"{number}\n" for number in numbers))
    assert cli("fit", name, "-o", output).status == 0


@pytest.mark.parametrize(("later", "lines"), [("a.csv", 2), ("renamed.csv", 500)])
def test_two_readings_of_a_file_that_grew_do_not_merge(cli, later, lines):
    snapshot(cli, "a.csv", range(lines), "1.parquet")
    snapshot(cli, later, range(lines + 3), "2.parquet")
    result = cli("merge", "2.parquet", "1.parquet", "-o", "3.parquet")
    assert (result.status, "same records" in result.err) == (1, True)


@pytest.mark.parametrize("ending", [[-1], [-1, -2]])
def test_files_that_only_begin_alike_merge(cli, ending):
    snapshot(cli, "a.csv", range(12), "1.parquet")
    snapshot(cli, "b.csv", [*range(11), *ending], "2.parquet")
    assert cli("merge", "1.parquet", "2.parquet", "-o", "3.parquet").status == 0
    assert cli("show", "3.parquet", "--json").json["records"] == 23 + len(ending)
