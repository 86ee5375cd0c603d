"""One model in two periods: each parameter's change, with its uncertainty."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamfit.arrays import Floats, Ints, Mask
from streamfit.drift.draws import MADE_UP, made_up_panes
from streamfit.drift.estimates import Numbering, Scales, Values, jackknife
from streamfit.drift.leaves import CHANCES, Path
from streamfit.drift.noise import Noise, p_values
from streamfit.estimator import Estimator
from streamfit.state import State

_FEWEST_RECORDS = 8  # behind a parameter, in each period, for it to be tested


class Side(NamedTuple):
    """A model whose state has a row for each key that is compared, and its panes if it has any."""

    model: Estimator
    panes: Sequence[State] = ()


class Changes(NamedTuple):
    """An entry for each parameter of each key. What could not be tested has NaN."""

    slots: Ints
    paths: list[Path]
    before: Floats
    after: Floats
    low: Floats  # the 95% interval of after − before
    high: Floats
    p: Floats
    assumed: Mask  # whether the test took the records to be independent


def changes(first: Side, second: Side, tested: bool) -> Changes:
    sides, numbering = (first, second), Numbering(len(first.model._state))
    values = [Values.of(side.model._state, numbering) for side in sides]
    cells = np.union1d(values[0].cells, values[1].cells)
    before, after = (side.at(cells) for side in values)
    scales, slots = Scales(cells, numbering), cells % numbering.keys
    with np.errstate(invalid="ignore"):
        change = scales.forth(after) - scales.forth(before)
    paths = numbering.paths
    names, supports = numbering.names(cells), np.array([side.support_at(cells) for side in values])
    enough = (supports >= _FEWEST_RECORDS).all(axis=0)
    with np.errstate(all="ignore"):
        # A few records that happen to agree show no noise. A chance has at least the binomial's.
        pooled = (supports * (before, after)).sum(axis=0) / supports.sum(axis=0)
        floors = np.where(np.isin(names, CHANCES), pooled * (1 - pooled) / supports, 0)[..., None]
    p, margin = np.full((2, len(cells)), np.nan)

    def test(noises: Sequence[Noise], wanted: Mask, independent: bool) -> None:
        wanted = wanted & np.isfinite(change) & ~np.isnan(noises[1].variances[:, 0])
        floored = [_floored(*pair) for pair in zip(noises, floors, strict=True)]
        for chosen in noises[0].groups(names, wanted & enough):
            own = [noise.of(chosen) for noise in floored]
            p[chosen], margin[chosen] = p_values(change[chosen], own, independent)

    if tested and first.panes and second.panes:
        test([jackknife(side.panes, cells, numbering) for side in sides], np.isnan(p), False)
    assumed = np.isin(slots, slots[~np.isnan(p)], invert=True)
    if tested and assumed.any() and first.model._state.family.merges_exactly:
        rows = np.unique(slots[assumed])
        test([_if_independent(side, rows, cells, numbering) for side in sides], assumed, True)
    low, high = (scales.back(scales.forth(after) + sign * margin) - before for sign in (-1, 1))
    own_paths = [paths[number] for number in (cells // numbering.keys).tolist()]
    return Changes(slots, own_paths, before, after, low, high, p, assumed)


def _floored(noise: Noise, floor: Floats) -> Noise:
    """Panes far below the floor are as good as equal: what varies in them is the prior's pull."""
    flat = noise.variances[:, :1] < floor / 100
    return noise._replace(
        variances=np.maximum(noise.variances, floor),
        log_likelihoods=np.where(flat, 0, noise.log_likelihoods),
        lumpiness=np.where(flat[:, 0], 1, noise.lumpiness),
    )


def _if_independent(side: Side, rows: Ints, cells: Ints, numbering: Numbering) -> Noise:
    noise = jackknife(made_up_panes(side.model, rows), cells, numbering)
    weights = side.model._state.settled().weights()[cells % numbering.keys]
    # The fitted model stood in for the true one, and is itself known only from so many records.
    freedom = np.minimum(noise.freedom, weights - 1)
    with np.errstate(all="ignore"):
        shrink = np.where(weights > 1, MADE_UP / (weights - 1), np.nan)
    return noise._replace(variances=noise.variances * shrink[:, None], freedom=freedom)
