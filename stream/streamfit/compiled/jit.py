"""Three ways to mark code for numba: `kernel`, `helper`, and the methods of a `Compilable`.

Reference counting makes a keyed loop forty times slower, so it is off unless a function says that
it `allocates`. Without it a function can slice arrays and take `scratch` space, but can neither
create nor return an array. With NUMBA_DISABLE_JIT=1 the same source runs as plain Python.
"""

import dataclasses
from collections import namedtuple
from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any, ClassVar, Self, TypeVar, cast

from numba import config, types
from numba.extending import overload_method, register_jitable

from streamfit.compiled.cache import CachingDispatcher

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILING: bool = not config.DISABLE_JIT


def _options(allocates: bool = False, simd: bool = False) -> dict[str, Any]:
    return {
        "_nrt": allocates,
        "error_model": "numpy",  # 0/0 is NaN, as an undefined estimate should be
        "no_cfunc_wrapper": True,
        # Vector code needs sums in any order and no branches; never the flags that assume no NaN.
        "fastmath": {"reassoc", "contract", "nsz"} if simd else False,
        "boundscheck": not simd,
    }


def kernel(*, allocates: bool = False, simd: bool = False) -> Callable[[Function], Function]:
    """Compile a function that Python calls, on first use, and cache it on disk."""

    def decorate(function: Function) -> Function:
        if not COMPILING:
            return function
        options = {"nopython": True, **_options(allocates, simd)}
        return cast(Function, CachingDispatcher(function, targetoptions=options))

    return decorate


def helper(*, allocates: bool = False, simd: bool = False) -> Callable[[Function], Function]:
    """Let compiled code call a function. Called from Python, it stays plain Python."""
    options = _options(allocates, simd)
    inlined = not (allocates or simd)
    return cast(Callable[[Function], Function], register_jitable(forceinline=inlined, **options))


@dataclasses.dataclass(frozen=True, eq=False)
class Compilable:
    """A frozen dataclass whose methods compiled code can call, nested to any depth.

    Kernels receive `instance.packed`, a named tuple of the fields. A method is compiled only when
    a kernel calls it, so methods meant for Python alone may use anything.
    """

    Packed: ClassVar[Any]
    _method_names: ClassVar[set[str]] = set()

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)
        names = [field.name for field in dataclasses.fields(cls)]
        cls.Packed = namedtuple(cls.__name__, names, module=cls.__module__)  # type: ignore[misc]
        cls.Packed.__qualname__ = f"{cls.__qualname__}.Packed"  # where pickle will look for it
        cls.Packed.owner = cls
        for name, member in vars(cls).items():
            is_method = isinstance(member, FunctionType) and not name.startswith("__")
            if is_method and name not in cls._method_names:
                cls._method_names.add(name)
                _expose_method(name)

    @cached_property
    def packed(self) -> Self:
        """This object as kernels take it."""
        if not COMPILING:
            return self
        values = (getattr(self, name) for name in self.Packed._fields)
        return cast(Self, self.Packed(*(getattr(value, "packed", value) for value in values)))


def _expose_method(name: str) -> None:
    def find(self: Any, *arguments: Any) -> Any:
        return getattr(getattr(self.instance_class, "owner", None), name, None)

    options = {"forceinline": True, **_options()}
    overload_method(types.BaseNamedTuple, name, jit_options=options, strict=False)(find)
