"""Fitted sequence models as hmmlearn's."""

from typing import Any

import numpy as np
from hmmlearn import hmm

from streamfit import limits
from streamfit.arrays import Floats
from streamfit.errors import LimitError
from streamfit.estimator import Estimator
from streamfit.families.hmm.model import HMM
from streamfit.families.markov.chain import MarkovChain
from streamfit_adapters.conversions.fitted import check_defined, covariances, filled, refusal

_TAKES = "a markov chain of order 1, or an hmm of Gaussians, Poisson counts or one field's labels"


def convert(model: Estimator) -> Any:
    """The model scores and decodes as it is, and its `fit` starts from these parameters."""
    model = model.plain
    if isinstance(model, MarkovChain) and model.options["order"] == 1:
        return _of_chain(model)
    if not isinstance(model, HMM):
        raise refusal(model, "hmmlearn", _TAKES)
    check_defined(model, model.weights)
    return _with_chain(_with_emissions(model), model.initial, model.transitions)


def _of_chain(chain: MarkovChain) -> Any:
    """A chain is a hidden one whose states each emit their own label."""
    labels = list(chain.transitions)
    check_defined(chain, len(labels) or np.nan)
    _check_size(len(labels), len(labels))
    theirs = _emitting_labels([{label: 1.0} for label in labels])
    chances = _matrix([chain.predict(), *map(chain.predict, labels)], theirs.labels_)
    return _with_chain(theirs, chances[0], chances[1:])


def _with_emissions(model: HMM) -> Any:
    params, family = model.params(), model.options["family"]
    k = len(params["initial"])
    if family == "gaussian":
        check_defined(model, params["means"], params["covs"])
        kind, covs = covariances(model, params["covs"])
        theirs = hmm.GaussianHMM(k, kind, init_params="")
        theirs.n_features, theirs.means_, theirs.covars_ = covs.shape[1], params["means"], covs
    elif family == "poisson":
        check_defined(model, params["rates"])
        theirs = hmm.PoissonHMM(k, init_params="")
        theirs.lambdas_ = params["rates"].reshape(k, -1)
    elif family == "categorical" and model.describe()["dimension"] == 1 + ("states" in params):
        theirs = _emitting_labels(params["probs"])
    else:
        raise refusal(model, "hmmlearn", _TAKES)
    return theirs


def _emitting_labels(probs: list[dict[str, float]]) -> Any:
    """hmmlearn's symbols are numbers, so these are positions in the model's `labels_`."""
    labels = sorted({label for chances in probs for label in chances})
    _check_size(len(probs), len(labels))
    theirs = hmm.CategoricalHMM(len(probs), n_features=len(labels), init_params="")
    theirs.labels_, theirs.emissionprob_ = labels, filled(_matrix(probs, labels), "the emissions")
    return theirs


def _with_chain(theirs: Any, initial: Floats, transitions: Floats) -> Any:
    theirs.startprob_ = filled(initial, "the first state's chances")
    theirs.transmat_ = filled(transitions, "the transitions")
    return theirs


def _matrix(rows: list[dict[str, float]], labels: list[str]) -> Floats:
    return np.array([[row.get(label, 0.0) for label in labels] for row in rows])


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > limits.LISTED_CHANCES:
        raise LimitError(
            f"hmmlearn needs all {rows:,} × {columns:,} chances, and an exported table holds at "
            f"most {limits.LISTED_CHANCES:,}"
        )
