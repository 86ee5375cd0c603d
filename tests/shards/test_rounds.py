"""Exact EM: `--init` and `--rounds`."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
import pytest
from scipy import stats

import streamfit as sf
from cases import assert_alike, assert_same, each
from sharded_cases import DiedError, in_pieces, jobs, rough_start, two_groups
from streamfit.errors import MismatchError, SourceError, UsageError
from streamfit.families.family import Family

SPEC = "mixture(x, k=2)"


@pytest.fixture
def path(tmp_path):
    return two_groups(tmp_path / "a.csv")


def never_falls(objectives):
    return all(later >= earlier - 1e-9 * abs(earlier) for earlier, later in pairwise(objectives))


def test_rounds_are_textbook_em(path):
    x = pyarrow.csv.read_csv(path)["x"].to_numpy()[:, None]
    weights, means, variances, objectives = np.array([0.5, 0.5]), np.array([-1, 1]), np.ones(2), []
    for _ in range(5):
        joint = weights * stats.norm.pdf(x, means, np.sqrt(variances))
        objectives.append(np.log(joint.sum(axis=1)).sum())
        shares = joint / joint.sum(axis=1, keepdims=True)
        weights, means = shares.mean(axis=0), np.average(x + 0 * shares, 0, shares)
        variances = np.average((x - means) ** 2, 0, shares)
    fit = sf.fit(in_pieces(path, 3), SPEC, init=rough_start(), rounds=5)
    model = fit[SPEC]
    assert fit.objectives == pytest.approx(objectives, rel=1e-6)
    assert [*model.weights, *model.means.flat, *model.covs.flat] == pytest.approx(
        [*weights, *means, *variances], rel=1e-5
    )
    assert (fit.records, model.n, fit.tally.approximate) == (2000, 2000, False)


@each(where=lambda case: type(case.make()._state.family).restarted is not Family.restarted)
def test_the_shards_of_a_round_add_up_and_the_objective_never_falls(case, tmp_path):
    table, spec, model = next(
        (table, spec, model)
        for table, members in jobs()
        for spec, (member, model) in members.items()
        if member is case
    )
    # A file for each sequence, so that no shard begins inside one.
    for number in range(3):
        part = table.select(model.fields).slice(1000 * number, 1000)
        part = part.append_column("visit", pa.repeat(number, 1000))
        pyarrow.parquet.write_table(part, tmp_path / f"{number}.parquet")
    job = {"sequence": "visit", "rounds": 4, "init": sf.fit(table[:200], model)}
    alone, shared = (sf.fit(in_pieces(tmp_path, parts), model, **job) for parts in (1, 3))
    assert_same(shared[spec], alone[spec])
    assert shared.objectives == pytest.approx(alone.objectives)
    assert never_falls(shared.objectives)
    assert shared[spec].n == 3000
    warm = sf.fit(in_pieces(tmp_path, 3), model, init=job["init"], sequence="visit")
    assert_alike(case, warm[spec], sf.fit(table, model, init=job["init"])[spec])


def test_the_command_prints_each_objective(cli, path):
    assert cli("fit", path, "-m", SPEC, "-m", "count(site)", "-o", "start.parquet").status == 0
    result = cli("fit", path, "--init", "start.parquet", "--rounds", 3, "--json")
    printed = [float(line.split()[-1]) for line in result.err.splitlines() if "objective" in line]
    assert printed == pytest.approx(result.json["objectives"], abs=1e-6)
    assert len(printed) == 3
    assert never_falls(printed)
    assert [entry["n"] for entry in result.json["models"]] == [2000, 2000]


def test_each_key_has_its_own_em(path):
    table = pyarrow.csv.read_csv(path)
    start = sf.fit(table[:300], SPEC, by="site")
    keyed = sf.fit(in_pieces(path, 3), by="site", init=start, rounds=3)
    alone = {
        site: sf.fit(table.filter(pa.compute.field("site") == site), SPEC, init=model, rounds=3)
        for site, model in start[SPEC].items()
    }
    for site, fit in alone.items():
        assert_same(keyed[SPEC][site], fit[SPEC])
    assert keyed.objectives == pytest.approx(np.sum([f.objectives for f in alone.values()], axis=0))


def test_a_key_that_init_lacks_starts_in_the_first_round(path):
    start = sf.fit([{"site": "a", "x": x} for x in range(20)], SPEC, by="site")
    fit = sf.fit(in_pieces(path, 3), by="site", init=start, rounds=3)
    assert fit.objectives[0] is None
    assert never_falls(fit.objectives[1:])
    assert sum(model.n for model in fit[SPEC].values()) == 2000


def test_without_init_a_first_pass_finds_the_start(path, records_read):
    fit = sf.fit(path, SPEC, rounds=2)
    assert records_read() == 6000
    assert_same(fit[SPEC], sf.fit(path, init=sf.fit(path, SPEC), rounds=2)[SPEC])


def test_rounds_resume_and_continue_in_a_state_folder(path, tmp_path, records_read):
    def job(rounds, lasting=None, state=tmp_path / "run"):
        source = in_pieces(path, 4, lasting)
        return sf.fit(source, SPEC, init=rough_start(), rounds=rounds, state=state)

    with pytest.raises(DiedError):
        job(3, lasting=6)
    assert len(sf.load(tmp_path / "run").objectives) == 1
    job(3), job(3)
    assert records_read() == 3 * 2000
    resumed = job(5)
    assert records_read() == 2 * 2000
    unbroken = job(5, state=None)
    assert_same(resumed[SPEC], unbroken[SPEC])
    assert resumed.objectives == pytest.approx(unbroken.objectives)


def test_rounds_start_again_over_all_records_when_there_are_new_ones(path, tmp_path):
    job = {"models": SPEC, "rounds": 2, "state": tmp_path / "run"}
    before = sf.fit(path, **job)
    with path.open("a") as file:
        file.write("a,0.5\n")
    both = [path, two_groups(tmp_path / "b.csv", 500, seed=1)]
    after = sf.fit(both, **job)
    assert (after.records, len(after.objectives)) == (2501, 2)
    assert_same(after[SPEC], sf.fit(both, init=before, rounds=2)[SPEC])
    with pytest.raises(SourceError, match=r"b\.csv is not among the sources"):
        sf.fit(path, **job | {"rounds": 3})
    with pytest.raises(MismatchError, match="made with --rounds"):
        sf.fit(both, SPEC, state=job["state"])
    assert sf.load(job["state"]).records == 2501


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"models": "gaussian(x)", "rounds": 2}, UsageError, "one pass already"),
        ({"models": SPEC, "rounds": -1}, UsageError, "--rounds takes"),
        ({"models": SPEC, "rounds": 2, "half_life": 10}, UsageError, "cannot forget"),
        ({"models": "mixture(x, k=3)", "init": ...}, MismatchError, "k is 3 in one and 2"),
        ({"models": SPEC, "by": "site", "init": ...}, MismatchError, "different keys"),
        ({"init": ...}, UsageError, "names no fields"),
    ],
)
def test_wrong_calls_are_refused_before_reading(path, records_read, options, error, message):
    with pytest.raises(error, match=message):
        sf.fit(path, **options | ({"init": rough_start()} if "init" in options else {}))
    assert records_read() == 0
