"""Ops whose work is a numba kernel: for the few loops that a graph cannot express well."""

import inspect
import re
import zlib
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from math import prod
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor import config
from pytensor.compile import optdb
from pytensor.graph import Apply, Op
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.tensor.blockwise import Blockwise

# NaN and infinity keep their meaning: they mark parameters that a model does not allow.
_FASTMATH = {"reassoc", "contract", "nsz", "arcp"}
_INTERNAL = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # wrappers are slow to compile


class KernelOp(Op):
    """An op on one spectrum, from a function in the style of `numba.guvectorize`.

    A subclass sets `gufunc_signature`, `dtypes` (inputs, then outputs) and a static `kernel` that
    fills its output arguments, which are arrays whose axes also occur among the inputs. It also
    defines `pullback`. Leading batch axes then work in every back end.
    """

    __props__: tuple[str, ...] = ()
    gufunc_signature: ClassVar[str]
    dtypes: ClassVar[tuple[str, ...]]
    kernel: ClassVar[Callable[..., None]]

    def __call__(self, *inputs: Any, **kwargs: Any) -> Any:
        tensors = [pt.as_tensor(x).astype(t) for x, t in zip(inputs, self.dtypes, strict=False)]
        core, _ = _axes(self.gufunc_signature)
        if any(x.ndim > len(axes) for x, axes in zip(tensors, core, strict=True)):
            return Blockwise(self)(*tensors, **kwargs)
        return super().__call__(*tensors, **kwargs)

    def make_node(self, *inputs: Any) -> Apply:
        shapes = self._output_shapes([x.type.shape for x in inputs])
        dtypes = self.dtypes[len(inputs) :]
        outputs = [pt.tensor(dtype=t, shape=s) for t, s in zip(dtypes, shapes, strict=True)]
        return Apply(self, list(inputs), outputs)

    def infer_shape(self, node: Apply, shapes: Sequence[Any]) -> list[tuple[Any, ...]]:
        return self._output_shapes(shapes)

    @classmethod
    def _output_shapes(cls, shapes: Sequence[Any]) -> list[tuple[Any, ...]]:
        inputs, outputs = _axes(cls.gufunc_signature)
        lengths: dict[str, Any] = {}
        for axes, shape in zip(inputs, shapes, strict=True):
            lengths = dict(zip(axes, shape, strict=True)) | lengths
        return [tuple(lengths[axis] for axis in axes) for axes in outputs]

    def batch(self, *arrays: np.ndarray) -> Any:
        """The outputs for arrays with any leading axes."""
        inputs, outputs = _axes(self.gufunc_signature)
        shapes = [np.shape(x) for x in arrays]
        cores = [s[len(s) - len(axes) :] for s, axes in zip(shapes, inputs, strict=True)]
        lengths: dict[str, int] = {}
        for axis, n in zip(chain(*inputs), chain(*cores), strict=True):
            if lengths.setdefault(axis, n) != n:
                raise ValueError(f"{self} takes {self.gufunc_signature}; got the shapes {shapes}.")
        leading = [s[: len(s) - len(core)] for s, core in zip(shapes, cores, strict=True)]
        shape = np.broadcast_shapes(*leading)
        rows = []
        for x, own, core, dtype in zip(arrays, leading, cores, self.dtypes, strict=False):
            if prod(own) not in (1, prod(shape)):
                x, own = np.broadcast_to(x, shape + core), shape
            rows.append(np.ascontiguousarray(x, dtype).reshape(prod(own), *core))
        results = [
            np.empty((prod(shape), *(lengths[axis] for axis in axes)), dtype)
            for axes, dtype in zip(outputs, self.dtypes[len(arrays) :], strict=True)
        ]
        _looped(self.kernel, self.gufunc_signature, self.dtypes)(*rows, *results)
        results = [y.reshape(shape + y.shape[1:]) for y in results]
        return results if len(results) > 1 else results[0]

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], storage: Sequence[list]) -> None:
        with np.errstate(all="ignore"):
            results = self.batch(*inputs)
        for cell, result in zip(storage, results if len(storage) > 1 else [results], strict=True):
            cell[0] = result


@cache
def _axes(signature: str) -> list[list[list[str]]]:
    """Names of the axes of each input, and of each output."""
    sides = (re.findall(r"\((.*?)\)", side) for side in signature.split("->"))
    return [[re.findall(r"\w+", axes) for axes in side] for side in sides]


@cache
def _looped(kernel: Callable[..., None], signature: str, dtypes: tuple[str, ...]) -> Callable:
    """The kernel over the first axis of its arguments, where an input may have one row for all.

    `numba.guvectorize` does this too, but caches it in two files. Processes that compile at the
    same time can leave an unmatched pair, which crashes every later one.
    """
    import numba
    from pytensor.link.numba.cache import compile_numba_function_src

    inputs, outputs = _axes(signature)
    types = tuple(
        numba.types.Array(numba.from_dtype(np.dtype(t)), len(axes) + 1, "C", i < len(inputs))
        for i, (t, axes) in enumerate(zip(dtypes, inputs + outputs, strict=True))
    )
    names = [f"x{i}" for i in range(len(dtypes))]
    rows = ", ".join(f"{x}[i % len({x})]" for x in names)
    source = f"def loop({', '.join(names)}):\n for i in range(len({names[-1]})): kernel({rows})"
    key = f"pmxray_{kernel.__qualname__}_{_version(kernel)}"
    loop = compile_numba_function_src(
        source, "loop", globals() | {"kernel": _jitted(kernel)}, cache_key=key
    )
    return numba.njit(types, cache=config.numba__cache, nogil=True)(loop)


@cache
def _jitted(kernel: Callable[..., None]) -> Callable:
    """One compiled kernel for all the ops that share it, such as an op and its transpose."""
    import numba

    return numba.njit(kernel, fastmath=_FASTMATH, error_model="numpy", **_INTERNAL)


def _funcify(op: KernelOp, **_: Any) -> tuple[Callable, int]:
    return _allocating(type(op)), _version(op.kernel)  # type: ignore[arg-type]


@cache
def _allocating(op: type[KernelOp]) -> Callable:
    """The kernel as a function that returns its outputs; shared, so that it compiles once."""
    import numba

    inputs, outputs = _axes(op.gufunc_signature)
    names = [f"x{i}" for i in range(len(inputs))]
    shapes = op._output_shapes(
        [[f"x{i}.shape[{k}]" for k in range(len(axes))] for i, axes in enumerate(inputs)]
    )
    arguments = [
        f"np.ascontiguousarray({name})" if axes else f"{name}.item()"
        for name, axes in zip(names, inputs, strict=True)
    ]
    results = [f"y{i}" for i in range(len(outputs))]
    lines = [f"def call({', '.join(names)}):"]
    for result, shape, dtype in zip(results, shapes, op.dtypes[len(inputs) :], strict=True):
        lines.append(f"{result} = np.empty(({', '.join(shape)},), np.{dtype})")
    lines += [f"kernel({', '.join(arguments + results)})", f"return {', '.join(results)}"]
    scope: dict[str, Any] = {"np": np, "kernel": _jitted(op.kernel)}
    exec("\n    ".join(lines), scope)
    return numba.njit(scope["call"], **_INTERNAL)


def _version(kernel: Callable[..., None]) -> int:
    """For PyTensor's cache keys, which would otherwise ignore an edit to the kernel."""
    return zlib.crc32(inspect.getsource(inspect.getmodule(kernel) or kernel).encode())


def before_numba(register: Callable[[], None]) -> None:
    """Call this whenever a graph is compiled for numba, whose import is too slow to do up front."""
    optdb.register(register.__module__, graph_rewriter(lambda _: register()), "numba", position=0)


@before_numba
def _register() -> None:
    from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

    register_funcify_default_op_cache_key(KernelOp)(_funcify)
