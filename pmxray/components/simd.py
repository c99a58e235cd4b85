"""Exponentials that numba compiles to SIMD instructions, as it cannot do for the C library's.

Every other back end treats them as the ordinary functions.
"""

from collections.abc import Callable
from functools import cache
from math import factorial, log
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.tensor.elemwise import Elemwise
from scipy import special

from .kernel import before_numba


class _Exp(ps.Exp):
    subtracted = 0.0

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * outputs[0]]


class _Expm1(ps.Expm1):
    subtracted = 1.0

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        return [cotangents[0] * (outputs[0] + 1)]


class _Erf(ps.Erf):
    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        (x,) = inputs
        return [cotangents[0] * (2 / np.sqrt(np.pi)) * _Exp()(-x * x)]


exp, expm1, erf = Elemwise(_Exp()), Elemwise(_Expm1()), Elemwise(_Erf())


def array_erf(x: np.ndarray) -> np.ndarray:
    """SciPy's erf, which is slow, only where it differs from ±1: in the few bins near a line."""
    result, near = np.array(np.sign(x)), abs(x) < 6
    result[near] = special.erf(x[near])
    return result


_LN2 = log(2)
_TAYLOR = tuple(1 / factorial(k) for k in range(12, 0, -1))


@cache
def _exponential(subtracted: float) -> Callable[[float], float]:
    """e^x less 0 or 1, without branches, to 1e-13. Below e^-708 it is zero."""
    import numba

    @numba.njit(fastmath={"contract"}, forceinline=True, no_cpython_wrapper=True)
    def function(x: Any) -> Any:
        held = -709.0 if x < -709 else 710.0 if x > 710 else x
        # Adding 2^52 leaves the exponent of the nearest power of two in the lowest bits.
        shifted = held * (1 / _LN2) + (2.0**52 + 1023)
        power = np.uint64(np.float64(shifted).view(np.uint64) << np.uint64(52)).view(np.float64)
        rest, series = held - (shifted - (2.0**52 + 1023)) * _LN2, 0.0
        for coefficient in _TAYLOR:
            series = (series + coefficient) * rest
        return np.inf if x > 709.4 else power * series + (power - subtracted)

    return function


@before_numba
def _register() -> None:
    from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

    for kind in (_Exp, _Expm1):
        register_funcify_and_cache_key(kind)(
            lambda op, **_: (_exponential(op.subtracted), f"pmxray{op.subtracted}")
        )
