"""Every family in a few jobs, so that an engine is started for many at once."""

from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.csv

import streamfit as sf
from cases import CASES, assert_alike, named_columns
from streamfit.run.loop import Observer
from streamfit.run.steps import Engine, reduce_step
from streamfit.snapshots.convert import spec_of
from streamfit_adapters.files import FileSource

RECORDS = 3000


@cache
def jobs():
    """Pairs of a table and {spec: (case, model)}. Models that share a field go apart."""
    packed = []
    for case in CASES:
        columns, model = named_columns(case, case.draw(np.random.default_rng(0), RECORDS))
        job = next((job for job in packed if job[0].keys().isdisjoint(columns)), None)
        if job is None:
            packed.append(job := ({}, {}))
        job[0].update(columns)
        job[1][spec_of(model)] = case, model
    # Without the number, a record with no values would be a blank line of CSV.
    return [
        (pa.table({"number": range(RECORDS), **columns}), members) for columns, members in packed
    ]


def fit_every_family(fit):
    """By case, what `fit(table, models)` learns."""
    if fit is not sf.fit:
        _one_pass()  # first, so that the workers find their kernels compiled
    learned = {}
    for table, members in jobs():
        result = fit(table, [model for _, model in members.values()])
        assert (result.records, result.rejected) == (RECORDS, 0)
        learned |= {case.name: result[spec] for spec, (case, _) in members.items()}
    return learned


@cache
def _one_pass():
    return fit_every_family(sf.fit)


def assert_one_pass_answer(case, learned):
    assert_alike(case, learned[case.name], _one_pass()[case.name])


def as_csv(table, path):
    pyarrow.csv.write_csv(table, path)
    return path


def two_groups(path, count=2000, seed=0):
    """A file of two overlapping groups at two sites, on which EM is slow to converge."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=count) + 2.5 * (rng.random(count) < 0.3)
    return as_csv(pa.table({"site": rng.choice(["a", "b"], count), "x": x}), path)


def rough_start():
    return sf.Mixture.from_params([0.5, 0.5], means=[[-1.0], [1.0]], covs=[[[1.0]], [[1.0]]])


class DiedError(Exception):
    pass


class InTurn(Engine):
    """Fits several pieces in this process, and dies once it has fitted `lasting` of them."""

    def __init__(self, parts, lasting=None):
        self._parts, self._lasting = parts, lasting

    def parts(self):
        return self._parts

    def run(self, step, pieces):
        fits = []
        for piece in pieces:
            if self._lasting == 0:
                raise DiedError
            fits.append(step.fit_piece(piece))
            self._lasting = self._lasting and self._lasting - 1
        return reduce_step(fits)


def in_pieces(pattern, parts, lasting=None):
    source = FileSource([str(pattern)])
    source.engine = InTurn(parts, lasting)
    return source


class Watcher(Observer):
    def __init__(self):
        self.shares = []

    def on_tick(self, run):
        self.shares.append(run.share_done())
