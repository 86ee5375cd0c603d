"""Numbers, flags and times in text."""

from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

from file_runs import BAD, values
from streamfit.records.kinds import Kind

EVENING = datetime(2026, 1, 31, 21, 5, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2026, 1, 31, tzinfo=UTC).timestamp()


def read(cells, kind, missing=()):
    return values(pa.chunked_array([pa.array(cells, pa.string_view())]), kind, missing)


@pytest.mark.parametrize("copies", [1, 250])
def test_numbers_read_alike_in_short_and_long_columns(copies):
    cells = {"1": 1, " +2.5 ": 2.5, "1E3": 1000, ".5": 0.5, "\N{MINUS SIGN}4": -4}
    cells |= dict.fromkeys(["", None, "NA", "NaN", "null", "#N/A", "mm", "-200.0"])
    cells |= dict.fromkeys(["inf", "0x10", "1_0", "1e", "1,5", "12 kg"], BAD)
    found = read(list(cells) * copies, Kind.NUMBER, ["MM", "-200,0"])
    assert found == list(cells.values()) * copies


def test_flags():
    cells = ["TRUE", "no", " Y", "0", "1", "off", "", None, "perhaps"]
    assert read(cells, Kind.FLAG) == [1, 0, 1, 0, 1, 0, None, None, BAD]


TIMES = {
    **dict.fromkeys(
        [
            "2026-01-31T21:05:00Z",
            "2026-01-31 21:05",
            " 2026-01-31 21:05:00 UTC",
            "2026-02-01T02:35:00+05:30",
            "2026-01-31 20:35:00 -0030",
            "2026-01-31T22:05+01:00[Europe/Paris]",
            "2026-01-31 16:05:00 EST",
            "2026/1/31 9:05 PM",
            "20260131T210500Z",
            "Sat, 31 Jan 2026 21:05:00 GMT",
            "31/Jan/2026:22:05:00 +0100",
            "January 31st, 2026 at 9:05pm",
            "Sat Jan 31 21:05:00 2026",
            "Sat Jan 31 21:05:00 UTC 2026",
            "Sat Jan 31 2026 22:05:00 GMT+0100 (Central European Standard Time)",
            str(int(EVENING)),
            str(int(EVENING * 1000)),
            str(int(EVENING) * 10**9),
        ],
        EVENING,
    ),
    **dict.fromkeys(["2026-01-31", "31-Jan-26", "2026.01.31 12:00 AM"], MIDNIGHT),
    "2026-01-31 21:05:00,25": EVENING + 0.25,
    **dict.fromkeys(["2026-02-30", "2026-13-01", "2026-01-31 25:00", "2026-01-31 13:00 PM"], BAD),
    **dict.fromkeys(["2026-01-31 21:05 CST", "01/02/2026", "soon", "1e30"], BAD),
    **dict.fromkeys(["", "NaT", None]),
}


def test_times_in_one_column():
    assert dict(zip(TIMES, read(list(TIMES), Kind.TIME), strict=True)) == TIMES


def test_each_time_alone():
    assert {text: read([text], Kind.TIME)[0] for text in TIMES} == TIMES


def test_an_odd_time_leaves_its_neighbours_alone():
    moments = np.datetime64("2026-01-31") + np.arange(5000).astype("timedelta64[s]")
    cells, expected = moments.astype(str).tolist(), (MIDNIGHT + np.arange(5000)).tolist()
    cells[3000], expected[3000] = "noon", BAD
    assert read(cells, Kind.TIME) == expected


def test_compact_dates_outlast_an_odd_value():
    assert read(["soon", "20260131", "", "202601312105"], Kind.TIME) == [
        BAD,
        MIDNIGHT,
        None,
        EVENING,
    ]


@pytest.mark.parametrize("other", ["2026-01-31", "31 Jan 2026"])
def test_a_date_may_stand_for_no_time(other):
    assert read(["1900-01-01", other], Kind.TIME, ["1900-01-01"]) == [None, MIDNIGHT]
