"""Model specs such as `gaussian("Water Temperature")`. They are parsed, never evaluated."""

import inspect
import json
import re
from annotationlib import Format
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from streamfit import limits
from streamfit.errors import UsageError
from streamfit.registry import estimator_class

if TYPE_CHECKING:
    from streamfit.estimator import Estimator

# A quoted text, a mark, or a bare word, which may hold spaces.
_TOKEN = re.compile(r""""[^"]*"|'[^']*'|[()\[\]{},=:]|[^\s()\[\]{},=:"'][^()\[\]{},=:]*|\S""")
_MARKS = set("()[]{},=:\"'")
_CLOSER = {"(": ")", "[": "]", "{": "}"}
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None}
_DEEPEST = 8


class Spec(NamedTuple):
    name: str
    fields: list[str]
    options: dict[str, Any]

    def __str__(self) -> str:
        options = [f"{name}={_written(value)}" for name, value in self.options.items()]
        return f"{self.name}({', '.join([*map(_written_field, self.fields), *options])})"

    def build(self) -> Estimator:
        estimator = estimator_class(self.name)
        try:
            return estimator.from_spec(self.fields, self.options)
        except TypeError as error:
            known = inspect.signature(estimator, annotation_format=Format.STRING).parameters
            takes = f"the options of {self.name} are: {', '.join(known) or 'none'}"
            raise UsageError(f"in {self}: {str(error).split('() ')[-1]}; {takes}") from None


def parse_spec(text: str) -> Spec:
    """
    >>> parse_spec("bernoulli(door.open, prior=(2, 0.5))")
    Spec(name='bernoulli', fields=['door.open'], options={'prior': [2, 0.5]})
    """
    if len(text) > limits.SPEC_CHARACTERS:
        raise UsageError(f"a model spec has at most {limits.SPEC_CHARACTERS:,} characters")
    parser = _Parser(text)
    spec = Spec(parser.word().lower(), [], {})
    parser.expect("(")
    while parser.goes_on(")", first=not (spec.fields or spec.options)):
        word = parser.word()
        if not parser.takes("="):
            spec.fields.append(word)
        elif word in spec.options:
            raise UsageError(f"in {text:.200}: {word} is given twice")
        else:
            spec.options[word] = parser.value(depth=0)
    parser.expect("")
    return spec


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = ["", *reversed([token.strip() for token in _TOKEN.findall(text)])]

    def takes(self, mark: str) -> bool:
        if found := self._tokens[-1] == mark:
            self._tokens.pop()
        return found

    def expect(self, mark: str) -> None:
        if not self.takes(mark):
            raise self._error(repr(mark) if mark else "the end")

    def goes_on(self, closer: str, first: bool) -> bool:
        """Whether a list has another item. Takes the comma before it, or the closer."""
        if not first and self._tokens[-1] != closer and not self.takes(","):
            raise self._error(f"',' or {closer!r}")
        return not self.takes(closer)

    def word(self) -> str:
        if not self._tokens[-1] or self._tokens[-1] in _MARKS:
            raise self._error("a name")
        token = self._tokens.pop()
        return token[1:-1] if token[0] in "\"'" else token

    def value(self, depth: int) -> Any:
        opener = self._tokens[-1]
        if opener not in _CLOSER or depth == _DEEPEST:
            word = self.word()
            return word if opener[0] in "\"'" else _bare_value(word)
        self._tokens.pop()
        items: list[Any] = []
        while self.goes_on(_CLOSER[opener], first=not items):
            if opener == "{":
                key = self.word()
                self.expect(":")
                items.append((key, self.value(depth + 1)))
            else:
                items.append(self.value(depth + 1))
        return dict(items) if opener == "{" else items

    def _error(self, expected: str) -> UsageError:
        found = f"{self._tokens[-1]!r:.40}" if self._tokens[-1] else "the end"
        return UsageError(
            f"cannot read the model {self._text!r:.200}: expected {expected} but found {found}; "
            'write it like gaussian(temperature), and quote awkward names: gaussian("Temp (C)")'
        )


def _bare_value(word: str) -> Any:
    if word.lower() in _CONSTANTS:
        return _CONSTANTS[word.lower()]
    if not re.match(r"0\d", word):  # 007 is a label
        for number in (int, float):
            with suppress(ValueError):
                return number(word)
    return word


def _written_field(text: str) -> str:
    if re.fullmatch(r"[\w.]+", text):
        return text
    return f"'{text}'" if '"' in text else f'"{text}"'


def _written(value: Any) -> str:
    if isinstance(value, list):
        return f"({', '.join(map(_written, value))})"
    if isinstance(value, dict):
        entries = (f"{_written_field(key)}: {_written(item)}" for key, item in value.items())
        return f"{{{', '.join(entries)}}}"
    if isinstance(value, str):
        return _written_field(value) if _bare_value(value) == value else f'"{value}"'
    return json.dumps(value)
