"""Estimators as river's anomaly detectors, clusterers and statistics; and its states as ours.

A wrapper leaves the `model` that it is given as it is, and learns in a copy, `fitted`. So river's
`clone` starts again from that model, which may be empty or come from a snapshot.
"""

from importlib.util import find_spec

from streamfit.errors import missing_extra

if find_spec("river") is None:
    raise missing_extra(__name__, "river")

from streamfit_adapters.river.learners import AnomalyDetector, Clusterer
from streamfit_adapters.river.states import from_river
from streamfit_adapters.river.statistics import PairStatistic, Statistic

__all__ = ["AnomalyDetector", "Clusterer", "PairStatistic", "Statistic", "from_river"]
