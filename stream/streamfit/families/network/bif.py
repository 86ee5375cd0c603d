"""The Bayesian Interchange Format."""

import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, product
from pathlib import Path
from typing import Any, NamedTuple

from streamfit import limits
from streamfit.errors import LimitError, UsageError, unknown

log = logging.getLogger("streamfit")

# A comment, a quoted name, a mark, or a bare word, in which a slash may not start a comment.
_TOKEN = re.compile(
    r"""//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|[{}()\[\];|,"]|(?:[^\s{}()\[\];|,"/]|/(?![/*]))+""",
    re.DOTALL,
)
_MARKS = set('{}()[];|,"')
_KEYWORDS = {
    "network",
    "variable",
    "probability",
    "property",
    "type",
    "discrete",
    "table",
    "default",
}
_PLAIN_NAME = re.compile(r"(\d+(?![eE]))?[A-Za-z_][\w.%-]*", re.ASCII)  # what every reader takes


class Bif(NamedTuple):
    labels: dict[str, list[str]]
    parents: dict[str, list[str]]
    cpts: dict[str, list[dict[str, Any]]]


def read(path: str | Path) -> Bif:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(limits.BIF_CHARACTERS + 1)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    if len(text) > limits.BIF_CHARACTERS:
        raise LimitError(f"{path} is past the limit of {limits.BIF_CHARACTERS:,} characters")
    try:
        return parse(text)
    except UsageError as error:
        raise UsageError(f"in {path}: {error}") from None


def parse(text: str) -> Bif:
    """
    >>> parse("variable a { type discrete [2] { x, y }; } probability (a) { table 0.2, 0.8; }").cpts
    {'a': [{'given': {}, 'probs': {'x': 0.2, 'y': 0.8}}]}
    """
    tokens, labels = _Tokens(text), dict[str, list[str]]()
    blocks: dict[str, tuple[list[str], _Given]] = {}
    while not tokens.takes(""):
        if tokens.takes("network"):
            tokens.words("{")
            for _ in tokens.statements():
                raise tokens.error("a property or '}'")
        elif tokens.takes("variable"):
            node = tokens.new_name(labels)
            labels[node] = _variable(tokens, node)
        elif tokens.takes("probability"):
            tokens.expect("(")
            node = tokens.new_name(blocks)
            blocks[node] = _probability(tokens)
        else:
            raise tokens.error("network, variable or probability")
    if not labels:
        raise UsageError("no variable is declared")
    for node, (parents, _) in blocks.items():
        for name in (node, *parents):
            if name not in labels:
                raise unknown("variable", name, labels)
    if bare := [node for node in labels if node not in blocks]:
        raise UsageError(f"{bare[0]!r} has no probability block")
    families = ([node, *parents] for node, (parents, _) in blocks.items())
    if (
        sum(math.prod(len(labels[x]) for x in family) for family in families)
        > limits.LISTED_CHANCES
    ):
        raise LimitError(f"a BIF file's tables hold at most {limits.LISTED_CHANCES:,} chances")
    return Bif(
        labels,
        {node: parents for node, (parents, _) in blocks.items()},
        {node: _rows(node, labels, *block) for node, block in blocks.items()},
    )


class _Tokens:
    def __init__(self, text: str) -> None:
        self._text, self._at = text, 0
        self._matches = (m for m in _TOKEN.finditer(text) if not m[0].startswith(("//", "/*")))
        self._advance()

    def _advance(self) -> None:
        match = next(self._matches, None)
        self._next, self._at = (match[0], match.start()) if match else ("", len(self._text))

    def takes(self, token: str) -> bool:
        if found := self._next.lower() == token:
            self._advance()
        return found

    def expect(self, *tokens: str) -> None:
        for token in tokens:
            if not self.takes(token):
                raise self.error(repr(token))

    def word(self) -> str:
        if not (word := self._next.strip('"')) or self._next in _MARKS:
            raise self.error("a name or a number")
        self._advance()
        return word

    def new_name(self, known: Mapping[str, Any]) -> str:
        if self._next.strip('"') in known:
            raise self.error("a variable that has no such block yet")
        return self.word()

    def words(self, closer: str) -> list[str]:
        """The words up to a closing mark. Commas between them are optional."""
        words = []
        while not self.takes(closer):
            if not self.takes(","):
                words.append(self.word())
        return words

    def numbers(self) -> list[float]:
        numbers = []
        while not self.takes(";"):
            if not self.takes(","):
                try:
                    numbers.append(float(self._next))
                except ValueError:
                    raise self.error("a number or ';'") from None
                self._advance()
        return numbers

    def statements(self) -> Iterator[None]:
        """Stop at each statement up to the end of a block, other than the properties."""
        while not self.takes("}"):
            if not self.takes("property"):
                yield
                continue
            while not self.takes(";"):
                if self.takes(""):
                    raise self.error("';'")
                self._advance()

    def error(self, expected: str) -> UsageError:
        line, found = self._text.count("\n", 0, self._at) + 1, f"{self._next[:40]!r}"
        return UsageError(
            f"line {line}: expected {expected}, not {found if self._next else 'the end'}"
        )


def _variable(tokens: _Tokens, node: str) -> list[str]:
    tokens.expect("{")
    size, labels = "", []
    for _ in tokens.statements():
        tokens.expect("type", "discrete", "[")
        size = tokens.word()
        tokens.expect("]", "{")
        labels = tokens.words("}")
        tokens.takes(";")
    if not labels or not size == str(len(labels)) == str(len(set(labels))):
        raise UsageError(f"{node!r} must list as many distinct labels as its type says")
    return labels


# The chances that a block gives, under a row's labels, or under "table" or "default".
_Given = dict[tuple[str, ...] | str, list[float]]


def _probability(tokens: _Tokens) -> tuple[list[str], _Given]:
    tokens.takes("|")
    parents, given = tokens.words(")"), _Given()
    tokens.expect("{")
    for _ in tokens.statements():
        key: tuple[str, ...] | str
        if tokens.takes("("):
            key = tuple(tokens.words(")"))
        elif not tokens.takes(key := "default"):
            tokens.expect(key := "table")
        if key in given:
            raise tokens.error(f"the chances for {key} only once")
        given[key] = tokens.numbers()
    return parents, given


def _rows(
    node: str, labels: dict[str, list[str]], parents: list[str], given: _Given
) -> list[dict[str, Any]]:
    if len({node, *parents}) <= len(parents):
        raise UsageError(f"the block of {node!r} names a variable twice")
    keys, own = list(product(*(labels[parent] for parent in parents))), labels[node]
    default, whole = given.pop("default", []), given.pop("table", None)
    if whole is not None and len(whole) != len(keys) * len(own):
        raise UsageError(f"the table of {node!r} needs {len(keys) * len(own):,} chances")
    rows = []
    for i, key in enumerate(keys):
        # In a whole table the node's own label changes slowest, and its last parent's fastest.
        chances = given.pop(key, whole[i :: len(keys)] if whole else default)
        if len(chances) != len(own):
            raise UsageError(f"{node!r} needs {len(own)} chances in the row ({', '.join(key)})")
        pairs = zip(parents, key, strict=True), zip(own, chances, strict=True)
        rows.append({"given": dict(pairs[0]), "probs": dict(pairs[1])})
    if given:
        raise UsageError(f"{node!r} has a row ({', '.join(next(iter(given)))}) of unknown labels")
    return rows


def written(
    labels: Mapping[str, Sequence[str]],
    parents: Mapping[str, Sequence[str]],
    chances: Mapping[str, Sequence[Sequence[float]]],
) -> str:
    """The text of a network, given each node's rows with its last parent changing fastest."""
    name = _plain_names(labels, numbers=False)
    # pyAgrum refuses a variable of one state.
    padded = {node: [*own, f"not_{own[0]}"][: max(len(own), 2)] for node, own in labels.items()}
    states = {node: [*_plain_names(own, numbers=True).values()] for node, own in padded.items()}
    lines, undefined = ["network streamfit {", "}"], 0
    for node, names in states.items():
        listed = f"  type discrete [ {len(names)} ] {{ {', '.join(names)} }};"
        lines += [f"variable {name[node]} {{", listed, "}"]
    for node, own in labels.items():
        given = " | " + ", ".join(name[p] for p in parents[node]) if parents[node] else ""
        lines.append(f"probability ( {name[node]}{given} ) {{")
        places = product(*(range(len(labels[parent])) for parent in parents[node]))
        rows = dict(zip(places, chances[node], strict=True))
        for key in product(*(range(len(states[parent])) for parent in parents[node])):
            row = rows.get(key, [1 / len(own)] * len(own))
            if math.isnan(row[0]):
                row, undefined = [1 / len(own)] * len(own), undefined + 1
            start = ", ".join(states[p][i] for p, i in zip(parents[node], key, strict=True))
            numbers = ", ".join(map(repr, [*row, 0.0][: len(states[node])]))
            lines.append(f"  {f'({start})' if key else 'table'} {numbers};")
        lines.append("}")
    if undefined:
        log.warning(f"BIF has no undefined rows, so {undefined:,} without data are uniform")
    return "\n".join(lines) + "\n"


def _plain_names(names: Iterable[str], numbers: bool) -> dict[str, str]:
    """Each name in a form that BIF readers take. Those that they take already stay as they are."""

    def is_plain(name: str) -> bool:
        is_number = numbers and re.fullmatch(r"-?[0-9]+", name)
        return bool(is_number or _PLAIN_NAME.fullmatch(name)) and name not in _KEYWORDS

    plain = {name: name for name in names}
    taken = set(filter(is_plain, plain))
    for name in (name for name in plain if not is_plain(name)):
        stem = re.sub(r"[^\w.-]", "_", name, flags=re.ASCII)
        stem = stem if is_plain(stem) else f"_{stem}"
        numbered = (f"{stem}_{i}" for i in count(len(taken)))
        plain[name] = next(new for new in chain([stem], numbered) if new not in taken)
        taken.add(plain[name])
    if changed := [f"{name!r:.40} as {new:.40}" for name, new in plain.items() if name != new]:
        more = f" and {len(changed) - 5:,} more" if len(changed) > 5 else ""
        log.warning(f"BIF names must be plain, so it has {', '.join(changed[:5])}{more}")
    return plain
