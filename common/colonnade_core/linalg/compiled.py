"""How kernels are compiled: once for fixed types, cached on disk, with the GIL released."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

_Function = TypeVar("_Function", bound=Callable[..., Any])

INT = numba.int64
FLOAT = numba.float64


def reads(axes: int, dtype: str = "uint64") -> Any:
    """Return the type of a contiguous array that may be read-only, as received ones are."""
    return numba.types.Array(getattr(numba, dtype), axes, "C", readonly=True)


def strided(axes: int) -> Any:
    """Return the type of a float array in any layout, as users' tables are."""
    return numba.types.Array(numba.float64, axes, "A", readonly=True)


def writes(axes: int, dtype: str = "uint64") -> Any:
    return numba.types.Array(getattr(numba, dtype), axes, "C")


def kernel(*arguments: Any) -> Callable[[_Function], _Function]:
    """Compile, at import, a function that returns nothing. It checks no index: its caller must."""
    compiler = numba.njit(numba.void(*arguments), cache=True, nogil=True, error_model="numpy")
    return cast(Callable[[_Function], _Function], compiler)


def inlined(function: _Function) -> _Function:
    """Mark a helper that only kernels call."""
    return cast(_Function, numba.njit(inline="always")(function))
