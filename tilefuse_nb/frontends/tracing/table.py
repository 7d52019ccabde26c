"""NumPy's functions, each with the one that traces it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from tilefuse_nb.errors import Error

UNKNOWN = "docs/models.md lists what can be traced. Compute the rest beforehand, and pass it in as an argument."
_Function = TypeVar("_Function", bound=Callable[..., Any])
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


def traces(*functions: Callable[..., Any]) -> Callable[[_Function], _Function]:
    """Its parameters have the names and the order of NumPy's. An option that it lacks is refused."""

    def register(rule: _Function) -> _Function:
        FUNCTIONS.update(dict.fromkeys(functions, rule))
        return rule

    return register


def called(title: str, rule: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    signature = inspect.signature(rule)
    try:
        signature.bind(*arguments, **options)
    except TypeError as error:
        names = ", ".join(name for name in signature.parameters if name != "ufunc")
        raise Error(f"cannot trace this call of `{title}`: {error}", hint=f"When traced, it takes: {names}.") from None
    return rule(*arguments, **options)
