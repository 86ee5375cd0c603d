"""Methods that a compiled builtin stands in for."""

from collections.abc import Callable
from types import MethodType
from typing import Any, cast

SHORTCUTS = ("update", "logpdf", "surprise", "log_tail")


def shortcut[Method: Callable[..., Any]](method: Method) -> Method:
    """On first use, ask the instance's `_shortcut(name, method)` for a builtin, and keep that.

    The builtin takes the usual calls, and passes the others on to `method`.
    """
    return cast(Method, _Shortcut(method))


class _Shortcut:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method, self._name = method, method.__name__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self._method
        overridden = getattr(type(instance), self._name) is not self._method
        builtin = None if overridden else instance._shortcut(self._name, self._method)
        if builtin is None:
            return MethodType(self._method, instance)
        setattr(instance, self._name, builtin)
        return builtin
