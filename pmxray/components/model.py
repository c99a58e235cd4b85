"""From a formula and a list of parameters to a model that users call."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from keyword import iskeyword
from typing import Any, Literal

from . import arrays as xp
from .algebra import Component, Factor, show
from .arrays import Array
from .grid import Grid
from .ranges import REDSHIFT, Parameter, validity

type Formula = Callable[..., Array]
# An absorber is a transmission with a column `nh`. The last three act on a source: a convolution on
# a spectrum, a modifier on a transmission, and a scale gives one factor for a whole spectrum.
type Kind = Literal["spectrum", "transmission", "absorber", "convolution", "modifier", "scale"]
type Rules = Callable[..., list[tuple[Array, str, Array]]]


class _Required:
    """Stands for no default after a parameter that has one, which Python does not allow."""

    def __repr__(self) -> str:
        return "<required>"


_REQUIRED = _Required()


@dataclass(frozen=True, eq=False)
class Model:
    """A family of components: calling it with parameters gives one.

    The formula takes a `Grid`, the source if it is a convolution, and then by name the parameters,
    each with a last axis of length one, and the options. A parameter `z` that the formula does not
    ask for puts it in the rest frame. `rules` gives conditions that tie parameters together.
    """

    name: str
    kind: Kind
    formula: Formula
    parameters: Mapping[str, Parameter]
    options: Mapping[str, "Option"] = field(default_factory=dict)
    rules: Rules | None = None
    text: str = ""
    shows_ranges: bool = False

    def __post_init__(self) -> None:
        self.__dict__.update(
            __name__=self.name, __doc__=self._docstring(), __signature__=self._signature()
        )

    def __get__(self, *_: Any) -> "Model":
        return self  # having this method is what makes `help` show a model as a function

    def __call__(self, *args: Any, **kwargs: Any) -> Component:
        source = None
        if self.takes_source:
            source, args = (args[0], args[1:]) if args else (kwargs.pop("source", None), args)
            needs_spectrum = self.kind != "modifier"
            if not isinstance(source, Component) or source.is_additive != needs_spectrum:
                wanted = "spectrum" if needs_spectrum else "transmission"
                raise TypeError(f"{self.name} takes a {wanted} first, not {source!r}.")
        values, options = self._bind(args, kwargs)
        valid = validity(self._requirements(values, options))
        if self.kind != "scale":
            return Instance(self, values, options, valid, source)
        factor = self.formula(source, **values, **options)
        return Factor(factor if valid is None else factor * valid, self.name) * source

    def __mul__(self, other: Any) -> Any:
        return other * self if isinstance(other, Component) else NotImplemented

    __add__ = __mul__  # both end in the advice to call the model first

    @property
    def takes_source(self) -> bool:
        return self.kind in ("convolution", "modifier", "scale")

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A built-in model has taken its formula's name, under which pickle would look for that.
        is_built_in = _built_in(self.name) is self
        return (_built_in, (self.name,)) if is_built_in else super().__reduce_ex__(protocol)

    def redshifted(self, name: str, **changes: Parameter) -> "Model":
        """The twin whose formula holds in the rest frame, with `z` last but for the norm."""
        last = {key: value for key, value in self.parameters.items() if key == "norm"}
        first = {key: value for key, value in self.parameters.items() if key != "norm"}
        effect = "" if self.kind != "spectrum" else ", and the photons are divided by 1 + z"
        text = f"`{self.name}` at a redshift.\n\nEnergies are in the rest frame{effect}."
        parameters = first | {"z": REDSHIFT.but(default=None)} | last | changes
        return replace(self, name=name, parameters=parameters, text=text)

    @cached_property
    def handles_redshift(self) -> bool:
        return "z" in inspect.signature(self.formula).parameters

    @cached_property
    def _spellings(self) -> dict[str, str]:
        own = {name.lower(): name for name in self.parameters}
        return {spec.xspec.lower(): name for name, spec in self.parameters.items()} | own

    def _bind(self, args: tuple, kwargs: dict[str, Any]) -> tuple[dict, dict]:
        if len(args) > len(self.parameters):
            raise TypeError(f"{len(args)} parameters are too many for {self.usage}.")
        given = dict(zip(self.parameters, args, strict=False))
        options = {name: option.default for name, option in self.options.items()}
        for key, value in kwargs.items():
            name = key if key in self.parameters else self._spellings.get(key.lower())
            # XSPEC's reflection models have a number named abund, beside the table of that name.
            if key in options and (name is None or isinstance(value, str)):
                options[key] = value
            elif name is None or name in given:
                problem = "has no parameter" if name is None else "got two values for"
                raise TypeError(f"{self.name} {problem} {key!r}; it is {self.usage}.")
            else:
                given[name] = value
        values = {}
        for name, spec in self.parameters.items():
            value = given.get(name, spec.default)
            if value is None:
                raise TypeError(f"{self.name} needs a value for {name}; it is {self.usage}.")
            try:
                values[name] = spec.read(value)
            except (TypeError, ValueError) as error:
                wanted = f"in {spec.unit}" if spec.unit else "without units"
                raise TypeError(
                    f"{self.name}: {name} must be a number or a tensor, {wanted}, not {value!r}."
                ) from error
        return values, {
            key: self.options[key].read(self.name, key, x) for key, x in options.items()
        }

    def _requirements(self, values: dict, options: dict) -> Iterator[tuple[Array, str, Array]]:
        for name, spec in self.parameters.items():
            for condition in spec.conditions(values[name]):
                wanted = f"{self.name}: {name} must be {spec.range} {spec.unit}".rstrip()
                yield condition, wanted, values[name]
        for condition, message, value in self.rules(**values, **options) if self.rules else []:
            yield condition, f"{self.name}: {message}", value

    @property
    def usage(self) -> str:
        names = ["source"] * self.takes_source + [
            name if spec.default is None else f"{name}={spec.default:g}"
            for name, spec in self.parameters.items()
        ]
        names += [f"{name}={option.default!r}" for name, option in self.options.items()]
        return f"{self.name}({', '.join(names)})"

    def __repr__(self) -> str:
        ranges = [f"\n  {key}: {x.range} {x.unit}".rstrip() for key, x in self.parameters.items()]
        return self.usage + "".join(ranges) * self.shows_ranges

    def _signature(self) -> inspect.Signature:
        make = inspect.Parameter
        found: list[inspect.Parameter] = []
        defaults = dict.fromkeys(["source"] * self.takes_source)
        defaults |= {name: spec.default for name, spec in self.parameters.items()}
        # Some of XSPEC's names, such as "T@in" and "lambda", are not names in Python.
        plain = all(name.isidentifier() and not iskeyword(name) for name in defaults)
        kind = make.POSITIONAL_OR_KEYWORD if plain else make.POSITIONAL_ONLY
        missing: Any = make.empty
        for name, default in defaults.items():
            name = re.sub(r"\W|^(?=\d)|^$", "_", name, flags=re.ASCII)
            while name in (x.name for x in found):
                name += "_"
            missing = missing if default is None else _REQUIRED
            found.append(make(name, kind, default=missing if default is None else default))
        found += [
            make(key, make.KEYWORD_ONLY, default=x.default) for key, x in self.options.items()
        ]
        return inspect.Signature(found)

    def _docstring(self) -> str:
        lines = [inspect.cleandoc(self.text), "", "Parameters", "----------"]
        if self.takes_source:
            lines += ["source : Component", "    The model to act on."]
        for name, spec in self.parameters.items():
            default = "" if spec.default is None else f", default {spec.default:g}"
            unit = f", in {spec.unit}" if spec.unit else ""
            lines += [f"{name} : tensor_like{default}", f"    {spec.meaning}{unit}; {spec.range}."]
        for name, option in self.options.items():
            lines += [f"{name} : default {option.default!r}", f"    {option.describe()}"]
        return "\n".join(lines)


def _built_in(name: str) -> Model | None:
    from .. import components

    return getattr(components, name, None)


@dataclass(frozen=True)
class Option:
    """A keyword that is not a number, such as the name of an abundance table."""

    meaning: str
    default: Any
    choices: tuple[str, ...] = ()

    def read(self, model: str, name: str, value: Any) -> Any:
        if self.choices and value not in self.choices:
            raise ValueError(f"{model}: {name} is {value!r}; choose {', '.join(self.choices)}.")
        return value

    def show(self, value: Any) -> str:
        return repr(value)

    def describe(self) -> str:
        return f"{self.meaning}: {', '.join(self.choices)}." if self.choices else f"{self.meaning}."


@dataclass(eq=False, repr=False)
class Instance(Component):
    """A model with its parameters."""

    model: Model
    values: dict[str, Array]
    options: dict[str, Any]
    valid: Array | None
    source: Component | None = None

    def __post_init__(self) -> None:
        self.is_additive = self.source.is_additive if self.source else self.model.kind == "spectrum"

    @cached_property
    def _arguments(self) -> tuple[dict[str, Array], Array | None]:
        """What the formula takes, and 1 + z if it is to be given the rest frame."""
        values, stretch = dict(self.values), None
        if self.valid is not None and (carrier := self._carrier):
            values[carrier] = values[carrier] * self.valid
        if "z" in values and not self.model.handles_redshift:
            stretch = 1 + values.pop("z")
            if "norm" in values:
                values["norm"] = values["norm"] / stretch
            stretch = xp.per_bin(stretch)
        return {name: xp.per_bin(value) for name, value in values.items()}, stretch

    @property
    def _carrier(self) -> str | None:
        """A parameter whose NaN reaches every bin, which saves a pass over them."""
        name = {"spectrum": "norm", "absorber": "nh"}.get(self.model.kind)
        # A bad shift can move every bin off the end of a table, where no parameter matters.
        is_still = xp.is_fixed(self.values.get("z"), self.values.get("Escale"))
        return name if name in self.values and is_still else None

    def _evaluate(self, grid: Grid) -> Array:
        arguments, stretch = self._arguments
        grid = replace(grid, depth=max((x.ndim + 1 for x in self.values.values()), default=1))
        sources = [self.source] if self.source else []
        grid = grid if stretch is None else grid.scaled(stretch)
        result = self.model.formula(grid, *sources, **arguments, **self.options)
        if self.valid is not None and not self._carrier:
            result = result * xp.per_bin(self.valid)
        return result

    def terms(self) -> list[Component]:
        if self.source is None or len(terms := self.source.terms()) == 1:
            return [self]
        return [replace(self, source=term) for term in terms]

    def _with_parts(self, change: Callable[[Component], Component]) -> Component:
        return replace(self, source=change(self.source)) if self.source else self

    def _describe(self, full: bool) -> str:
        parts = [self.source._describe(full)] if self.source else []
        if full:
            for name, value in self.values.items():
                default = self.model.parameters[name].default
                if len(self.values) < 8 or not (xp.is_fixed(value) and (value == default).all()):
                    parts.append(f"{name}={show(value)}")
            for name, value in self.options.items():
                if value is not None:
                    parts.append(f"{name}={self.model.options[name].show(value)}")
        return f"{self.model.name}({', '.join(parts)})" if parts else self.model.name


def model(kind: Kind, **arguments: Any) -> Callable[[Formula], Model]:
    """Make a built-in model of a formula; the arguments come in XSPEC's order.

    Each is a `Parameter` or an `Option`, except for the optional `rules`.
    """
    rules = arguments.get("rules")
    parameters = {key: x for key, x in arguments.items() if isinstance(x, Parameter)}
    options = {key: x for key, x in arguments.items() if isinstance(x, Option)}
    return lambda formula: Model(
        formula.__name__, kind, formula, parameters, options, rules, formula.__doc__ or ""
    )
