"""From keys of none, one or several fields to the slots of their rows."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamfit import limits
from streamfit.arrays import Codes
from streamfit.errors import MismatchError
from streamfit.families.family import UNSEEN
from streamfit.records.labels import label_text
from streamfit.records.vocabulary import REMEMBERED, Vocabulary

_TOO_MANY = (
    "more than {limit:,} keys, which is the limit; is the key a unique id or a time? "
    "Choose one that groups records"
)


class KeyIndex:
    """Numbers the keys in order of arrival. With no fields there is one key, in slot 0."""

    def __init__(self, fields: Sequence[str], is_named: bool = True) -> None:
        self.fields, self.is_named = tuple(fields), is_named
        self._parts = [Vocabulary(limits.KEYS, _TOO_MANY) for _ in fields]
        # A compound key is in turn a text: the bytes of its parts' codes.
        self._whole = self._parts[0] if len(fields) == 1 else Vocabulary(limits.KEYS, _TOO_MANY)
        self.remembered: dict[Any, int] = self._whole.remembered if fields else {(): 0}

    @classmethod
    def unnamed(cls, count: int) -> Self:
        """For keys that a program gave without saying which fields they are."""
        return cls(["key"] if count == 1 else [f"key{i}" for i in range(count)], is_named=False)

    def check_same(self, other: KeyIndex) -> None:
        """Keys agree if their fields do. Unnamed fields agree with any."""
        mine, theirs = list(self.fields), list(other.fields)
        if len(mine) != len(theirs) or (mine != theirs and self.is_named and other.is_named):
            raise MismatchError(f"cannot merge different keys: by {mine} and by {theirs}")

    def __len__(self) -> int:
        return len(self._whole) if self.fields else 1

    def slots(self, columns: Sequence[pa.Array], learn: bool = True) -> Codes:
        """The slots of columns from `parse_labels`; negative for a key that has none."""
        if not self.fields:
            return np.zeros(1, np.int32)
        codes = [part.codes(keys, learn) for part, keys in zip(self._parts, columns, strict=True)]
        return codes[0] if len(codes) == 1 else self._compound(np.column_stack(codes), learn)

    def slot(self, key: Any, learn: bool = True) -> int:
        """The slot of one key, which is a tuple if it is compound; negative if it has none."""
        parts = key if isinstance(key, tuple) else (key,)
        if len(parts) != len(self.fields):
            return UNSEEN
        if len(parts) == 1:
            return self._whole.code(parts[0], learn)
        parts = tuple(part if type(part) is int else label_text(part) for part in parts)
        if (slot := self.remembered.get(parts)) is not None:
            return slot
        codes = [known.code(part, learn) for known, part in zip(self._parts, parts, strict=True)]
        if min(codes) < 0:
            return min(codes)
        slot = int(self._compound(np.array([codes], np.int32), learn)[0])
        if slot >= 0 and len(self.remembered) < REMEMBERED:
            self.remembered[parts] = slot
        return slot

    def columns(self) -> list[pa.Array]:
        """Each field's text, by slot."""
        texts = [part.array().cast(pa.large_string()) for part in self._parts]
        if len(texts) < 2:
            return texts
        packed = self._whole.array().view(pa.binary_view()).cast(pa.large_binary())
        codes = np.frombuffer(packed.buffers()[2] or b"", np.int32, len(self) * len(texts))
        return [text.take(codes[i :: len(texts)]) for i, text in enumerate(texts)]

    def copy(self) -> Self:
        twin = type(self)(self.fields, self.is_named)
        twin.slots(self.columns())
        return twin

    def _compound(self, codes: Codes, learn: bool) -> Codes:
        count, size = len(codes), codes.shape[1] * codes.itemsize
        buffers = [None, pa.py_buffer(np.arange(count + 1) * size), pa.py_buffer(codes)]
        return self._whole.codes(pa.Array.from_buffers(pa.large_binary(), count, buffers), learn)
