"""Results as other libraries' objects. `to_NAME.py` is all that imports the library NAME."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

from streamfit.errors import missing_extra


def convert(value: Any, library: str) -> Any:
    """What `to_LIBRARY()` returns for an estimator or a table. The extra has the same name."""
    if find_spec(library) is None:
        raise missing_extra(f"to_{library}()", library)
    return import_module(f"{__name__}.to_{library}").convert(value)
