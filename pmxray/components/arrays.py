"""Array functions that take NumPy arrays and tensors alike.

A formula written with these runs at once, in NumPy, on whatever is already known, and adds to the
graph only the steps that depend on a tensor.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Constant, Variable
from scipy import special

from . import simd

type Array = Any  # a NumPy array or a tensor


def is_fixed(*values: Any) -> bool:
    return not any(isinstance(value, Variable) for value in values)


def as_array(value: Any) -> Array:
    """Float64 numbers, as a tensor only if they are not known yet."""
    if isinstance(value, Constant):
        value = value.data
    if isinstance(value, list | tuple) and not is_fixed(*value):
        value = pt.stack(value)
    if hasattr(value, "filled"):  # what lies under a catalogue's mask is no value
        value = value.astype(float).filled(np.nan)
    if is_fixed(value):
        return np.asarray(value, np.float64)
    return pt.as_tensor(value).astype("float64")


def per_bin(value: Array) -> Array:
    """The value with a last axis of length one, to broadcast against bins."""
    if is_fixed(value):
        return np.asarray(value)[..., None]
    return value.dimshuffle(*range(value.ndim), "x")


def _either(name: str, plain: Callable | None = None, module: Any = pt) -> Callable[..., Array]:
    plain = plain or getattr(np, name)
    symbolic = getattr(module, name)
    return lambda *args, **kwargs: (plain if is_fixed(*args) else symbolic)(*args, **kwargs)


arccos = _either("arccos")
arcsinh = _either("arcsinh")
arctan = _either("arctan")
cos = _either("cos")
cumsum = _either("cumsum")
erf = _either("erf", special.erf, simd)
exp = _either("exp")
expm1 = _either("expm1")
fast_exp = _either("exp", module=simd)
fast_expm1 = _either("expm1", module=simd)
floor = _either("floor")
log = _either("log")
logaddexp = _either("logaddexp")
log1p = _either("log1p")
maximum = _either("maximum")
minimum = _either("minimum")
sin = _either("sin")
sinh = _either("sinh")
sqrt = _either("sqrt")
where = _either("where")


def clip(value: Array, low: Array, high: Array) -> Array:
    return minimum(maximum(value, low), high)


def diff(values: Array) -> Array:
    return values[..., 1:] - values[..., :-1]


def element(values: Array, index: int) -> Array:
    """One element along the last axis, in a form that is known to broadcast, as a slice is not."""
    return per_bin(values[..., index])


def preceding(values: Array) -> Array:
    """Each element's neighbour before it, with zero for the first."""
    return join([0 * element(values, 0), values[..., :-1]])


def following(values: Array) -> Array:
    return join([values[..., 1:], 0 * element(values, 0)])


def total(values: Array) -> Array:
    """The sum over the last axis, which stays with length one."""
    return values.sum(axis=-1, keepdims=True)


def join(parts: Sequence[Array]) -> Array:
    """Concatenation on the last axis, broadcasting the others."""
    if any(part.ndim > 1 for part in parts) and len({_batch_shape(part) for part in parts}) > 1:
        zero = sum(0 * element(part, 0) for part in parts)
        parts = [part + zero for part in parts]
    return (np if is_fixed(*parts) else pt).concatenate(list(parts), axis=-1)


def _batch_shape(value: Array) -> tuple:
    return (value.shape if is_fixed(value) else value.type.shape)[:-1]


def pairs(first: Array, second: Array, n_first: int, n_second: int) -> Array:
    """Every product of an element of each, along the last axis."""
    i, j = np.indices((n_first, n_second)).reshape(2, -1)
    return first[..., i] * second[..., j]


def choose(condition: Array, if_true: Callable[[], Array], if_false: Callable[[], Array]) -> Array:
    """`where`, but it builds only the branch that it needs if the condition is known."""
    if is_fixed(condition) and np.size(condition) == 1:
        return if_true() if condition else if_false()
    return where(condition, if_true(), if_false())


def run(op: Any, *inputs: Array) -> Array:
    """Apply an op that has a `batch` method, at once if the inputs are known."""
    if not is_fixed(*inputs):
        return op(*inputs)
    with np.errstate(all="ignore"):
        return op.batch(*inputs)


def off_zero(value: Array, step: float) -> Array:
    """The value, moved a little if it is within `step` of a removable singularity at zero."""
    return value + (abs(value) < step) * np.float64(2 * step)


def chebyshev(value: Array, low: float, high: float, terms: int | np.ndarray) -> Array:
    """Chebyshev polynomials on a range, along the value's last axis, which has length one.

    `terms` is their number, or their orders.
    """
    # A margin keeps the ends of the range off the poles of the arccosine's derivative.
    x = clip((2 * value - (low + high)) / (1.001 * (high - low)), -0.9995, 0.9995)
    return cos((np.arange(terms) if isinstance(terms, int) else terms).astype(float) * arccos(x))


def chebyshev_nodes(low: float, high: float, n: int) -> np.ndarray:
    return low + (high - low) * np.sin(np.pi / 2 * (np.arange(n) + 0.5) / n) ** 2


def chebyshev_series(values: Array, low: float, high: float) -> np.ndarray:
    """Coefficients along the first axis, from values at `chebyshev_nodes` along it."""
    basis = chebyshev(chebyshev_nodes(low, high, len(values))[:, None], low, high, len(values))
    return np.tensordot(np.linalg.pinv(basis), values, 1)
