"""Functions of a graph that are built once for each structure, whatever the data."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from math import prod
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph import Constant, FunctionGraph, Variable, node_rewriter, vectorize_graph
from pytensor.graph.rewriting.basic import out2in
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.rewriting.blockwise import local_blockwise_alloc, local_blockwise_reshape
from pytensor.tensor.rewriting.subtensor import local_blockwise_inc_subtensor
from threadpoolctl import ThreadpoolController

from ..components.interpreter import Interpreter
from .template import SMALL, Template, cut_fixed

type Derivation = Callable[[list[Variable], list[Variable]], list[Variable]]

# Elements in the largest array of a chunk: enough to hide Python's overhead, and still in cache.
_CHUNK_ELEMENTS = 2**18

# Freeing one large block makes glibc keep smaller ones. Otherwise it hands each chunk's arrays
# back to the system, and the page faults cost more than the arithmetic.
np.empty(30 * 2**20, np.uint8)


def with_gradient(inputs: list[Variable], outputs: list[Variable]) -> list[Variable]:
    """The outputs, then the gradient of the first output with respect to the first input."""
    return [*outputs, pytensor.grad(outputs[0], inputs[0], disconnected_inputs="ignore")]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batched(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    *,
    derive: Derivation | None = None,
    cores: int | None = None,
) -> Callable[..., list[np.ndarray]]:
    """The graph as a function of arrays that have one more, leading, axis than `inputs`.

    `derive` maps the inputs and outputs to other outputs, such as derivatives; it runs only for a
    structure not seen before. The results do not depend on the number of `cores`.
    """
    template, fixed = cut_fixed(inputs, outputs)
    head, body, n_batched, is_batched = _batched_program(template, derive)
    dtypes = [x.dtype for x in inputs]
    cores = cores or available_cores()
    chunk = 0

    def call(*arrays: np.ndarray) -> list[np.ndarray]:
        nonlocal chunk
        n = len(arrays[0])
        shared = head(*map(np.asarray, arrays, dtypes), *fixed)

        def run(start: int, stop: int, sizes: list[int] | None = None) -> list[np.ndarray]:
            parts = [x[start:stop] for x in shared[:n_batched]]
            results = body(*parts, *shared[n_batched:], sizes=sizes)
            return [
                x if along else np.broadcast_to(x, (len(parts[0]), *np.shape(x)))
                for x, along in zip(results, is_batched, strict=True)
            ]

        if not chunk and n > 1:
            one: list[int] = []
            two: list[int] = []
            run(0, 1, one), run(0, 2, two)
            chunk = _chunk_rows(int(np.max(np.subtract(two, one), initial=1)), fixed)
        if n <= max(chunk, 1):
            return run(0, n)
        bounds = np.linspace(0, n, 2 * -(-n // (2 * chunk)) + 1).round().astype(int)
        bounds = np.unique(bounds)
        with one_blas_thread(), ThreadPoolExecutor(cores) as pool:
            pieces = list((pool.map if cores > 1 else map)(run, bounds[:-1], bounds[1:]))
        return [np.concatenate(x) for x in zip(*pieces, strict=True)]

    return call


def _chunk_rows(row_elements: int, fixed: list) -> int:
    """Each chunk reads all the fixed arrays, so a large response is worth overflowing the cache."""
    worthwhile = min(sum(map(np.size, fixed)), 8 * _CHUNK_ELEMENTS) // row_elements
    return max(1, _CHUNK_ELEMENTS // row_elements, min(worthwhile, 128))


def single(
    inputs: Sequence[Variable], outputs: Sequence[Variable], *, derive: Derivation | None = None
) -> Callable[..., Sequence[np.ndarray]]:
    """The graph as a function of one point, compiled with numba."""
    template, fixed = cut_fixed(inputs, outputs)
    function = _compiled_program(template, derive)
    # One layout for every array, or numba would compile again for each combination.
    fixed = [
        np.require(x, requirements=["C", "W"]) if isinstance(x, np.ndarray) else x for x in fixed
    ]
    return lambda *values: function(*values, *fixed)


def one_blas_thread() -> Any:
    """A context for small matrix products, which BLAS's own threads only slow down."""
    return _blas().limit(limits=1, user_api="blas")


_blas = cache(ThreadpoolController)


def _derived(template: Template, derive: Derivation | None) -> tuple[list, list, list]:
    inputs, fixed, outputs = template.build()
    return inputs, fixed, derive(inputs, outputs) if derive else outputs


@lru_cache(maxsize=64)
def _compiled_program(template: Template, derive: Derivation | None) -> Callable:
    inputs, fixed, outputs = _derived(template, derive)
    function = pytensor.function(inputs + fixed, outputs, mode="NUMBA", on_unused_input="ignore")
    function.vm.jit_fn.targetoptions["nogil"] = True  # so that chains run side by side
    return function.vm.jit_fn


@lru_cache(maxsize=256)
def _batched_program(
    template: Template, derive: Derivation | None
) -> tuple[Interpreter, Interpreter, int, list[bool]]:
    """A head of work on parameters, done for the whole batch, and a body, done chunk by chunk.

    The head's first results have the batch axis; their number comes third, and last comes which
    of the body's results have it.
    """
    inputs, fixed, outputs = _derived(template, derive)
    batch = [pt.tensor(dtype=x.dtype, shape=(None, *x.type.shape)) for x in inputs]
    results = vectorize_graph(outputs, dict(zip(inputs, batch, strict=True)))
    graph = FunctionGraph(batch + fixed, results, clone=False)
    _AVOID_LOOPS.rewrite(graph)

    # Cutting a value into chunks is safe only if its first axis is surely the batch axis.
    early, unbatched = dict.fromkeys(batch), set(fixed)
    for node in toposort(graph.outputs):
        sources = [x for x in node.inputs if not isinstance(x, Constant)]
        if unbatched.issuperset(sources):
            unbatched.update(node.outputs)
        elif all(x in early or (x in unbatched and _size(x) == 1) for x in sources) and all(
            _size(x, skip=1) <= SMALL and x.ndim and x.type.shape[0] is None for x in node.outputs
        ):
            early.update(dict.fromkeys(node.outputs))
    late = toposort(graph.outputs, blockers=[*early, *unbatched])
    needed = dict.fromkeys([batch[0], *(x for node in late for x in node.inputs), *graph.outputs])
    along = [x for x in needed if x in early]
    handed = along + [x for x in needed if x in unbatched]
    return (
        Interpreter(batch + fixed, handed),
        Interpreter(handed, graph.outputs),
        len(along),
        [new.ndim > old.ndim for new, old in zip(graph.outputs, outputs, strict=True)],
    )


def _size(variable: Variable, skip: int = 0) -> float:
    """The number of elements past the first `skip` axes; infinite if unknown."""
    if not isinstance(variable.type, pt.TensorType):
        return np.inf
    return prod(np.inf if n is None else n for n in variable.type.shape[skip:])


@node_rewriter([Blockwise])
def _stack_vectors(_: FunctionGraph, node: Any) -> list[Variable] | None:
    if not isinstance(node.op.core_op, MakeVector):
        return None
    columns = [x[..., None] for x in pt.broadcast_arrays(*node.inputs)]
    return [pt.concatenate(columns, axis=-1).astype(node.op.core_op.dtype)]


_AVOID_LOOPS = out2in(
    _stack_vectors, local_blockwise_alloc, local_blockwise_inc_subtensor, local_blockwise_reshape
)
