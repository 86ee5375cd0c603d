"""EM from given parameters: where a pass starts, and what a round has reached."""

import logging
import math

import numpy as np

from streamfit.errors import MismatchError, UsageError
from streamfit.families.family import WEIGHT, Family
from streamfit.result import Fit, Models
from streamfit.state import State

log = logging.getLogger("streamfit")


def check_refinable(fit: Fit) -> None:
    """Refuse, before anything is read, models that EM has nothing to do for."""
    if not (models := _em_models(fit)):
        raise UsageError(
            f"--init and --rounds are for mixture, hmm and network; one pass already gives "
            f"all there is to {', '.join(fit)}"
        )
    for family in (keyed.state.family for keyed in models.values()):
        family.restarted(np.zeros(family.width()), True)  # one that forgets refuses


def restarted(blank: Fit, fitted: Fit, frozen: bool) -> Fit:
    """Give an empty fit's EM models the parameters of those in `fitted`, key by key."""
    check_refinable(blank)
    try:
        blank.index.check_same(fitted.index)
        twins = {spec: _twin(blank, spec, fitted) for spec in _em_models(blank)}
    except MismatchError as error:
        difference = str(error).removeprefix("cannot merge ")
        raise MismatchError(f"--init does not suit this job: {difference}") from None
    slots = blank.index.slots(fitted.index.columns())
    for spec, state in twins.items():
        starts = state.with_rows(state.family.restarted(row, frozen) for row in state)
        starts.missing[:] = 0
        blank.models[spec].state.merge(starts, slots)
    return blank


def objective(fit: Fit) -> float | None:
    """The sum over models and keys, under the parameters that the round started from."""
    terms = [
        keyed.state.family.objective(row)
        for keyed in _em_models(fit).values()
        for row in keyed.state
        if row[WEIGHT]
    ]
    known = [term for term in terms if term is not None]
    if new := len(terms) - len(known):
        log.info("%s model(s) had no parameters for their key until this round", f"{new:,}")
    return sum(known) if not new and all(map(math.isfinite, known)) else None


def adds_exactly(fit: Fit) -> bool:
    """Whether the shards of a round merge exactly. A cut inside a sequence loses its context."""
    families = [keyed.state.family for keyed in fit.models.values()]
    return fit.tally.objectives[-1] is not None and all(
        not family.is_sequence if _is_em(family) else family.merges_exactly for family in families
    )


def _is_em(family: Family) -> bool:
    return type(family).restarted is not Family.restarted


def _em_models(fit: Fit) -> Models:
    return {spec: keyed for spec, keyed in fit.models.items() if _is_em(keyed.state.family)}


def _twin(blank: Fit, spec: str, fitted: Fit) -> State:
    """The state of the same model, which a model made in Python has under another spec."""
    model, differences = blank.models[spec].model, []
    for name in sorted(fitted, key=lambda name: name != spec):
        try:
            model._match(fitted.models[name].model)
        except MismatchError as error:
            differences.append(f"{error} ({spec} and {name})")
        else:
            return fitted.models[name].state
    raise MismatchError(differences[0])
