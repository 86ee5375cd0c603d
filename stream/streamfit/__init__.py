"""Probabilistic models learned from streams: one pass, mergeable, safe to restart."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from streamfit.drift.api import diff as diff
    from streamfit.errors import BadRecordError as BadRecordError
    from streamfit.errors import MismatchError as MismatchError
    from streamfit.errors import StreamfitError as StreamfitError
    from streamfit.estimator import Estimator as Estimator
    from streamfit.estimator import Param as Param
    from streamfit.families.bernoulli import Bernoulli as Bernoulli
    from streamfit.families.categorical import Categorical as Categorical
    from streamfit.families.categorical import Counts as Counts
    from streamfit.families.density.kde import KDE as KDE
    from streamfit.families.density.knn import KNNDensity as KNNDensity
    from streamfit.families.family import Family as Family
    from streamfit.families.gaussian import Gaussian as Gaussian
    from streamfit.families.hmm.model import HMM as HMM
    from streamfit.families.markov.chain import MarkovChain as MarkovChain
    from streamfit.families.mixture.estimator import Mixture as Mixture
    from streamfit.families.multivariate import MultivariateGaussian as MultivariateGaussian
    from streamfit.families.network.model import BayesianNetwork as BayesianNetwork
    from streamfit.families.poisson import Poisson as Poisson
    from streamfit.forgetting.decay import Decayed as Decayed
    from streamfit.forgetting.window import Window as Window
    from streamfit.keyed import Keyed as Keyed
    from streamfit.result import Fit as Fit
    from streamfit.run.api import fit as fit
    from streamfit.run.frozen import score as score
    from streamfit.snapshots.api import load as load
    from streamfit.snapshots.api import merge as merge
    from streamfit.snapshots.api import report as report
    from streamfit.snapshots.api import save as save
    from streamfit.snapshots.history import history as history

__version__ = "0.3.0"

# Each name is imported on first use, so that `--help` and `show` never load numba.
_MODULE_OF = {
    "BadRecordError": "errors",
    "BayesianNetwork": "families.network.model",
    "Bernoulli": "families.bernoulli",
    "Categorical": "families.categorical",
    "Counts": "families.categorical",
    "Decayed": "forgetting.decay",
    "Estimator": "estimator",
    "Family": "families.family",
    "Fit": "result",
    "Gaussian": "families.gaussian",
    "KDE": "families.density.kde",
    "KNNDensity": "families.density.knn",
    "HMM": "families.hmm.model",
    "Keyed": "keyed",
    "MarkovChain": "families.markov.chain",
    "MismatchError": "errors",
    "Mixture": "families.mixture.estimator",
    "MultivariateGaussian": "families.multivariate",
    "Param": "estimator",
    "Poisson": "families.poisson",
    "StreamfitError": "errors",
    "Window": "forgetting.window",
    "diff": "drift.api",
    "fit": "run.api",
    "history": "snapshots.history",
    "load": "snapshots.api",
    "merge": "snapshots.api",
    "report": "snapshots.api",
    "save": "snapshots.api",
    "score": "run.frozen",
}
__all__ = [*_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'streamfit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"streamfit.{_MODULE_OF[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
