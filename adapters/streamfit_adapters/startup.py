"""What a process that runs nothing but streamfit can do to start and end sooner."""

import atexit
import gc
import sys

_OBJECTS_A_COLLECTION = 50_000  # Python's 700 has it search the libraries many times as they load


class _NoPandas:
    """Arrow imports pandas where it is installed, only to ask whether a list is a Series."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this process does without pandas", name=name)


_NO_PANDAS = _NoPandas()


def hasten(needs_pandas: bool) -> None:
    gc.set_threshold(_OBJECTS_A_COLLECTION)
    atexit.register(gc.freeze)  # or it searches them once more, only to throw them away
    if not needs_pandas:
        sys.meta_path.insert(0, _NO_PANDAS)


def may_use_pandas() -> bool:
    return all(finder is not _NO_PANDAS for finder in sys.meta_path)
