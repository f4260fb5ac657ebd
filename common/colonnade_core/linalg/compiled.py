"""How kernels are compiled: once for fixed types, cached on disk, with the GIL released."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, ModuleType
from typing import Any, TypeVar, cast

import numba
import numpy as np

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

    def compile_function(function: _Function) -> _Function:
        signature, options = numba.void(*arguments), {"nogil": True, "error_model": "numpy"}
        try:
            # numba watches only the kernel's own file, and names the cache after the function.
            digest = hashlib.sha256("".join(_compiled_inputs(function)).encode()).hexdigest()
            function.__qualname__ += f"_{digest[:16]}"
            return cast(_Function, numba.njit(signature, cache=True, **options)(function))
        except (RuntimeError, OSError):  # No folder for the cache, or no room in it.
            return cast(_Function, numba.njit(signature, **options)(function))

    return compile_function


def inlined(function: _Function) -> _Function:
    """Mark a helper that only kernels call."""
    return cast(_Function, numba.njit(inline="always")(function))


def _compiled_inputs(function: Any) -> Iterator[str]:
    """Yield the source of a function, and of the helpers and constants that are built into it."""
    yield inspect.getsource(function)
    names = sorted(_names(function.__code__))
    modules = [each for each in map(function.__globals__.get, names) if type(each) is ModuleType]
    for scope in (function.__globals__, *map(vars, modules)):
        for value in (scope[name] for name in names if name in scope):
            if numba.extending.is_jitted(value):
                yield from _compiled_inputs(value.py_func)
            elif isinstance(value, int | float | tuple | np.generic | np.ndarray):
                yield repr(value.tolist() if isinstance(value, np.ndarray) else value)


def _names(code: CodeType) -> set[str]:
    nested = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*nested)
