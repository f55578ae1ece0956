"""How every compiled kernel is built."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

# Loops may be vectorised and fused, but NaN and infinity keep their meaning.
_FAST_MATH = {"contract", "reassoc", "nsz", "arcp"}


def kernel(function: Function) -> Function:
    """Compile on first use, cache on disk, and release the GIL (see `core.threads`)."""
    compile_ = partial(njit, nogil=True, error_model="numpy", fastmath=_FAST_MATH)
    try:
        return cast(Function, compile_(cache=True)(function))
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        return cast(Function, compile_()(function))
