"""From blocks of Gaussian records to cells.

The tracker is a mixture, with more components than the model, of the records since the stream
last changed. It shares each block among the `recent` cells, one for each of its components. When
a block fits it badly, and now and then anyway, those cells go to the archive, where nothing is
forgotten, and the tracker is fitted afresh.

A cell is read as a Gaussian, which one spike among its records would blow up. So if a block has
spikes, its least likely records, the *strays*, go to the sample as they are. With one field the
spikes alone go, before the tracker can stretch to cover them. A fresh fit gives spikes light
components of their own, so they are looked for without those. It may also span a few small
clusters with one wide component, whose cell would fill the empty space between them. So with
several fields, a block that is fitted afresh has strays even if it has no spikes.
"""

import math
from dataclasses import dataclass

import numpy as np

from streamfit.arrays import Floats, Mask
from streamfit.families.components.gaussian import GaussianComponents
from streamfit.families.components.protocol import maximise
from streamfit.families.components.starts import DRAWS, blunt_spread, joint_spread, scales_of
from streamfit.families.family import WEIGHT
from streamfit.families.mixture.cells import (
    absent_in,
    by_pattern,
    grouped,
    joined,
    points_of,
    reduced,
    without,
)
from streamfit.families.mixture.contents import BLOCKS, LEVEL, Contents, generator
from streamfit.families.mixture.em import Fits, added, climb
from streamfit.families.multivariate import ORIGIN

_RACE, _ROUNDS, _TOLERANCE = 2, 10, 1e-2  # rounds of EM for both trackers, then for the better
_PATTERN_CELLS = 256  # for all records with missing values together
_LONE = 8  # spikes in a block of one field; more are a new cluster
_LIGHT = 1 / 4  # of the mean weight of the tracker's components
_SIFTS, _FRESH_SIFTS = 3, 2  # for spikes, and after a fresh fit; one stray can hide another
_SIFTED = 1 / 16  # the share that each sift takes out


@dataclass(frozen=True)
class Tracker:
    components: GaussianComponents
    size: int  # its components
    capacity: int  # of the archive, for complete records
    seed: int

    def absorb(self, contents: Contents) -> bool:
        """Work the block into cells, but for strays and rare patterns of gaps. True on a change."""
        contents.block = grouped(contents.block)
        block, header, fits, spikes = contents.block, contents.header, None, contents.block[:0]
        if len(contents.tracker):
            params = np.zeros((self.size, self.components.widths()[1]))
            spread = blunt_spread(contents.scales)
            maximise(self.components.packed, contents.tracker, spread, params)
            fits = climb(self.components, block, spread, params[None], rounds=1)
            if self.components.d == 1 and 0 < (is_far := self._are_far(fits)).sum() <= _LONE:
                block, spikes = block[~is_far], block[is_far]
                contents.block = block
                fits = climb(self.components, block, spread, params[None], rounds=1)
        parameters = self.size * self.components.free_parameters(block)
        changed = fits is not None and (
            has_moved(fits.levels[0], header[LEVEL], block, parameters) or _is_unstuck(contents)
        )
        if fits is None or changed or int(header[BLOCKS]).bit_count() == 1:
            fits, sifts = self._refit(contents, fits), _FRESH_SIFTS
        else:
            contents.tracker, sifts = added(self.components, contents.tracker, fits.stats[0]), 0
        if math.isnan(contents.block.sum()):  # a refit may have added rare patterns of gaps
            self._absorb_with_gaps(contents, fits.params, sifts)
        else:
            stats, strays = self._sifted(block, contents, fits, sifts)
            contents.block = np.concatenate([strays, spikes])
            contents.recent = added(self.components, contents.recent, stats)
        return changed

    def archive(self, contents: Contents, *more: Floats) -> None:
        """Add cells to the archive. Patterns of gaps for which it has no room go to the block."""
        d, cells = self.components.d, joined(contents.cells, *more)
        groups = [cells[indices] for indices in by_pattern(absent_in(cells, d))]
        groups.sort(key=lambda group: -group[:, WEIGHT].sum())
        kept = [cells[:0]]
        for rank, group in enumerate(groups):
            if len(group) > (most := 3 * self.size if rank else self.capacity):
                # Going well below the limit makes the next reduction, which is quadratic, wait.
                group = reduced(self.components, group, 2 * most // 3, contents)
            if rank <= max(_PATTERN_CELLS // self.size, 8):
                kept.append(group)
            else:
                contents.block = np.concatenate([contents.block, points_of(group, d, 0)])
        contents.cells = np.concatenate(kept)

    def retire(self, contents: Contents) -> None:
        """Take note of the block's scales, archive the recent cells, and drop the tracker."""
        scales = scales_of(contents.block, self.components.d)
        contents.scales = joint_spread(contents.scales, scales)
        self.archive(contents, contents.recent)
        contents.tracker = contents.recent = contents.recent[:0]

    def _refit(self, contents: Contents, incumbent: Fits | None) -> Fits:
        """Fit the tracker afresh. Give its fit to the block, in which any spikes stand out."""
        block = contents.block
        self.retire(contents)
        fits = shown = self._fitted(block, self.size, contents, incumbent)
        weights = fits.params[0, :, WEIGHT]
        is_light = weights < _LIGHT * weights.mean()
        if self.components.d > 1 and is_light.any():
            heavy = fits.params.copy()
            heavy[0, is_light, WEIGHT] = 0
            bare = self._fit_of(heavy, block, contents)
            if self._are_far(bare).any():  # the light components hid them
                shown = bare
                if 2 * is_light.sum() > self.size:  # and left too few for the clusters
                    fits = shown = self._fitted_apart(block, bare.best, contents)
        contents.tracker, contents.header[LEVEL] = fits.stats[0], fits.levels[0]
        return shown

    def _fitted_apart(self, block: Floats, logs: Floats, contents: Contents) -> Fits:
        """One component for the records with the lowest `logs`, and all others for the rest."""
        is_stray = logs.argsort(kind="stable").argsort() < _SIFTS * _SIFTED * len(block)
        core = self._fitted(block[~is_stray], self.size - 1, contents)
        halo = self._fitted(block[is_stray], 1, contents)
        return self._fit_of(np.concatenate([core.params, halo.params], axis=1), block, contents)

    def _fitted(
        self, records: Floats, size: int, contents: Contents, incumbent: Fits | None = None
    ) -> Fits:
        """EM from the better of the old tracker and a new start."""
        none = np.zeros((0, size, self.components.widths()[1]))
        old = none if incumbent is None else incumbent.params
        draws = generator(self.seed, contents).random((1, size, DRAWS))
        spread = blunt_spread(contents.scales)
        race = climb(self.components, records, spread, old, _RACE, _TOLERANCE, draws)
        winner = race.params[[race.levels.argmax()]]
        return climb(self.components, records, spread, winner, _ROUNDS, _TOLERANCE)

    def _fit_of(self, params: Floats, records: Floats, contents: Contents) -> Fits:
        return climb(self.components, records, blunt_spread(contents.scales), params, rounds=1)

    def _absorb_with_gaps(self, contents: Contents, params: Floats, sifts: int) -> None:
        """Cells hold only what was observed, so they never depend on an early guess at the rest."""
        block, absent = contents.block, np.isnan(contents.block[:, :-1])
        left, new = [block[:0]], []
        for indices in by_pattern(absent):
            pattern, records = absent[indices[0]], block[indices]
            if len(records) >= 2 * self.size + 2 or not pattern.any():
                fits = climb(self.components, records, contents.spread, params, rounds=1)
                stats, records = self._sifted(records, contents, fits, sifts)
                if pattern.any():
                    new.append(without(stats, pattern))
                else:
                    contents.recent = added(self.components, contents.recent, stats)
            left.append(records)
        contents.block = np.concatenate(left)
        self.archive(contents, *new)

    def _sifted(
        self, records: Floats, contents: Contents, fits: Fits, sifts: int
    ) -> tuple[Floats, Floats]:
        """The statistics of records that lack the same fields, less the strays; and the strays."""
        strays = records[:0]
        if 1 in (self.components.d, self.size):
            return fits.stats[0], strays
        for _ in range(_SIFTS if self._are_far(fits).any() else sifts):
            is_stray = fits.best < np.quantile(fits.best, _SIFTED)
            records, strays = records[~is_stray], np.concatenate([strays, records[is_stray]])
            fits = self._fit_of(fits.params, records, contents)
        return fits.stats[0], strays

    def _are_far(self, fits: Fits) -> Mask:
        """Which records are spikes. None is for one component, which needs only the moments."""
        d = self.components.d
        far = d / 2 + 2 * math.sqrt(2 * d) + 10  # nats, which a Gaussian record is seldom behind
        return np.asarray(fits.best < (fits.best.mean() - far if self.size > 1 else -math.inf))


def has_atoms(block: Floats) -> bool:
    """Whether a field that varies is often at one value, as a flag or a rain gauge is.

    A component may then lie on that value alone, which cells would smear.
    """
    some = np.sort(block[:: 1 + len(block) // 64, :-1], axis=0)
    apart = 1 + len(some) // 5
    fields = block[:, np.flatnonzero((some[apart:] == some[:-apart]).any(axis=0))]
    return bool(fields.size and (np.fmin.reduce(fields) < np.fmax.reduce(fields)).any())


def _is_unstuck(contents: Contents) -> bool:
    """Whether a field that has had one value, which says nothing of its scale, now has another."""
    stuck = np.flatnonzero(contents.scales[1] == 0)
    values = contents.tracker[contents.tracker[:, WEIGHT].argmax(), ORIGIN + stuck]
    return bool((np.abs(contents.block[:, stuck] - values) > 0).any())


def has_moved(level: float, expected: float, block: Floats, parameters: int) -> bool:
    """Whether a block's mean log-likelihood differs by more than noise and overfitting explain."""
    n, columns = block.shape
    return not abs(level - expected) < 5 * math.sqrt(columns / n) + min(parameters / n, 1.0)
