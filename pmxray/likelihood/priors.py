"""Priors that PyMC lacks."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.continuous import Continuous, FlatRV, HalfFlatRV, Uniform
from pymc.distributions.dist_math import check_icdf_parameters, check_icdf_value, check_parameters
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform
from pymc.pytensorf import normalize_rng_param
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.utils import normalize_size_param


def is_flat(x: TensorVariable) -> bool:
    """Whether a tensor is a variable with an improper prior, from which nothing can be drawn."""
    return x.owner is not None and isinstance(x.owner.op, FlatRV | HalfFlatRV)


def _from_unit(share: Any, lower: Any, upper: Any) -> TensorVariable:
    # Rounding must not carry the value past a bound, where its probability is zero.
    return pt.clip(lower * pt.exp(share * pt.log(upper / lower)), lower, upper)


def _to_unit(value: Any, lower: Any, upper: Any) -> TensorVariable:
    return pt.log(value / lower) / pt.log(upper / lower)


class LogUniformRV(SymbolicRandomVariable):
    name = "loguniform"
    extended_signature = "[rng],[size],(),()->[rng],()"
    _print_name = ("LogUniform", "\\operatorname{LogUniform}")

    @classmethod
    def rv_op(cls, lower: Any, upper: Any, *, size: Any = None, rng: Any = None) -> Any:
        rng, size = normalize_rng_param(rng), normalize_size_param(size)
        next_rng, logarithm = pt.random.uniform(
            pt.log(lower), pt.log(upper), size=size, rng=rng, return_next_rng=True
        )
        draws = pt.clip(pt.exp(logarithm), lower, upper)
        inputs = [rng, size, lower, upper]
        return cls(inputs=inputs, outputs=[next_rng, draws])(*inputs)


class LogUniform(Continuous):
    """A prior that is uniform in the logarithm: p(x) = 1 / (x ln(upper / lower)).

    Use it for a quantity of unknown scale, such as a normalisation or a column density.

    Parameters
    ----------
    name : str
    lower, upper : tensor_like
        Bounds on the quantity itself, not on its logarithm: 0 < lower < upper.
    """

    rv_type = LogUniformRV
    rv_op = LogUniformRV.rv_op

    @classmethod
    def dist(cls, lower: Any, upper: Any, **kwargs: Any) -> TensorVariable:
        if not isinstance(lower, TensorVariable) and not isinstance(upper, TensorVariable):
            low, high = np.asarray(lower), np.asarray(upper)
            if not np.all((low > 0) & (low < high) & np.isfinite(high)):
                raise ValueError(
                    "LogUniform takes bounds on the value itself, with 0 < lower < upper < inf; "
                    f"got {lower} and {upper}."
                )
        return super().dist([pt.as_tensor(x).astype("float64") for x in (lower, upper)], **kwargs)

    def support_point(rv: Any, size: Any, lower: Any, upper: Any) -> TensorVariable:
        return pt.exp(Uniform.support_point(rv, size, pt.log(lower), pt.log(upper)))

    def logp(value: Any, lower: Any, upper: Any) -> TensorVariable:
        density = -pt.log(value) - pt.log(pt.log(upper / lower))
        result = pt.switch((value >= lower) & (value <= upper), density, -np.inf)
        return check_parameters(result, (lower > 0) & (lower < upper), msg="0 < lower < upper")

    def logcdf(value: Any, lower: Any, upper: Any) -> TensorVariable:
        result = pt.log(_to_unit(pt.clip(value, lower, upper), lower, upper))
        return check_parameters(result, (lower > 0) & (lower < upper), msg="0 < lower < upper")

    def icdf(value: Any, lower: Any, upper: Any) -> TensorVariable:
        result = check_icdf_value(_from_unit(value, lower, upper), value)
        return check_icdf_parameters(result, (lower > 0) & (lower < upper))


class _LogIntervalTransform(Transform):
    """The logit of the place between the bounds, on a logarithmic scale."""

    name = "loginterval"
    ndim_supp = 0

    def forward(self, value: Any, *inputs: Any) -> TensorVariable:
        return pt.special.logit(_to_unit(value, *inputs[-2:]))

    def backward(self, value: Any, *inputs: Any) -> TensorVariable:
        return _from_unit(pt.sigmoid(value), *inputs[-2:])

    def log_jac_det(self, value: Any, *inputs: Any) -> TensorVariable:
        lower, upper = inputs[-2:]
        span = pt.log(upper / lower)
        return pt.log(lower * span) + span * pt.sigmoid(value) - 2 * pt.softplus(-value) - value


@_default_transform.register(LogUniformRV)
def _transform(op: Any, rv: Any) -> Transform:
    return _LogIntervalTransform()
