"""Three ways to mark code for numba: `kernel`, `helper`, and the methods of a `Compilable`.

Reference counting makes a keyed loop forty times slower, so it is off unless a function says that
it `allocates`. Without it a function can slice arrays and take `scratch` space, but can neither
create nor return an array. With NUMBA_DISABLE_JIT=1 the same source runs as plain Python.
"""

import dataclasses
import sys
import uuid
from collections import namedtuple
from collections.abc import Callable
from functools import cache, cached_property
from types import FunctionType
from typing import Any, ClassVar, Self, cast, dataclass_transform

from numba import config, types
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr
from numba.extending import lower_builtin

from streamfit.compiled.cache import CachingDispatcher
from streamfit.compiled.linking import link_on_call, type_of

COMPILING: bool = not config.DISABLE_JIT
_layouts: set[tuple[str, ...]] = set()  # the name and fields of each Compilable so far


def compile_options(
    allocates: bool = False, simd: bool = False, checked: bool = True
) -> dict[str, Any]:
    """`simd` allows sums in any order. Indices are `checked` unless that, or this, says not."""
    return {
        "_nrt": allocates,
        "error_model": "numpy",  # 0/0 is NaN, as an undefined estimate should be
        "no_cfunc_wrapper": True,
        "fastmath": {"reassoc", "contract", "nsz"} if simd else False,  # never "assume no NaN"
        "boundscheck": checked and not simd,
    }


def kernel[Function: Callable[..., Any]](
    *, allocates: bool = False, simd: bool = False, checked: bool = True
) -> Callable[[Function], Function]:
    """Compile a function that Python calls, on first use, and cache it on disk."""

    def decorate(function: Function) -> Function:
        if not COMPILING:
            return function
        options = {"nopython": True, **compile_options(allocates, simd, checked)}
        return cast(Function, CachingDispatcher(function, targetoptions=options))

    return decorate


def helper[Function: Callable[..., Any]](
    *, allocates: bool = False, simd: bool = False, checked: bool = True, inline: bool = True
) -> Callable[[Function], Function]:
    """Let compiled code call a function. Called from Python, it stays plain Python."""
    options = compile_options(allocates, simd, checked)
    inlined = inline and not (allocates or simd)

    def decorate(function: Function) -> Function:
        if COMPILING:
            link_on_call(function, options | {"forceinline": inlined})
        return function

    return decorate


def view[Function: Callable[..., Any]](function: Function) -> Function:
    """A helper that returns a `segment` of its argument, which needs no reference counting."""
    if COMPILING:
        link_on_call(function, compile_options(allocates=True) | {"forceinline": True})
    return function


@dataclass_transform(frozen_default=True, eq_default=False)
class Compilable:
    """A frozen dataclass whose methods compiled code can call, nested to any depth.

    Kernels receive `instance.packed`, a named tuple of the fields. A method is compiled only when
    a kernel calls it, so methods meant for Python alone may use anything.
    """

    Packed: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        names = [field.name for field in dataclasses.fields(cast(Any, cls))]
        names = names or ["filler"]  # numba cannot call a method of an empty tuple
        # numba tells named tuples apart by name and fields alone. So a class that may be defined
        # again, as in a notebook, has a new name each time, and its kernels stay off the disk.
        has_file = hasattr(sys.modules.get(cls.__module__), "__file__")
        is_script = cls.__module__ in ("__main__", "__mp_main__")
        is_lasting = has_file and not is_script and (cls.__name__, *names) not in _layouts
        _layouts.add((cls.__name__, *names))
        name = cls.__name__ if is_lasting else f"{cls.__name__}_{uuid.uuid4().hex}"
        cls.Packed = namedtuple(name, names, module=cls.__module__)  # type: ignore[misc]
        cls.Packed.__qualname__ = f"{cls.__qualname__}.Packed"  # where pickle will look for it
        cls.Packed.owner, cls.Packed.is_lasting = cls, is_lasting

    @cached_property
    def packed(self) -> Self:
        """This object as kernels take it."""
        if not COMPILING:
            return self
        values = (getattr(self, name, 0) for name in self.Packed._fields)
        return cast(Self, self.Packed(*(getattr(value, "packed", value) for value in values)))


@cache
def _expose(method: FunctionType) -> None:
    """Make a method a helper, and say that calling it on a packed object calls that helper."""
    helper()(method)

    def call(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = type_of(method)
        signature = function.get_call_type(context.typing_context, signature.args, {})
        return context.get_function(function, signature)(builder, arguments)

    lower_builtin((Compilable, method), types.VarArg(types.Any))(call)


@infer_getattr
class _Methods(AttributeTemplate):  # type: ignore[misc]
    """Finds the methods of a packed object in the class that it came from."""

    key = types.BaseNamedTuple

    def generic_resolve(self, packed: Any, name: str) -> Any:
        method: Any = getattr(getattr(packed.instance_class, "owner", None), name, None)
        if not isinstance(method, FunctionType):
            return None
        _expose(method)  # only now, since a class sent to a worker gets its methods once it is made
        context = self.context

        class Call(AbstractTemplate):  # type: ignore[misc]
            key = (Compilable, method)

            def generic(self, arguments: Any, keywords: Any) -> Any:
                function = type_of(method)
                return function.get_call_type(context, (packed, *arguments), keywords).as_method()

        return types.BoundFunction(Call, packed)
