"""What a user may say about their files. Whatever is left as None is worked out from each file."""

import codecs
from dataclasses import dataclass

from streamfit.errors import UsageError, unknown

FORMATS = ("csv", "tsv", "jsonl", "json", "parquet", "xlsx")
_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "spaces": " "}


@dataclass(frozen=True)
class FileOptions:
    follow: bool = False  # keep reading files as they grow, and new ones that match
    format: str | None = None  # one of FORMATS
    delimiter: str | None = None  # one character, "tab", or "space" for aligned columns
    decimal: str | None = None  # "." or ","
    day_first: bool | None = None  # whether 01/02/2026 is in February
    time_format: str | None = None  # in strftime's notation; or "excel" for days since 1900
    encoding: str = "utf-8"
    sheet: str | None = None  # of a workbook; by default the first that holds a table
    skip_lines: int | None = None  # above the header
    header: bool | None = None  # without one, the fields are column_1, column_2, ...

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise unknown("--format", str(self.format), FORMATS)
        if self.delimiter is not None:
            delimiter = _NAMED_DELIMITERS.get(self.delimiter, self.delimiter)
            if len(delimiter.encode()) != 1 or delimiter in '"\r\n\0':
                raise UsageError(
                    f"--delimiter takes one ASCII character, tab or space, not {delimiter!r}"
                )
            object.__setattr__(self, "delimiter", delimiter)
        if self.decimal not in (None, ".", ","):
            raise UsageError(f"--decimal takes '.' or ',', not {self.decimal!r}")
        if self.skip_lines is not None and self.skip_lines < 0:
            raise UsageError("--skip-lines cannot be negative")
        try:
            "a".encode(self.encoding)
        except LookupError, ValueError:
            raise UsageError(
                f"no --encoding {self.encoding!r}; usual ones are cp1252, latin-1 and utf-16"
            ) from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
