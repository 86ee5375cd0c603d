"""Pictures of models, and the HTML report that gathers them. Both need the `plot` extra."""

from streamfit.errors import missing_extra

try:
    from streamfit_adapters.report.drawings import plot
    from streamfit_adapters.report.page import report
except ModuleNotFoundError as error:
    raise missing_extra("drawing", "plot") from error

__all__ = ["plot", "report"]
