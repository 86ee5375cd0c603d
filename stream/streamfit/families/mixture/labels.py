"""Mixtures of categoricals. A row has its own label codes; only the block holds shared ones."""

from typing import Any

from streamfit.arrays import Codes, Floats
from streamfit.compiled.jit import view
from streamfit.compiled.memory import segment
from streamfit.families import table
from streamfit.families.components import own_codes
from streamfit.families.family import Names
from streamfit.families.mixture import contents as at
from streamfit.families.mixture.contents import Contents, contents_of
from streamfit.families.mixture.family import MixtureFamily


class LabelMixtureFamily(MixtureFamily):
    def translate(self, row: Floats, x: Floats, known: Floats) -> None:
        for i in range(len(known)):
            known[i] = own_codes.own_code(_labels(row), x[i])

    def relabel(self, row: Floats, codes: Codes) -> None:
        if row[at.LABELS_END] > row[at.SCALES_END]:
            table.relabel(_labels(row), codes)
        columns = self.components.d + 1
        block = segment(row, int(row[at.BLOCK_START]), int(row[at.HELD]) * columns)
        for i in range(len(block)):
            if (i + 1) % columns and block[i] >= 0:
                block[i] = codes[int(block[i])]

    def opened(self, row: Floats) -> Contents:
        contents = contents_of(row, self.k, self.components.d, stats_width=0)
        self.learner.rescale(contents)
        contents.block = contents.block.copy()
        contents.block[:, :-1] = self.own_codes(contents, contents.block[:, :-1])
        return contents

    def closed(self, contents: Contents, room: int = 0) -> Floats:
        contents.block = _recoded(contents.block, shared_codes(contents))
        return contents.row(room)

    def align(self, contents: Contents, other: Contents) -> None:
        codes = self.own_codes(contents, shared_codes(other))
        count = len(shared_codes(contents))
        other.sample, other.block = _recoded(other.sample, codes), _recoded(other.block, codes)
        other.params, other.recent = (
            own_codes.moved(self.components, rows, codes, count, is_params) if rows.size else rows
            for rows, is_params in ((other.params, True), (other.recent, False))
        )

    def translated(self, contents: Contents, records: Floats) -> Floats:
        return own_codes.looked_up(contents.labels, records)

    def named(self, contents: Contents, names: Names) -> dict[str, Any]:
        labels = [names.labels[int(code)] for code in shared_codes(contents)]
        return super().named(contents, Names(names.fields, labels))

    def own_codes(self, contents: Contents, shared: Floats) -> Floats:
        """The row's own codes for shared ones. It takes on those that are new, and widens."""
        contents.labels, own = own_codes.taken_on(self.components, contents.labels, shared)
        count = len(shared_codes(contents))
        contents.params, contents.initial, contents.recent = (
            self.components.widened(rows, count, is_params) if rows.size else rows
            for rows, is_params in (
                (contents.params, True),
                (contents.initial, True),
                (contents.recent, False),
            )
        )
        return own


def shared_codes(contents: Contents) -> Floats:
    """The model's code for each of the row's own."""
    return own_codes.shared_codes(contents.labels)


def _recoded(points: Floats, codes: Floats) -> Floats:
    return own_codes.recoded(points, points.shape[1] - 1, codes)


@view
def _labels(row: Floats) -> Floats:
    return segment(row, int(row[at.SCALES_END]), int(row[at.LABELS_END] - row[at.SCALES_END]))
