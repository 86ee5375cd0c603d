"""What a mixture does in Python: digesting a block, merging and settling."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamfit.arrays import Floats
from streamfit.errors import MismatchError
from streamfit.families.components import own_codes
from streamfit.families.components.gaussian import GaussianComponents, gaussian_components
from streamfit.families.components.protocol import Components, maximise
from streamfit.families.components.starts import joint_spread, scales_of
from streamfit.families.components.steps import IMPOSSIBLE
from streamfit.families.family import WEIGHT
from streamfit.families.mixture import contents as at
from streamfit.families.mixture.contents import Contents, generator
from streamfit.families.mixture.em import added, climb, log_weights_of, scaled
from streamfit.families.mixture.sample import pooled, thinned, with_every_label
from streamfit.families.mixture.search import Search
from streamfit.families.mixture.tracker import Tracker, has_atoms, has_moved

_QUICK_STARTS = 2
_FADED = 1e-15  # of the weight
_LARGEST_BLOCK = 8192
_SAMPLE, _LINE_SAMPLE = 8192, 2048  # records, of several fields and of one
_RECORDS_A_LABEL, _LARGEST_SAMPLE = 384, 65_536  # for each field of labels
_GROWTH, _GROWTH_AFTER_CHANGE = 4, 1 + 1 / 16  # of the weight, until the next quick fit


def parameter_count(components: Components, k: int) -> int:
    """Roughly how many numbers the mixture has, before any record is seen."""
    if components.is_nominal():
        return k * (1 + 4 * components.d)
    return k * (1 + components.free_parameters(np.zeros((k, 0))))


def block_size(components: Components, k: int) -> int:
    if not isinstance(components, GaussianComponents):
        return min(max(1024 * (components.d - 1), 448), 4096)  # for any k; see `_sample_size`
    parameters = parameter_count(components, k)
    least, most = 448 if components.d == 1 else 1024, 4096 if parameters < 1000 else _LARGEST_BLOCK
    return min(max(49 * parameters, least), most)


@dataclass(frozen=True)
class Learner:
    """Its methods change the `Contents` that they are given, whose UNIT must be 1."""

    components: Components
    k: int
    starts: int
    seed: int

    @cached_property
    def tracker(self) -> Tracker | None:
        """None for components that are not Gaussian, whose records all go to the sample."""
        if not isinstance(self.components, GaussianComponents):
            return None
        d, k = self.components.d, self.k
        # Correlations decide where records belong even if the model has none: keep them if cheap.
        components = gaussian_components(d, self.components.diagonal and d > 16)
        affordable = min(block_size(self.components, k) // 36, 128 // d)
        size = 1 if k == 1 else max(2 * k, affordable)
        capacity = 3 * size if 1 in (k, d) else max(3 * size, min(12 * size, 192))
        return Tracker(components, size, capacity, self.seed)

    @cached_property
    def parameters(self) -> int:
        return parameter_count(self.components, self.k)

    @cached_property
    def search(self) -> Search:
        cells = self.tracker.components if self.tracker else None
        return Search(self.components, cells, self.k, self.parameters, self.seed)

    def rescale(self, contents: Contents) -> None:
        """Make UNIT 1, and drop what has faded, whose scatter would in the end be only rounding."""
        header, unit = contents.header, float(contents.header[at.UNIT])
        if unit == 1:
            return
        header[at.UNIT], header[at.LOG_LIKELIHOOD] = 1, header[at.LOG_LIKELIHOOD] * unit
        contents.tracker, contents.recent, contents.cells = (
            scaled(self.components, stats, unit)
            for stats in (contents.tracker, contents.recent, contents.cells)
        )
        for stats in (contents.tracker, contents.recent, contents.cells):
            stats[stats[:, WEIGHT] < _FADED * header[WEIGHT]] = 0
        factors = np.append(np.ones(self.components.d), unit)
        sample, block = contents.sample * factors, contents.block * factors
        least = 0 if self.components.is_nominal() else _FADED * header[WEIGHT]  # labels stay known
        contents.sample, contents.block = sample[sample[:, -1] > least], block[block[:, -1] > least]
        if not contents.tracker[:, WEIGHT].any():
            contents.tracker = contents.tracker[:0]

    def absorb(self, contents: Contents) -> None:
        """Empty the block into the summary."""
        header = contents.header
        if header[at.MODE] == at.FROZEN:
            self._expect(contents)
            return
        tracker = self.tracker
        if tracker and self.k > 1 and has_atoms(contents.block):  # so it goes to the sample
            tracker.retire(contents)
            tracker = None
        if tracker.absorb(contents) if tracker else self._has_changed(contents):
            soon = _GROWTH_AFTER_CHANGE * header[WEIGHT]
            header[at.DUE_WEIGHT] = min(header[at.DUE_WEIGHT], soon)
        header[at.BLOCKS] += 1
        self._sample_block(contents)

    def merge(self, contents: Contents, other: Contents) -> None:
        header = contents.header
        if header[at.MODE] != other.header[at.MODE] or (
            header[at.MODE] == at.FROZEN
            and not np.array_equal(contents.params, other.params, equal_nan=True)
        ):
            raise MismatchError(
                "a mixture from a round of exact EM merges only with the other shards of that round"
            )
        for total in (WEIGHT, at.COUNT, at.BLOCKS, at.LOG_LIKELIHOOD):
            header[total] += other.header[total]
        contents.scales = joint_spread(contents.scales, other.scales)
        blocks = np.concatenate([contents.block, other.block])
        if header[at.MODE] == at.FROZEN:
            contents.recent = added(self.components, contents.recent, other.recent)
        else:
            contents.block = other.sample
            if self.tracker:
                self.tracker.archive(contents, other.cells, other.recent)
            self._sample_block(contents)
        contents.block = blocks
        if len(blocks) >= block_size(self.components, self.k):
            self.absorb(contents)

    def refresh(self, contents: Contents, *also: Floats) -> None:
        """A quick fit, for scoring the records to come and for the order of the components."""
        self.search.fit(contents, _QUICK_STARTS, also)
        header = contents.header
        header[at.FITTED_COUNT], header[at.DUE_WEIGHT] = header[at.COUNT], _GROWTH * header[WEIGHT]

    def settle(self, contents: Contents) -> None:
        contents.header[at.DOUBT] = self._doubt(contents)
        if contents.header[at.MODE] != at.FROZEN:
            self.search.fit(contents, self.starts, thorough=True)
            return
        self._expect(contents)
        if contents.recent[:, WEIGHT].any():
            contents.params = contents.params.copy()
            maximise(self.components.packed, contents.recent, contents.spread, contents.params)
            contents.log_weights = log_weights_of(contents.params)

    def _doubt(self, contents: Contents) -> float:
        """Twice the log-likelihood that a parameter may gain from the summary's errors alone.

        The rates were found by experiment. They must not depend on k, which `bic` is to choose.
        """
        header, d = contents.header, self.components.d
        if header[at.MODE] == at.FROZEN:
            return 0.0
        if not self.tracker:
            size = self._sample_size(contents)
            return float(3.5 * header[WEIGHT] / size * (len(pooled(contents.sample)) >= size))
        if header[at.COUNT] <= block_size(self.components, 1):
            return 0.0
        return float(max(header[WEIGHT] - _LARGEST_BLOCK, 0) / (1000 * math.sqrt(d)))

    def _has_changed(self, contents: Contents) -> bool:
        """Whether the block fits the last quick fit much better or worse than the one before."""
        if not contents.params.size:
            return True
        block, expected = contents.block, contents.header[at.LEVEL]
        fits = climb(self.components, block, contents.spread, contents.params[None], rounds=1)
        contents.header[at.LEVEL] = fits.levels[0]
        return has_moved(fits.levels[0], expected, block, parameters=0)

    def _expect(self, contents: Contents) -> None:
        """The E-step of a frozen row."""
        block, contents.block = contents.block, contents.block[:0]
        if len(block):
            if not contents.spread.all():  # a field that the frozen parameters never saw
                found = scales_of(block, self.components.d)
                contents.scales = np.where(contents.spread > 0, contents.scales, found)
            fits = climb(self.components, block, contents.spread, contents.params[None], rounds=1)
            contents.recent = added(self.components, contents.recent, fits.stats[0])
            level = fits.levels[0] if fits.best.min() > IMPOSSIBLE else -math.inf
            contents.header[at.LOG_LIKELIHOOD] += level * block[:, -1].sum()

    def _sample_size(self, contents: Contents) -> int:
        """A sample of n records costs a fit about (parameters / 2n) nats a record.

        Where it is the whole summary, it is the very same for any k, so that `bic` compares fits
        and not their luck.
        """
        if self.tracker:
            return min(128 * self.parameters, _LARGEST_SAMPLE // 2)
        d, labels = self.components.d, len(own_codes.shared_codes(contents.labels))
        usual = _SAMPLE if d > 1 else _LINE_SAMPLE
        return max(usual, min(_RECORDS_A_LABEL * d * labels, _LARGEST_SAMPLE))

    def _sample_block(self, contents: Contents) -> None:
        if not len(contents.block):
            return
        sample = np.concatenate([contents.sample, contents.block])
        size = self._sample_size(contents)
        is_slow_to_sort = len(contents.sample) > 2 * len(contents.block)
        if not is_slow_to_sort or len(sample) > 1.5 * size:
            whole, are_labels = pooled(sample), self.components.is_nominal()
            sample = thinned(whole, size, generator(self.seed, contents), are_labels)
            if are_labels and len(sample) < len(whole):
                sample = with_every_label(sample, whole)
        contents.sample, contents.block = sample, contents.block[:0]
