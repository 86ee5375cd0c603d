"""The methods that hand results to other libraries, which only the adapters import."""

from typing import Any

import pyarrow as pa


class Exportable:
    """A fitted model as another library's, which gives the same log-likelihood."""

    def to_scipy(self) -> Any:
        """A SciPy distribution with the fitted parameters."""
        return _convert(self, "scipy")

    def to_sklearn(self) -> Any:
        """A fitted `GaussianMixture` of scikit-learn."""
        return _convert(self, "sklearn")

    def to_hmmlearn(self) -> Any:
        """A fitted model of hmmlearn."""
        return _convert(self, "hmmlearn")

    def to_pgmpy(self) -> Any:
        """A `DiscreteBayesianNetwork` of pgmpy."""
        return _convert(self, "pgmpy")


class Tabular:
    """Parameters with a row for each key, as Arrow, pandas or polars has them."""

    def table(self) -> pa.Table:
        raise NotImplementedError

    def to_pandas(self) -> Any:
        """`table()` as a pandas data frame."""
        return _convert(self.table(), "pandas")

    def to_polars(self) -> Any:
        """`table()` as a polars data frame."""
        return _convert(self.table(), "polars")


def _convert(value: Any, library: str) -> Any:
    from streamfit.run.api import adapter

    return adapter("convert")(value, library)
