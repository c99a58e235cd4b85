"""Ops whose work needs Python: reading files, and asking another process."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Apply, Op
from pytensor.graph.replace import _vectorize_node

from .kernel import before_numba


class PythonOp(Op):
    """An op that takes a whole batch at once, and gives one float vector for each member.

    The first `n_batched` inputs are vectors with leading axes that broadcast; `rows` gets them as
    matrices. The other inputs reach it as they are.
    """

    n_batched: int

    def rows(self, *inputs: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(x).astype("float64") for x in inputs]
        ndim = max(x.ndim for x in tensors[: self.n_batched])
        batched = [pt.atleast_Nd(x, n=ndim) for x in tensors[: self.n_batched]]
        lengths = zip(*(x.type.shape[:-1] for x in batched), strict=True)
        shape = [next((n for n in axis if n != 1), 1) for axis in lengths]
        output = pt.tensor(dtype="float64", shape=(*shape, None))
        return Apply(self, batched + tensors[self.n_batched :], [output])

    def batch(self, *inputs: np.ndarray) -> np.ndarray:
        vectors, rest = inputs[: self.n_batched], inputs[self.n_batched :]
        if all(x.ndim == 1 for x in vectors):
            return self.rows(*(x[None] for x in vectors), *rest)[0]
        shape = np.broadcast_shapes(*(x.shape[:-1] for x in vectors))
        flat = [np.broadcast_to(x, (*shape, x.shape[-1])).reshape(-1, x.shape[-1]) for x in vectors]
        return self.rows(*flat, *rest).reshape(*shape, -1)

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: Sequence[list]) -> None:
        storage[0][0] = self.batch(*inputs)


@_vectorize_node.register(PythonOp)
def _vectorize(op: PythonOp, _: Apply, *inputs: Any) -> Apply:
    return op.make_node(*inputs)


@before_numba
def _register() -> None:
    """numba's object mode is the intent here, so PyTensor's warning about it is left out."""
    from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

    @numba_funcify.register(PythonOp)
    def quietly(op: PythonOp, node: Apply, **kwargs: Any) -> Any:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return generate_fallback_impl(op, node, **kwargs)
