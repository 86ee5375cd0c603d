"""A growing set of texts, numbered in order of arrival.

Texts are kept as Arrow keeps a `string_view`: two words each, holding the length and then either
the text itself (up to 12 bytes) or its first 4 bytes and where the whole is. Most look-ups so
compare two words and touch no other memory.
"""

from collections.abc import Callable, Sequence
from typing import Any, Self, overload

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streamfit.arrays import Bytes, Codes, Ints, frozen, grown
from streamfit.compiled.jit import helper, kernel
from streamfit.compiled.memory import peek, prefetch
from streamfit.errors import LimitError
from streamfit.families.family import UNSEEN
from streamfit.records.columns import INLINE, present_rows, taken
from streamfit.records.labels import label_text

Words = NDArray[np.uint64]

NO_LABEL = -1
_COUNT, _TEXT_USED = 0, 1
_SMALL_INTEGERS = 1 << 22  # below this, an integer finds its code by position
REMEMBERED = 1 << 18  # values that `code` keeps in a dictionary
_LOW, _HALF = np.uint64(0xFFFFFFFF), np.uint64(32)
_CACHED, _AHEAD = 1 << 14, 12  # in a larger table, places are fetched so many look-ups early
_MOST_TEXT = 2**31 - 1  # a view's offset has 31 bits


class Vocabulary(Sequence[str]):
    """Gives each distinct label a code from 0 up; `vocabulary[code]` gives the label back."""

    def __init__(self, limit: int, too_many: str) -> None:
        self._limit, self._too_many = limit, too_many
        self._tallies = np.zeros(2, np.int64)
        self._views: Words = np.zeros(0, np.uint64)
        self._text: Bytes = np.zeros(0, np.uint8)
        self._table: Codes = np.zeros(1, np.int32)  # open addressing; a code plus 1, or 0 if free
        self._of_integer: Codes = np.zeros(0, np.int32)  # a code plus 1, or 0 if not looked up
        self._texts: list[str] = []
        self.remembered: dict[str | int, int] = {}

    def __len__(self) -> int:
        return int(self._tallies[_COUNT])

    @overload
    def __getitem__(self, code: int) -> str: ...
    @overload
    def __getitem__(self, code: slice) -> Sequence[str]: ...
    def __getitem__(self, code: int | slice) -> str | Sequence[str]:
        if len(self._texts) < len(self):
            self._texts += self.array()[len(self._texts) :].to_pylist()
        return self._texts[code]

    def array(self) -> pa.Array:
        """All the labels, by code."""
        buffers = [None, pa.py_buffer(self._views), pa.py_buffer(self._text)]
        return pa.Array.from_buffers(pa.string_view(), len(self), buffers)

    def copy(self) -> Self:
        twin = type(self)(self._limit, self._too_many)
        twin.codes(self.array())
        return twin

    def code(self, value: Any, learn: bool = True) -> int:
        """One value's code: NO_LABEL if it is missing, UNSEEN if it is new and not learned."""
        # Other types compare equal to values of a different text, as True does to 1.
        plain = type(value) is str or type(value) is int
        if plain and (code := self.remembered.get(value)) is not None:
            return code
        text = label_text(value)
        if text is None:
            return NO_LABEL
        if (code := self.remembered.get(text)) is None:
            code = int(self._intern(pa.array([text], pa.string_view()), learn)[0])
        if code >= 0 and len(self.remembered) < REMEMBERED:
            self.remembered[value if plain else text] = code
        return code

    def codes(self, labels: pa.Array, learn: bool = True) -> Codes:
        """The codes of a column from `parse_labels`, with NO_LABEL and UNSEEN as in `code`."""
        if not len(labels):
            return np.zeros(0, np.int32)
        if labels.null_count:
            codes, present = np.full(len(labels), NO_LABEL, np.int32), present_rows(labels)
            codes[present] = self.codes(taken(labels, present), learn)
            return codes
        if pa.types.is_dictionary(labels.type):
            return self._of_dictionary(labels.dictionary, labels.indices.to_numpy(), learn)
        if pa.types.is_integer(labels.type):
            return self._of_integers(labels, learn)
        binary = pa.types.is_binary(labels.type) or pa.types.is_large_binary(labels.type)
        return self._intern(labels.cast(pa.binary_view() if binary else pa.string_view()), learn)

    def _of_dictionary(self, distinct: pa.Array, indices: NDArray[Any], learn: bool) -> Codes:
        distinct = distinct if distinct.type == pa.string() else distinct.cast(pa.large_string())
        known = np.zeros(len(distinct), np.int32)
        if len(distinct) < len(indices):  # then most entries are in use, and most are not new
            known = np.maximum(self.codes(distinct, learn=False) + 1, 0)
        return self._through(known, indices, distinct.take, learn)

    def _of_integers(self, labels: pa.Array, learn: bool) -> Codes:
        integers = labels.to_numpy()
        highest = int(integers.view(f"u{integers.itemsize}").max())  # a negative one looks huge
        if highest >= min(_SMALL_INTEGERS, np.iinfo(integers.dtype).max):
            encoded = labels.dictionary_encode()
            return self._of_dictionary(encoded.dictionary, encoded.indices.to_numpy(), learn)
        self._of_integer = grown(self._of_integer, highest + 1)
        return self._through(self._of_integer, integers, _as_text, learn)

    def _through(
        self,
        known: Codes,
        indices: NDArray[Any],
        texts_of: Callable[[Codes], pa.Array],
        learn: bool,
    ) -> Codes:
        """The codes of small integers that stand for texts. `known` has a code plus 1, or 0."""
        codes, fresh = np.empty(len(indices), np.int32), np.empty(len(indices), np.int32)
        fresh = fresh[: _look_up(known, frozen(indices), codes, fresh)]
        if len(fresh):
            try:
                known[fresh] = self.codes(texts_of(fresh), learn) + 1
                _look_up(known, frozen(indices), codes, fresh)
            finally:
                known[fresh] = np.maximum(known[fresh], 0)  # an unseen one may be learned later
        return codes

    def _intern(self, texts: pa.Array, learn: bool) -> Codes:
        _, view_buffer, *text_buffers = texts.buffers()
        views = frozen(np.frombuffer(view_buffer, np.uint64, 2 * len(texts), 16 * texts.offset))
        addresses = np.array([buffer.address if buffer else 0 for buffer in text_buffers], np.int64)
        codes, done = np.empty(len(texts), np.int32), 0
        _hash(views, addresses, codes)
        while True:
            store = (self._tallies, self._table, self._views, self._text)
            done = _intern(*store, self._text.ctypes.data, views, addresses, learn, codes, done)
            if done == len(texts):
                return codes
            self._make_room(int(views[2 * done]) & 0xFFFFFFFF)

    def _make_room(self, length: int) -> None:
        text_wanted = int(self._tallies[_TEXT_USED]) + length
        if len(self) >= self._limit or text_wanted > _MOST_TEXT:
            raise LimitError(self._too_many.format(limit=self._limit))
        self._text = grown(self._text, max(text_wanted, 64))[:_MOST_TEXT]
        self._views = grown(self._views, max(2 * len(self) + 2, 32))[: 2 * self._limit]
        # A small table can afford to be sparse, which saves mispredicted second probes.
        sparseness = 8 if len(self._views) < 1 << 16 else 2
        if len(self._table) < sparseness * len(self._views) // 2:
            known = self.array()
            self._table = np.zeros(1 << (sparseness * len(self._views) // 2).bit_length(), np.int32)
            self._tallies[:] = 0
            self._intern(known, learn=True)  # each finds its place again, and keeps its code


def _as_text(integers: Codes) -> pa.Array:
    return pa.array(integers).cast(pa.string())


@kernel(checked=False)
def _look_up(known: Codes, indices: NDArray[Any], codes: Codes, fresh: Codes) -> int:
    """Fill in `codes`; list in `fresh` the indices that have none yet, and return how many."""
    count = 0
    for i in range(len(indices)):
        index = np.uint64(indices[i])
        if known[index] == 0:
            known[index], fresh[count] = UNSEEN + 1, index
            count += 1
        codes[i] = known[index] - 1
    return count


@helper(checked=False)
def _mix(hashed: np.uint64, word: np.uint64) -> np.uint64:
    product = (hashed ^ word) * np.uint64(0x9E3779B97F4A7C15)
    return product ^ (product >> np.uint64(32))


@helper(checked=False)
def _word(address: int, length: int, offset: int) -> np.uint64:
    """Eight bytes of a long text. The last word overlaps the one before, to stay inside."""
    word: np.uint64 = peek(address + min(offset, length - 8), np.uint64)
    return word


@helper(checked=False)
def _same_text(address: int, other: int, length: int) -> bool:
    for offset in range(0, length, 8):
        if _word(address, length, offset) != _word(other, length, offset):
            return False
    return True


@helper(checked=False)
def _address(addresses: Ints, rest: np.uint64) -> int:
    """Where a long text is, from the second word of its view."""
    return int(addresses[rest & _LOW] + np.int64(rest >> _HALF))


@kernel(checked=False)
def _hash(views: Words, addresses: Ints, hashes: Codes) -> None:
    for i in range(len(hashes)):
        head, rest = views[2 * i], views[2 * i + 1]
        length, hashed = int(np.int64(head & _LOW)), _mix(np.uint64(0), head)
        if length <= INLINE:
            hashed = _mix(hashed, rest)
        else:
            for offset in range(4, length, 8):
                hashed = _mix(hashed, _word(_address(addresses, rest), length, offset))
        hashes[i] = _mix(hashed, np.uint64(0)) & _LOW >> np.uint64(1)


@kernel(checked=False)
def _intern(
    tallies: Ints,
    table: Codes,
    known: Words,
    text: Bytes,
    text_address: int,
    views: Words,
    addresses: Ints,
    learn: bool,
    codes: Codes,
    first: int,
) -> int:
    """Turn each view's hash into its code. Returns early, at the one for which there is no room."""
    mask = np.uint64(len(table) - 1)
    for at in range(first, len(codes)):
        i = np.uint64(at)
        if len(table) > _CACHED and at + 2 * _AHEAD < len(codes):
            prefetch(table, np.uint64(codes[at + 2 * _AHEAD]) & mask)
            prefetch(known, 2 * table[np.uint64(codes[at + _AHEAD]) & mask] - 2)
        head, rest = views[np.uint64(2 * at)], views[np.uint64(2 * at + 1)]
        length, place = int(np.int64(head & _LOW)), np.uint64(codes[i]) & mask
        code = table[place] - 1
        while code >= 0:
            if known[np.uint64(2 * code)] == head:
                known_rest = known[np.uint64(2 * code + 1)]
                if length <= INLINE:
                    if known_rest == rest:
                        break
                else:
                    stored = text_address + int(np.int64(known_rest >> _HALF))
                    if _same_text(_address(addresses, rest), stored, length):
                        break
            place = (place + np.uint64(1)) & mask
            code = table[place] - 1
        if code < 0 and not learn:
            code = UNSEEN
        elif code < 0:
            code, used = tallies[_COUNT], tallies[_TEXT_USED]
            if 2 * code + 2 > len(known) or (length > INLINE and used + length > len(text)):
                return at
            if length > INLINE:
                for offset in range(length):
                    text[used + offset] = peek(_address(addresses, rest) + offset, np.uint8)
                rest, tallies[_TEXT_USED] = np.uint64(used) << _HALF, used + length
            known[2 * code], known[2 * code + 1] = head, rest
            table[place] = tallies[_COUNT] = code + 1
        codes[i] = code
    return len(codes)
