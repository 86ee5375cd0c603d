"""The layout of a mixture's row, and the row taken apart for Python.

A row is a header and then sections, of which the header gives the ends:

log_weights [k], params [k, .]   the mixture that scores records; once settled, the fitted one
scales [2, d]                    each field's spread and grain
labels                           for components of labels, a table of the codes that the row has had
initial [k, .]                   parameters from which EM was told to start, if it was
tracker [m, .], recent [m, .]    see tracker.py; in a frozen row, `recent` is the statistics
cells [., .]                     see cells.py
sample [., d + 1]                see sample.py

The rest is room for the block: HELD records, each followed by its weight. The weights in all
sections from `tracker` on, and LOG_LIKELIHOOD, are in units of UNIT, so that scaling is cheap.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from streamfit.arrays import Floats

# After WEIGHT:
UNIT = 1
MODE = 2
COUNT = 3  # records learned
HELD = 4  # records in the block
FITTED_COUNT = 5  # COUNT when `params` were last fitted
DUE_WEIGHT = 6  # the WEIGHT at which they are to be fitted again
BLOCKS = 7  # blocks digested
LEVEL = 8  # the mean log-likelihood that the next block should have if nothing changes
DOUBT = 8  # in its place, once settled: what `bic` adds for each parameter
LOG_LIKELIHOOD = 9
ENDS = 10
LOG_WEIGHTS_END, PARAMS_END, SCALES_END, LABELS_END = range(ENDS, ENDS + 4)
BLOCK_START = ENDS + 8
HEADER = ENDS + 9

LEARNING, FROZEN, SETTLED = 0, 1, 2  # modes


@dataclass(slots=True)
class Contents:
    """The sections are views of the row, so replace them rather than write to them."""

    header: Floats
    log_weights: Floats
    params: Floats
    scales: Floats
    labels: Floats
    initial: Floats
    tracker: Floats
    recent: Floats
    cells: Floats
    sample: Floats
    block: Floats

    @property
    def spread(self) -> Floats:
        return np.asarray(self.scales[0])

    def row(self, room: int = 0) -> Floats:
        """The row, with room for at least so many records in its block."""
        sections = [
            *(self.header, self.log_weights, self.params, self.scales, self.labels, self.initial),
            *(self.tracker, self.recent, self.cells, self.sample, self.block),
        ]
        end = HEADER
        for i, section in enumerate(sections[1:-1]):
            self.header[ENDS + i] = end = end + section.size
        held, columns = self.block.shape
        self.header[HELD] = held
        return np.concatenate([*sections, np.zeros(max(room - held, 0) * columns)], axis=None)


def contents_of(row: Floats, k: int, d: int, stats_width: int) -> Contents:
    """`stats_width` is 0 if it varies, and is then the width of the parameters."""
    ends = [HEADER, *[max(int(end), HEADER) for end in row[ENDS:HEADER].tolist()]]
    ends.append(ends[-1] + int(row[HELD]) * (d + 1))
    log_weights, params, scales, labels, initial, tracker, recent, cells, sample, block = [
        row[start:end] for start, end in pairwise(ends)
    ]
    width = stats_width or len(params) // k or 1
    return Contents(
        row[:HEADER].copy(),
        log_weights,
        params.reshape(k, -1),
        scales.reshape(2, d) if len(scales) else np.zeros((2, d)),
        labels,
        initial.reshape(k, -1),
        tracker.reshape(-1, width),
        recent.reshape(-1, width),
        cells.reshape(-1, width),
        sample.reshape(-1, d + 1),
        block.reshape(-1, d + 1),
    )


def generator(seed: int, contents: Contents) -> np.random.Generator:
    """Random numbers that follow from the place in the stream, never from batches or reads."""
    return np.random.default_rng(seed << 64 | int(contents.header[COUNT]))
