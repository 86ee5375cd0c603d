"""Fitting a mixture to a row's summary: a race of many starts on few points, then a polish."""

from dataclasses import dataclass

import numpy as np

from streamfit.arrays import Floats
from streamfit.families.components.gaussian import GaussianComponents
from streamfit.families.components.protocol import Components, maximise
from streamfit.families.components.starts import DRAWS, joint_spread, scales_of
from streamfit.families.components.steps import log_densities, matching
from streamfit.families.family import WEIGHT
from streamfit.families.mixture import contents as at
from streamfit.families.mixture.cells import absent_in, joined, points_of, reduced
from streamfit.families.mixture.contents import Contents, generator
from streamfit.families.mixture.em import Fits, climb, log_weights_of
from streamfit.families.mixture.sample import pooled, thinned

_HEAT, _FINAL = 8, 25  # rounds of EM for every start, and then for the leaders
_MARGIN = 1e-4  # in mean log-likelihood, by which a later start must win
_RACED_RECORDS = 4096


@dataclass(frozen=True)
class Search:
    components: Components
    cell_components: GaussianComponents | None
    k: int
    few: int  # points that stand for the cells in the race
    seed: int

    def fit(
        self, contents: Contents, starts: int, also: tuple[Floats, ...] = (), thorough: bool = False
    ) -> None:
        """Replace the parameters. They, and any `also` given, are tried as starts too."""
        header, d = contents.header, self.components.d
        cells = joined(contents.cells, contents.recent)
        records = np.concatenate([contents.sample, contents.block])
        records = records if self.cell_components else pooled(records)
        if not (len(cells) or len(records)):
            return
        if not len(cells):
            contents.scales = scales_of(records, d)
        elif not contents.spread.all():
            contents.scales = joint_spread(contents.scales, scales_of(records, d))

        rng, raced = generator(self.seed, contents), _RACED_RECORDS // (1 if thorough else 4)
        points = np.concatenate([points_of(cells, d, self.few), thinned(records, raced, rng)])
        warm = self._warm_starts(contents, cells if thorough else cells[:0], also)
        fresh = 0 if contents.initial.size else starts if self.k > 1 else int(not len(warm))
        draws = rng.random((fresh, self.k, DRAWS))
        params, winner = self._race(contents, points, warm, draws, thorough)
        if thorough:
            points = np.concatenate([points_of(cells, d, 4 * self.few), records])
            polished = self._polish(contents, points, params)
            params, header[at.LOG_LIKELIHOOD] = (
                polished.params[0],
                polished.levels[0] * header[WEIGHT],
            )
        if self.k > 1 and (winner or not contents.params.size):
            params = self._in_order(params, contents.params, points)
        contents.params, contents.log_weights = params, log_weights_of(params)

    def _warm_starts(self, contents: Contents, cells: Floats, also: tuple[Floats, ...]) -> Floats:
        """The last fit, the given parameters, and the cells merged down to k: [., k, width]."""
        known = [params for params in (contents.params, contents.initial, *also) if params.size]
        if self.cell_components and len(cells) and not contents.initial.size:
            cells = cells[~absent_in(cells, self.components.d).any(axis=1)]
            if len(cells) >= self.k:
                stats = reduced(self.cell_components, cells, self.k, contents)
                known.append(np.zeros((self.k, self.components.widths()[1])))
                maximise(self.components.packed, stats, contents.spread, known[-1])
        if not known:
            labels = max(map(self.components.labels_in, (contents.sample, contents.block)))
            return np.zeros((0, self.k, self.components.widths(labels)[1]))
        warm = np.array(known)
        weights = warm[:, :, WEIGHT]  # an unused component gets another chance
        np.maximum(weights, 1e-12 * weights.max(axis=1, keepdims=True), out=weights)
        return warm

    def _race(
        self, contents: Contents, points: Floats, warm: Floats, draws: Floats, thorough: bool
    ) -> tuple[Floats, int]:
        """The best parameters, and the number of the start that they came from."""
        blunt = contents.blunt_spread(contents.header[at.COUNT])
        fits = climb(self.components, points, blunt, warm, _HEAT, _MARGIN, draws)
        starts = np.arange(len(fits.levels))
        if thorough and len(starts) > 1:
            ranking = np.argsort(-np.round(fits.levels / _MARGIN), kind="stable")
            starts = np.sort(ranking[: 1 + (len(draws) + 1) // 4])
            tolerance = max(1e-5, 0.02 / contents.header[at.COUNT])
            fits = climb(self.components, points, blunt, fits.params[starts], _FINAL, tolerance)
        best = np.argmax(fits.levels >= fits.levels.max() - _MARGIN)
        return fits.params[best], int(starts[best])

    def _polish(self, contents: Contents, points: Floats, params: Floats) -> Fits:
        """A crawl ends once its gains are far below the noise in the records."""
        rounds, tolerance = (
            max(60_000 // len(points), 40),
            1e-3 / min(contents.header[at.COUNT], 1000),
        )
        if self.k == 1:
            rounds, tolerance = 500, 1e-14
        return climb(
            self.components, points, contents.spread, params[None], rounds, tolerance, finish=True
        )

    def _in_order(self, params: Floats, before: Floats, points: Floats) -> Floats:
        """Components in the order of those before; the first time, of the first field's values."""
        if before.size:
            points = points[:: 1 + len(points) // (128 * self.k)]
            return params[matching(self.components, before, params, points)]
        owners = log_densities(self.components, params, points).argmax(axis=0)
        present = ~np.isnan(points[:, 0])
        totals = np.bincount(owners[present], points[present, 0], self.k)
        with np.errstate(invalid="ignore"):
            means = totals / np.bincount(owners[present], minlength=self.k)
        return params[np.argsort(means, kind="stable")]
