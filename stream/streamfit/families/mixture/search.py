"""Fitting a mixture to a row's summary: a race of many starts, some moves, then a polish."""

from dataclasses import dataclass

import numpy as np

from streamfit.arrays import Floats
from streamfit.families.components.gaussian import GaussianComponents
from streamfit.families.components.protocol import Components, maximise
from streamfit.families.components.rare_fields import RARE_ROUNDS, rare_fields, refitted
from streamfit.families.components.starts import DRAWS, blunt_spread, joint_spread, scales_of
from streamfit.families.components.steps import matching, rising
from streamfit.families.family import WEIGHT
from streamfit.families.mixture import contents as at
from streamfit.families.mixture.cells import absent_in, grouped, joined, points_of, reduced
from streamfit.families.mixture.contents import Contents, generator
from streamfit.families.mixture.em import Fits, climb, log_weights_of, responsibilities
from streamfit.families.mixture.moves import moves
from streamfit.families.mixture.sample import pooled, thinned

_HEAT, _FINAL = 8, 25  # rounds of EM for every start, and then for the leaders
_MARGIN = 1e-4  # in mean log-likelihood, by which a later start must win
_RACED_RECORDS, _RACED_A_LABEL = 4096, 16
# Points that stand for the cells: so many for each parameter, at least, and at most. A fit learns
# them by heart, which costs it up to (parameters / points) nats a record.
_HEAT_POINTS, _WIDE_HEAT_POINTS = (8, 128, 2048), (8, 1024, 2048)
_FINAL_POINTS, _POLISH_POINTS = (32, 4096, 8192), (128, 512, 65_536)
_MOST_GAPS = 0.25  # the share of points with gaps, which are slow, that a wide search can afford
_MOVES, _MOVE_MARGIN = 3, 2e-3  # the most moves, and what each must gain


@dataclass(frozen=True)
class Search:
    components: Components
    cell_components: GaussianComponents | None
    k: int
    parameters: int  # roughly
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

        # In one field, few points describe a cell well, and the cells merged down to k are a good
        # start. In several, starts overfit few points, and there are many more local optima.
        wide = thorough and len(cells) > 0 and min(d, self.k) > 1 and not contents.initial.size
        rng = generator(self.seed, contents)
        raced = self._raced(records, cells, rng, thorough)
        heat = points = self._points(cells, _WIDE_HEAT_POINTS if wide else _HEAT_POINTS, raced)
        merged = self._starts_from_cells(contents, cells, raced) if thorough else []
        warm = self._warm_starts(contents, (*also, *merged))
        fresh = 0 if contents.initial.size else starts if self.k > 1 else int(not len(warm))
        draws = rng.random((fresh, self.k, DRAWS))
        if thorough:
            records = grouped(records)
            points = self._points(cells, _POLISH_POINTS if self.k > 1 else _HEAT_POINTS, records)
        final = self._points(cells, _FINAL_POINTS, records) if wide else heat
        if wide and np.isnan(final).any(axis=1).mean() >= _MOST_GAPS:
            wide, final = False, heat
        leaders = 1 + (fresh + 1) // 4 if thorough else 0
        params, level = self._race(contents, heat, final, warm, draws, leaders)
        if wide:
            params = self._moved(contents, heat, final, params, level)
        params = self._with_rare_fields_refitted(params, points, contents.spread)
        if thorough:
            polished = self._polish(contents, points, params, exact=not len(cells))
            params = polished.params[0]
            header[at.LOG_LIKELIHOOD] = polished.levels[0] * header[WEIGHT]
        if self.k > 1:
            params = self._in_order(params, contents.params, points)
        contents.params, contents.log_weights = params, log_weights_of(params)

    def _raced(
        self, records: Floats, cells: Floats, rng: np.random.Generator, thorough: bool
    ) -> Floats:
        """The records on which starts compete: fewer where the cells have most of the weight."""
        size, are_labels = _RACED_RECORDS // (1 if thorough else 4), self.components.is_nominal()
        if thorough and are_labels:  # each must be seen a few times
            size = max(size, _RACED_A_LABEL * self.components.labels_in(records))
        elif cells[:, WEIGHT].sum() > 8 * records[:, -1].sum():
            size //= 4
        return grouped(thinned(records, size, rng, are_labels))

    def _points(self, cells: Floats, amount: tuple[int, int, int], records: Floats) -> Floats:
        each, least, most = amount
        wanted = min(max(each * self.parameters, least), most)
        return np.concatenate([points_of(cells, self.components.d, wanted), records])

    def _starts_from_cells(self, contents: Contents, cells: Floats, raced: Floats) -> list[Floats]:
        """The cells merged down to k; and to k - 1, beside one component for the sample.

        With several fields, it has the spikes and tails, on which random starts spend components.
        """
        if not self.cell_components or contents.initial.size:
            return []
        cells = cells[~absent_in(cells, self.components.d).any(axis=1)]
        if len(cells) < self.k:
            return []
        starts = [np.zeros((self.k, self.components.widths()[1]))]
        cells = reduced(self.cell_components, cells, self.k, contents)
        maximise(self.components.packed, cells, contents.spread, starts[0])
        if len(contents.sample) and min(self.k, self.components.d) > 1:
            cells = reduced(self.cell_components, cells, self.k - 1, contents)
            core, draws = np.zeros_like(starts[0][1:]), np.zeros((1, 1, DRAWS))
            maximise(self.components.packed, cells, contents.spread, core)
            halo = climb(self.components, raced, contents.spread, core[:0, None], 1, draws=draws)
            starts.append(np.concatenate([core, halo.params[0]]))
        return starts

    def _warm_starts(self, contents: Contents, also: tuple[Floats, ...]) -> Floats:
        """The last fit, the given parameters, and any others: [., k, width]."""
        known = [params for params in (contents.params, contents.initial, *also) if params.size]
        if not known:
            labels = max(map(self.components.labels_in, (contents.sample, contents.block)))
            return np.zeros((0, self.k, self.components.widths(labels)[1]))
        warm = np.array(known)
        weights = warm[:, :, WEIGHT]  # an unused component gets another chance
        np.maximum(weights, 1e-12 * weights.max(axis=1, keepdims=True), out=weights)
        return warm

    def _race(
        self,
        contents: Contents,
        heat: Floats,
        final: Floats,
        warm: Floats,
        draws: Floats,
        leaders: int,
    ) -> tuple[Floats, float]:
        """The best parameters, and their level.

        All starts run on the points of the `heat`, and so many `leaders` on those of the `final`.
        """
        blunt = blunt_spread(contents.scales, contents.header[at.COUNT])
        fits = climb(self.components, heat, blunt, warm, _HEAT, _MARGIN, draws, hurry=True)
        levels = fits.levels.tolist()
        starts = sorted(range(len(levels)), key=lambda start: -(levels[start] // _MARGIN))
        starts = sorted(starts[: leaders or None])
        levels = [levels[start] for start in starts]
        params = fits.params[starts]
        if leaders and (final is not heat or max(levels) - min(levels) > _MARGIN):
            tolerance = max(1e-5 if final is heat else _MARGIN, 0.02 / contents.header[at.COUNT])
            fits = climb(self.components, final, blunt, params, _FINAL, tolerance, hurry=True)
            params, levels = fits.params, fits.levels.tolist()
        best = next((i for i, level in enumerate(levels) if level >= max(levels) - _MARGIN), 0)
        return params[best], levels[best]

    def _moved(
        self, contents: Contents, heat: Floats, final: Floats, params: Floats, level: float
    ) -> Floats:
        """Race the moves from `params`, and go on from the winner for as long as it gains."""
        assert isinstance(self.components, GaussianComponents)
        no_draws = np.zeros((0, self.k, DRAWS))
        for _ in range(_MOVES):
            starts = moves(self.components, params, heat, contents.spread)
            moved, reached = self._race(contents, heat, final, starts, no_draws, leaders=2)
            if not reached > level + _MOVE_MARGIN:
                break
            params, level = moved, reached
        return params

    def _with_rare_fields_refitted(self, params: Floats, points: Floats, spread: Floats) -> Floats:
        rare = rare_fields(self.components, points, points[:, -1])
        for _ in range(RARE_ROUNDS if len(rare) else 0):
            shares = responsibilities(self.components, params, points) * points[:, -1]
            stats = refitted(self.components, params, rare, points, shares, spread)
            maximise(self.components.packed, stats, spread, params)
        return params

    def _polish(self, contents: Contents, points: Floats, params: Floats, exact: bool) -> Fits:
        """A crawl ends once its gains are far below the noise in the records.

        The last digits are worth having only if the points are `exact`: the records themselves.
        """
        rounds = max(60_000 // len(points), 40)
        tolerance = 1e-3 / min(contents.header[at.COUNT], 1000)
        if self.k == 1:
            rounds, tolerance = 500, 1e-14
        starts, spread = params[None], contents.spread
        return climb(
            self.components, points, spread, starts, rounds, tolerance, finish=exact, hurry=True
        )

    def _in_order(self, params: Floats, before: Floats, points: Floats) -> Floats:
        """Components in the order of those before; the first time, of the first field's values."""
        if before.size:
            points = points[:: 1 + len(points) // (128 * self.k)]
            return params[matching(self.components, before, params, points)]
        return params[rising(self.components, params, points)]
