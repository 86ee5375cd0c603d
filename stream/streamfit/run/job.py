"""What a run is asked to learn, and the empty models that answer to it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamfit import limits, registry
from streamfit.errors import MismatchError, SourceError, UsageError, unknown
from streamfit.estimator import Estimator
from streamfit.records.columns import plain_text
from streamfit.records.labels import parse_labels
from streamfit.records.numbers import parse_numbers
from streamfit.records.times import parse_span, parse_times
from streamfit.result import Fit
from streamfit.run.rounds import restarted
from streamfit.run.source import ON_REQUEST
from streamfit.snapshots.convert import spec_of
from streamfit.snapshots.header import Header, Setup
from streamfit.spec import Spec, parse_spec
from streamfit.text import printable

log = logging.getLogger("streamfit")

Length = str | float | timedelta  # a duration such as "6h", or a count of records
FEW_LABELS = 100


@dataclass(frozen=True)
class Job:
    """The options of `streamfit fit` that decide what is learned."""

    models: Sequence[str | Estimator] = ()
    by: Sequence[str] = ()
    time: str | None = None
    weight: str | None = None
    sequence: str | None = None
    missing: Sequence[str] = ()
    half_life: Length | None = None
    window: Length | None = None
    every: Length | None = None
    lateness: Length | None = None
    expire: Length | None = None
    init: Fit | None = None  # the parameters that EM starts from
    rounds: int = 0  # of exact EM

    def __post_init__(self) -> None:
        if self.half_life is not None and self.window is not None:
            raise UsageError("choose one way to forget: --half-life or --window")
        if len(set(self.by)) < len(self.by):
            raise UsageError("--by names a field twice")
        if self.every is not None:
            length, timed = parse_span(self.every, "--every")
            if length < 1 or not (timed or length.is_integer()):
                raise UsageError("--every must be at least a second, or a whole number of records")
        if self.lateness is not None and not (self.every and parse_span(self.every, "--every")[1]):
            raise UsageError("--lateness needs periods of time, such as --every 1h")
        if self.expire is not None and not self.by:
            raise UsageError("--expire forgets idle keys, so it needs --by")
        if not (isinstance(self.rounds, int) and 0 <= self.rounds <= limits.ROUNDS):
            raise UsageError(
                f"--rounds takes a number up to {limits.ROUNDS:,}, not {self.rounds!r}"
            )
        self.setup()
        self.blank(self._named(self.models))

    def setup(self, guessed: Sequence[str] = ()) -> Setup:
        every = None
        if self.every is not None:
            length, timed = parse_span(self.every, "--every")
            every = f"{length:.15g}{'s' * timed}"
        return Setup(
            time=self.time,
            weight=self.weight,
            sequence=self.sequence,
            missing=tuple(sorted(map(str, self.missing))),
            every=every,
            lateness=self._event_seconds(self.lateness, "--lateness") or 0.0,
            expire=self._event_seconds(self.expire, "--expire"),
            guessed=tuple(guessed),
        )

    def blank(self, models: dict[str, Estimator], guessed: Sequence[str] = ()) -> Fit:
        forgetful = {spec: self._forgetful(model) for spec, model in models.items()}
        for spec, model in forgetful.items():
            if model._state.family.is_timed and self.time is None:
                raise UsageError(f"{spec} forgets by time, so name the field that holds it: --time")
        return Fit(forgetful, self.by, self.setup(guessed))

    def start(self, sample: pa.Table | None, stored: Header | None, folder: str) -> Fit:
        """What a shard starts from: the `plan`, with any parameters given to EM."""
        fit = self.plan(sample, stored, folder)
        return fit if self.init is None else restarted(fit, self.init, frozen=self.rounds > 0)

    def plan(self, sample: pa.Table | None, stored: Header | None, folder: str) -> Fit:
        """The empty fit. A state folder must hold the same job, and supplies default models."""
        if stored is None:
            if self.models:
                return self.blank(self._named(self.models))
            if self.init is not None:
                given = {spec: keyed.model.plain for spec, keyed in self.init.models.items()}
                if not all(model.fields for model in given.values()):
                    raise UsageError("the model of --init names no fields, so give it as --model")
                return self.blank(given)
            specs, guessed = self._default_models(sample)
            return self.blank(self._named(specs), guessed)
        held = {model.spec: registry.rebuild(model.description) for model in stored.models}
        asked = self._named(self.models) or {spec: model.plain for spec, model in held.items()}
        fit, theirs = self.blank(asked, stored.setup.guessed), Fit(held, stored.by, stored.setup)
        if set(fit.setup.missing) >= set(stored.setup.missing):  # a new spelling may turn up
            theirs.setup = msgspec.structs.replace(stored.setup, missing=fit.setup.missing)
        lacks_rounds = stored.tally.objectives and not self.rounds
        if difference := "--rounds" if lacks_rounds else _difference(theirs, fit):
            raise MismatchError(
                f"the state folder {folder} was made with {difference}; "
                "repeat the command that made it, or choose another --state"
            )
        return theirs

    def _named(self, models: Sequence[str | Estimator]) -> dict[str, Estimator]:
        named = {}
        for model in models:
            if isinstance(model, str):
                spec = parse_spec(model)
                name, model = str(spec), spec.build()
            elif not model.fields:
                raise UsageError(f"say which fields to read: {type(model).__name__}().reading(...)")
            else:
                name = spec_of(model)
            if name in named:
                raise UsageError(f"the model {name} is given twice")
            named[name] = model
        return named

    def _forgetful(self, model: Estimator) -> Estimator:
        if self.half_life is not None:
            return registry.estimator_class("decayed")(model=model, half_life=self.half_life)
        if self.window is not None:
            return registry.estimator_class("window")(model=model, size=self.window)
        return model

    def _event_seconds(self, length: Length | None, option: str) -> float | None:
        if length is None:
            return None
        seconds, timed = parse_span(length, option)
        if (seconds and not timed) or self.time is None or (option == "--expire" and not seconds):
            raise UsageError(f"{option} takes a duration such as 10m, and needs --time")
        return seconds

    def _default_models(self, sample: pa.Table | None) -> tuple[list[str], list[str]]:
        """A Gaussian for each numeric field and a categorical for each with few labels."""
        if sample is None or not sample.num_rows:
            raise SourceError("the source has no records to choose models from; name one: --model")
        roles = [*self.by, self.time, self.weight, self.sequence]
        taken = {actual_name(role, sample.column_names) for role in roles if role}
        taken |= {field.name for field in sample.schema if field.metadata == ON_REQUEST}
        specs, guessed, left_out = [], [], []
        for field in (name for name in sample.column_names if name not in taken):
            family = _default_family(sample[field].combine_chunks(), self.missing)
            if family in ("gaussian", "categorical", "empty"):
                specs.append(str(Spec(family.replace("empty", "gaussian"), [field], {})))
                guessed += [field] * (family == "empty")
            else:
                left_out.append(f"{printable(field)} ({family})")
        if left_out:
            log.info("fields left out: %s", ", ".join(left_out))
        if not specs:
            raise SourceError("no field is numeric or has few labels; name a model with --model")
        return specs, guessed


def actual_name(field: str, present: Sequence[str]) -> str:
    """The source's name for a field: the same, or else the same but for letter case."""
    if field in present:
        return field
    alike = [name for name in present if name.casefold() == field.strip().casefold()]
    if len(alike) > 1:
        raise UsageError(f"the field {field!r} could be {' or '.join(map(repr, alike))}")
    if not alike:
        raise unknown("field", field, present)
    return alike[0]


def _default_family(column: pa.Array, missing: Sequence[str]) -> str:
    """The family for a column; "empty"; or the reason that it gets none."""
    if pa.types.is_temporal(column.type) or pa.types.is_nested(column.type):
        return "times" if pa.types.is_temporal(column.type) else "nested values"
    if not pa.types.is_boolean(column.type):
        values, bad = parse_numbers(column, missing)
        numbers, others = np.count_nonzero(~np.isnan(values)), 0 if bad is None else bad.sum()
        if numbers >= others:
            return "gaussian" if numbers else "empty"
        if np.count_nonzero(~np.isnan(parse_times(column, missing).values)) > others / 2 + numbers:
            return "times"
    distinct = pc.count_distinct(plain_text(parse_labels(column, missing))).as_py()
    return "categorical" if distinct <= FEW_LABELS else f"over {FEW_LABELS} labels"


def _difference(held: Fit, asked: Fit) -> str | None:
    """How the job in a folder differs from the one asked for."""
    if held.by != asked.by:
        return f"--by {list(held.by)}, not {list(asked.by)}"
    for name, value in msgspec.structs.asdict(held.setup).items():
        if value != (wanted := getattr(asked.setup, name)):
            return f"--{name} {value or 'unset'}, not {wanted or 'unset'}"
    try:
        held.empty().merge(asked)
    except MismatchError as error:
        return str(error).removeprefix("cannot merge ")
    return None
