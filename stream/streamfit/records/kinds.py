"""What a field's values mean."""

from enum import StrEnum


class Kind(StrEnum):
    NUMBER = "number"
    FLAG = "flag"  # true or false, in any usual spelling
    LABEL = "label"  # identified by its text
    TIME = "time"
