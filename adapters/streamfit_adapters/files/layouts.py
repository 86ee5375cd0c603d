"""What the reader of a text file asks of its format."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from streamfit.records.kinds import Kind
from streamfit_adapters.parsing.records import Records


class Block(NamedTuple):
    """The whole records with which some text begins."""

    size: int  # how many bytes of the text they take
    lines: int  # and how many lines
    text: bytes  # as the parser takes them
    notes: Any = None  # the layout's own


class Layout(ABC):
    """One file's way of writing records. It can be stored, and restored from its `details`."""

    start = 0  # the offset of the first record
    first_line = 1
    terminator = b"\n"  # a record can end only here

    @abstractmethod
    def cut(self, text: bytes, final: bool) -> Block:
        """Find the whole records in text that ends with the terminator."""

    @abstractmethod
    def parse(self, block: Block, fields: Mapping[str, Kind]) -> Records:
        """Read some fields. Lines count from the start of the block."""

    @abstractmethod
    def sample(self, block: Block) -> pa.Table:
        """Read every field, as text."""

    @abstractmethod
    def details(self) -> dict[str, Any]: ...
