"""Snapshots of every family, from every format version, open whole and go on learning.

The files in tests/snapshots never change. For a new family or format version, add its files with
`python tests/test_stored_formats.py`, which leaves the others as they are.
"""

from pathlib import Path

import numpy as np
import pytest

import streamfit as sf
from cases import CASES, Case, each, flattened, normal, same_params, words
from streamfit.snapshots.convert import fit_of, snapshot_of
from streamfit.snapshots.header import FORMAT_VERSION
from streamfit.snapshots.snapshot import Snapshot
from streamfit.snapshots.summary import document

FOLDER = Path(__file__).parent / "snapshots"
STORED = [
    *CASES,
    Case("decayed", lambda: sf.Decayed(sf.Gaussian(), "1m"), normal),
    Case("count-window", lambda: sf.Window(sf.Gaussian(), 20), normal),
    Case("time-window", lambda: sf.Window(sf.Categorical(), "5m"), words),
]


def learn(keyed, case, count, start):
    records = case.draw(np.random.default_rng(start), count)
    keyed.update_many(["a"] * (count - 3) + ["b"] * 3, records, t=start + np.arange(count))


@each(STORED)
@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_stored_snapshot_opens_whole(case, version):
    path = FOLDER / f"v{version}" / f"{case.name}.parquet"
    stored = Snapshot.read(path)
    # The parameters in the file were worked out by the release that wrote it.
    recomputed, written = (
        flattened(document(s)["models"]) for s in (snapshot_of(fit_of(stored)), stored)
    )
    slack = 1e-3 if case.tolerance else 1e-9
    assert recomputed == pytest.approx(written, rel=slack, abs=slack, nan_ok=True)
    keyed = sf.load(path)
    before = keyed["a"].n, keyed["a"].params()
    learn(keyed, case, 10, start=1000)
    assert flattened((keyed["a"].n, keyed["a"].params())) != same_params(before)


if __name__ == "__main__":
    for case in STORED:
        if not (path := FOLDER / f"v{FORMAT_VERSION}" / f"{case.name}.parquet").exists():
            keyed = sf.Keyed(case.make())
            learn(keyed, case, 300, start=0)
            sf.save(keyed, path)
