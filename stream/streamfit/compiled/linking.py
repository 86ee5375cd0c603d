"""How helpers are compiled. They are only ever linked into kernels, which saves work.

numba would compile a helper again for each caller's options and each constant argument. And it
would copy its callees into it, optimise it and emit machine code, only to do so again inside every
caller, at every level.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import infer_global

_dispatchers: dict[Callable[..., Any], Any] = {}


def link_on_call(function: Callable[..., Any], options: dict[str, Any]) -> None:
    """Let compiled code call a function, which stays plain for Python."""
    options = {"nopython": True, "no_cpython_wrapper": True, **options}
    _dispatchers[function] = _Helper(function, targetoptions=options, pipeline_class=_LinkOnly)
    infer_global(function, type_of(function))


def type_of(function: Callable[..., Any]) -> Any:
    return types.Dispatcher(_dispatchers[function])


class _Helper(CPUDispatcher):  # type: ignore[misc]
    def get_call_template(self, arguments: Any, keywords: Any) -> Any:
        return super().get_call_template(tuple(map(types.unliteral, arguments)), keywords)


class _LinkOnly(Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        context = self.state.targetctx
        self.state.flags.no_compile = True
        self.state.library = _UnoptimisedLibrary(context.codegen(), function.__qualname__)
        compiled = super().compile_extra(function)
        # numba knows a function by its entry point. This one has none, so any new builtin serves.
        name = object().__sizeof__
        libraries = [compiled.library, *compiled.library.callees]
        context.insert_user_function(name, compiled.fndesc, libraries)
        return compiled._replace(entry_point=name)


class _UnoptimisedLibrary(JITCodeLibrary):  # type: ignore[misc]
    def __init__(self, codegen: Any, name: str) -> None:
        super().__init__(codegen, name)
        self.callees: dict[Any, None] = {}  # an ordered set: the linker needs each after its caller

    def add_linking_library(self, library: Any) -> None:
        self.callees[library] = None

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True
