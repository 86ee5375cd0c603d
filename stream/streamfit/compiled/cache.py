"""A disk cache for kernels that cannot go stale and that processes can share.

numba's own cache watches only the file that defines a kernel, so an edit to a callee goes
unnoticed; and it numbers a kernel's signatures in one index, over which two processes can race.
Here each signature has its own file, named by a hash of all the source that it can reach.
"""

import hashlib
import logging
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from numba import config, types
from numba.core.caching import FunctionCache, NullCache
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys

log = logging.getLogger("streamfit")

_IMPORT = re.compile(rb"^from (streamfit\S*) import", re.MULTILINE)


class CachingDispatcher(CPUDispatcher):  # type: ignore[misc]
    """A numba function that keeps each compiled signature in its own cache file."""

    def compile(self, sig: Any) -> Any:
        self._cache = cache_for(self.py_func, sig)
        return super().compile(sig)


class _Cache(FunctionCache):  # type: ignore[misc]
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        compiled = None
        with suppress(Exception):  # a cache file cut short is only a reason to compile again
            # numba's own method first imports all that compiling needs, which takes long.
            rtsys.initialize(target_context)
            compiled = self._load_overload(sig, target_context)
        if compiled is None:
            _announce()
        return compiled

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(Exception):  # and so is a full disk, next time
            self.flush()
            super().save_overload(sig, data)


def cache_for(function: Callable[..., Any], argument_types: tuple[Any, ...]) -> Any:
    """The cache of one signature; none if its source is no module's, or no folder is writable."""
    families = list(_families(argument_types))
    if not all(family.Packed.is_lasting for family in families):
        return NullCache()
    modules = {base.__module__ for family in families for base in family.__mro__[:-1]}
    modules.add(function.__module__)
    digest = hashlib.sha256(repr((argument_types, config.BOUNDSCHECK)).encode())
    try:
        for module in sorted(_with_imports(modules)):
            digest.update(_source(module))
        named = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        named.__qualname__ = f"{function.__name__}.{digest.hexdigest()[:16]}"
        return _Cache(named)
    except OSError, RuntimeError:
        _announce()
        return NullCache()


@cache
def _announce() -> None:
    log.info("compiling kernels for this kind of job; later runs load them from the cache")


def _families(numba_types: Any) -> Iterator[Any]:
    """The classes of the families among some argument types, however deeply nested."""
    for numba_type in numba_types:
        numba_type = numba_type.dtype if isinstance(numba_type, types.CPointer) else numba_type
        if owner := getattr(getattr(numba_type, "instance_class", None), "owner", None):
            yield owner
        yield from _families(getattr(numba_type, "types", ()))


def _with_imports(modules: set[str]) -> set[str]:
    found: set[str] = set()
    while modules:
        found |= modules
        modules = {imported for module in modules for imported in _imports(module)} - found
    return found


@cache
def _imports(module: str) -> set[str]:
    """The modules of this package from which `module` takes names, or that it holds whole."""
    named = {name.decode() for name in _IMPORT.findall(_source(module))}
    held = {
        item.__name__ for item in vars(sys.modules[module]).values() if type(item) is ModuleType
    }
    return {
        name
        for name in named | held
        if name.startswith("streamfit") and not hasattr(sys.modules[name], "__path__")
    }


@cache
def _source(module: str) -> bytes:
    return Path(getattr(sys.modules.get(module), "__file__", None) or "").read_bytes()
