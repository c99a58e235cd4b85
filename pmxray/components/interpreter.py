"""Run a PyTensor graph node by node in NumPy.

For a batch of spectra this beats compiled code, because NumPy's exp and log use SIMD and numba's
do not, and there is nothing to compile.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from operator import itemgetter
from threading import RLock
from typing import Any

import numpy as np
import pytensor.scalar as ps
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Variable, ancestors
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.extra_ops import SearchsortedOp
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from pytensor.tensor.utils import import_func_from_string

from . import simd
from .kernel import KernelOp

_ONE_THREAD = RLock()

# Scalar ops that name no NumPy function, and would otherwise run one element at a time.
_ARRAY_FORMS: dict[type, Callable[..., Any]] = {
    ps.Cast: lambda x: x,
    ps.Identity: lambda x: x,
    ps.Clip: lambda x, low, high: np.minimum(np.maximum(x, low), high),
    ps.Second: lambda x, y: np.broadcast_arrays(x, y)[1],
    ps.Softplus: lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    ps.Reciprocal: lambda x: 1.0 / x,
    type(simd.erf.scalar_op): simd.array_erf,
}


class Interpreter:
    """The graph from `inputs` to `outputs`, as a function of arrays."""

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        slots = {variable: i for i, variable in enumerate(inputs)}
        self._storage: list[Any] = [None] * len(inputs)

        def slot(variable: Variable) -> int:
            if variable not in slots:
                slots[variable] = len(self._storage)
                self._storage.append(None if variable.owner else _stored_value(variable))
            return slots[variable]

        nodes = list(toposort(outputs, blockers=inputs))
        last_use = {variable: node for node in nodes for variable in node.inputs}
        last_use.update(dict.fromkeys(outputs))
        self._steps = [
            (
                _function(node),
                [slot(x) for x in node.inputs],
                [slot(x) for x in node.outputs],
                [slot(x) for x in node.inputs if last_use[x] is node],
            )
            for node in nodes
        ]
        self._outputs = [slot(x) for x in outputs]

    def __call__(self, *values: Any, sizes: list[int] | None = None) -> list[Any]:
        """The outputs. The size of every array computed on the way is appended to `sizes`."""
        storage = self._storage.copy()
        storage[: len(values)] = values
        with np.errstate(all="ignore"):
            # With a buffer longer than a row, NumPy copies broadcast operands, at thrice the cost.
            np.setbufsize(256)
            for function, sources, targets, finished in self._steps:
                result = function(*[storage[i] for i in sources])
                if len(targets) == 1:
                    storage[targets[0]] = result
                else:
                    for i, value in zip(targets, result, strict=True):
                        storage[i] = value
                for i in finished:
                    storage[i] = None
                if sizes is not None:
                    sizes.extend(np.size(storage[i]) for i in targets)
        return [storage[i] for i in self._outputs]


def evaluated(x: Any) -> np.ndarray:
    """The value of an array, or of a tensor that has no inputs."""
    return Interpreter([], [x])()[0] if isinstance(x, Variable) else np.asarray(x)


def is_random(tensor: Variable, given: Sequence[Variable] = ()) -> bool:
    """Whether a tensor depends on random variables, other than those given."""
    return any(isinstance(x.type, RandomType) for x in ancestors([tensor], given))


def _stored_value(variable: Variable) -> Any:
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.get_value(borrow=True)
    raise ValueError(f"The graph needs a value for {variable}.")


def _function(node: Apply) -> Callable[..., Any]:
    op = node.op
    core = op.core_op if isinstance(op, Blockwise) else op
    if isinstance(core, KernelOp):
        return core.batch
    if isinstance(op, Elemwise) and len(node.outputs) == 1:
        function = _elementwise(op.scalar_op, len(node.inputs), node.outputs[0].dtype)
        if function is not None:
            return function
    if isinstance(op, DimShuffle) and not op.drop and list(op.shuffle) == sorted(op.shuffle):
        return itemgetter((*(None if i == "x" else slice(None) for i in op.new_order), ...))
    if isinstance(op, AdvancedSubtensor) and node.inputs[1].dtype != "bool":
        *whole, last = op.idx_list
        if last == 0 and all(x == slice(None) for x in whole):
            # Plain indexing would give an array in column order, and slow all that follows.
            return partial(np.take, axis=len(whole))
    if isinstance(op, CAReduce):
        dtype = node.outputs[0].dtype
        return lambda x: np.asarray(op.ufunc.reduce(x, axis=op.axis, dtype=dtype))
    if isinstance(op, OpFromGraph):
        inner = Interpreter(op.inner_inputs, op.inner_outputs)
        return inner if len(node.outputs) > 1 else lambda *values: inner(*values)[0]
    if isinstance(op, Blockwise):
        if isinstance(core, SolveTriangular) and core.b_ndim == 1 and not core.unit_diagonal:
            return partial(_substitute, core.lower)
        if (look_up := _look_up(node)) is not None:
            return look_up
        node.op.prepare_node(node, None, None, "py")  # or it would compile C for the loop
    return partial(_perform_alone if isinstance(op, Blockwise | HasInnerGraph) else _perform, node)


def _substitute(is_lower: bool, matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Many small triangular systems at once, as a multivariate normal needs at each point."""
    solved: dict[int, np.ndarray] = {}
    for i in range(right.shape[-1])[:: 1 if is_lower else -1]:
        known = sum(matrix[..., i, j] * x for j, x in solved.items())
        solved[i] = (right[..., i] - known) / matrix[..., i, i]
    return np.moveaxis(np.array([solved[i] for i in sorted(solved)]), 0, -1)


def _look_up(node: Apply) -> Callable[..., Any] | None:
    """A batch of look-ups in one table, as in `pt.interp` or `pm.Interpolated`, without a loop."""
    core, table = node.op.core_op, node.inputs[0]
    if hasattr(core, "spline") and table.ndim == node.outputs[0].ndim:
        return lambda x: core.spline(x.ravel()).reshape(x.shape)
    is_one_vector = table.type.broadcastable[:-1] == (True,) * node.op.batch_ndim(node)
    if is_one_vector and len(node.inputs) == 2:
        if isinstance(core, SearchsortedOp):
            return lambda x, values: np.searchsorted(x.ravel(), values, core.side)
        if isinstance(core, Subtensor | AdvancedSubtensor) and core.idx_list == (0,):
            return None if node.inputs[1].dtype == "bool" else lambda x, index: x.ravel()[index]
    return None


@lru_cache(maxsize=1024)
def _elementwise(scalar_op: Any, arity: int, dtype: str) -> Callable[..., Any] | None:
    function = _ARRAY_FORMS.get(type(scalar_op))
    if function is None:
        if not hasattr(scalar_op, "nfunc_spec"):
            return None
        function = import_func_from_string(scalar_op.nfunc_spec[0])
    if isinstance(function, np.ufunc):
        pairwise = arity != function.nin
        if dtype != "bool":
            function = partial(function, dtype=dtype)
        if pairwise:
            return lambda *values: np.asarray(reduce(function, values), dtype)
    return lambda *values: np.asarray(function(*values), dtype)


def _perform(node: Apply, *values: Any) -> Any:
    cells: list[list[Any]] = [[None] for _ in node.outputs]
    node.op.perform(node, list(values), cells)
    return cells[0][0] if len(cells) == 1 else [cell[0] for cell in cells]


def _perform_alone(node: Apply, *values: Any) -> Any:
    """For ops that keep their working arrays between calls, which threads would mix up."""
    with _ONE_THREAD:
        return _perform(node, *values)
