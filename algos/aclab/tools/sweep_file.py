"""A W&B sweep file, as the command lines of its trials."""

import hashlib
import itertools
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..errors import UserError
from ..flags import spell, suggest
from ..folder import safe_name
from ..scripts import ALGORITHMS, shipped

MAX_TRIALS = 100_000
MAX_BYTES = 1_000_000
KEYS = ("program", "method", "parameters", "metric", "name", "description", "project", "entity", "command", "run_cap")
PARAMETER_KEYS = ("value", "values", "probabilities", "distribution", "min", "max", "mu", "sigma", "q")
CONTINUOUS = ("uniform", "log_uniform", "log_uniform_values", "normal", "log_normal")
DISTRIBUTIONS = ("constant", "categorical", "int_uniform", *CONTINUOUS, *(f"q_{name}" for name in CONTINUOUS))
MACROS = ("${env}", "${interpreter}", "${program}", "${args}", "python", "python3", "-m")


@dataclass(frozen=True)
class Trial:
    name: str  # of its folder; the same flags always give the same name
    script: Path
    argv: tuple[str, ...]


class _Loader(yaml.SafeLoader):
    """Plain YAML keeps the last of two equal keys, which would drop a list of values without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value).replace("-", "_")) in seen:
                raise yaml.YAMLError(f"{key.value} is given twice (line {key.start_mark.line + 1})")
            seen.add(name)
        return super().construct_mapping(node, deep)


class SweepFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.stat().st_size > MAX_BYTES:
                raise UserError(f"{path} is larger than {MAX_BYTES:,} bytes.")
            content = yaml.load(path.read_bytes(), _Loader)
        except (OSError, yaml.YAMLError, RecursionError) as error:
            raise UserError(f"cannot read {path}: {' '.join(str(error).split())}") from error
        self.content = self._keys(content, KEYS, "the file")
        for key in ("program", "method", "parameters"):
            if not self.content.get(key):
                raise UserError(f"{path} needs `{key}`.")
        self.method = self.content["method"]
        if self.method not in ("grid", "random", "bayes"):
            raise UserError(f"{path}: method is {self.method!r}, and must be grid, random or bayes.")
        self.parameters = {
            name: self._keys(spec, PARAMETER_KEYS, f"parameter {name}")
            for name, spec in self._keys(self.content["parameters"], None, "parameters").items()
        }

    def trials(self, overrides: dict[str, list[str]], count: int | None) -> list[Trial]:
        """`overrides` holds the words of each flag on the command line. `count` limits the trials, as run_cap does."""
        parameters = {name: spec for name, spec in self.parameters.items() if name not in overrides}
        if count is None and self.content.get("run_cap") is not None:
            count = max(0, int(self._number(self.content, "run_cap", "the file")))
        if self.method == "grid":
            axes = {name: self._axis(name, spec) for name, spec in parameters.items()}
            count = min(math.prod(map(len, axes.values())), math.inf if count is None else count)  # type: ignore[assignment]
            settings = (dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values()))
        else:
            settings = (
                {name: self._draw(name, spec, index) for name, spec in parameters.items()}
                for index in itertools.count()
            )
        if count is None:
            raise UserError(
                f"{self.path} is a {self.method} search, which has no end: give --count, or run_cap in the file."
            )
        if not 0 < count <= MAX_TRIALS:
            raise UserError(f"{self.path} has {count:,} trials, and must have 1 to {MAX_TRIALS:,}.")
        fixed, given = (
            self._fixed_flags(),
            [word for name, words in overrides.items() if name != "algorithm" for word in words],
        )
        chosen = overrides["algorithm"][-1].rpartition("=")[2] if "algorithm" in overrides else None
        trials = []
        for setting in itertools.islice(settings, count):
            own = [f"{spell(name)}={value}" for name, value in setting.items()]
            label = "__".join(f"{name}={value}" for name, value in setting.items() if "value" not in parameters[name])
            digest = hashlib.sha256(json.dumps(sorted(own)).encode()).hexdigest()[:8]
            argv = (*fixed, *(word for word in own if not word.startswith("--algorithm=")), *given)
            program = self._program(setting.get("algorithm", chosen))
            trials.append(Trial(safe_name(label) + f"__{digest}" if label else digest, program, argv))
        return trials

    def _keys(self, mapping: Any, allowed: tuple[str, ...] | None, where: str) -> dict[str, Any]:
        if not isinstance(mapping, dict):
            example = " Write `value: X` or `values: [X, Y]`." if allowed is PARAMETER_KEYS else ""
            raise UserError(f"{self.path}: {where} must hold `key: value` pairs.{example}")
        mapping = {str(key).lstrip("-").replace("-", "_"): value for key, value in mapping.items()}
        for key in mapping:
            if allowed and key not in allowed:
                raise UserError(
                    f"{self.path}: {where} has `{key}`, which aclab sweep does not take.{suggest(key, allowed)}"
                )
        return mapping

    def _program(self, algorithm: str | None) -> Path:
        """From the working folder, as `wandb agent` takes it; or else beside the file; or else one of aclab's own."""
        if self.content["program"] == "aclab" and algorithm in ALGORITHMS:
            return shipped(algorithm)
        if self.content["program"] == "aclab" or algorithm:
            raise UserError(
                f"{self.path}: `program: aclab` goes with a parameter `algorithm`, one of {', '.join(ALGORITHMS)}."
            )
        program = Path(str(self.content["program"])).expanduser()
        own = [shipped(program.stem)] if program.stem in ALGORITHMS and program.parent.name in ("", "algos") else []
        for candidate in (program, self.path.parent / program, *own):
            if candidate.is_file():
                return candidate.resolve()
        raise UserError(f"{self.path}: there is no program {program}.")

    def _fixed_flags(self) -> list[str]:
        command = self.content.get("command") or []
        words = [str(word) for word in command if word not in MACROS] if isinstance(command, list) else ["${"]
        if any("${" in word for word in words):
            raise UserError(f"{self.path}: `command` must be a list of {', '.join(MACROS[:4])} and flags.")
        return words

    def _values(self, name: str, spec: dict[str, Any]) -> list[Any] | None:
        if not spec.keys() & {"value", "values"}:
            return None
        if extra := spec.keys() - {"distribution", *(["value"] if "value" in spec else ["values", "probabilities"])}:
            raise UserError(f"{self.path}: parameter {name} lists its values, so `{extra.pop()}` has no effect.")
        values = [spec["value"]] if "value" in spec else spec["values"]
        if not isinstance(values, list) or not values:
            raise UserError(f"{self.path}: `values` of {name} must be a list, such as [1, 2].")
        if any(isinstance(value, list) for value in values):
            raise UserError(
                f"{self.path}: {name} takes one value in each trial, and not a list. Write `values: [X, Y]`."
            )
        # YAML reads a bare `on` or `off` as True or False, and `3e-4` as text even inside env_kwargs.
        return [
            ("on" if value else "off") if name == "compile" and isinstance(value, bool) else _numbers(value)
            for value in values
        ]

    def _axis(self, name: str, spec: dict[str, Any]) -> Any:
        if (values := self._values(name, spec)) is not None:
            return values
        if self._distribution(name, spec) != "int_uniform":
            raise UserError(f"{self.path}: in a grid, parameter {name} needs `values`, or whole `min` and `max`.")
        low, high = self._bounds(name, spec)
        return range(int(low), min(int(high), int(low) + MAX_TRIALS) + 1)

    def _distribution(self, name: str, spec: dict[str, Any]) -> str:
        whole = isinstance(spec.get("min"), int) and isinstance(spec.get("max"), int)
        kind = str(spec.get("distribution") or ("int_uniform" if whole else "uniform"))
        if kind not in DISTRIBUTIONS[2:]:
            raise UserError(
                f"{self.path}: parameter {name} cannot be drawn from `{kind}`.{suggest(kind, DISTRIBUTIONS[2:])}"
            )
        return kind

    def _number(self, spec: dict[str, Any], key: str, where: str, default: float = math.nan) -> float:
        try:
            if math.isfinite(number := float(spec.get(key, default))):
                return number
        except TypeError, ValueError:
            pass
        raise UserError(f"{self.path}: {where} needs a number for `{key}`, not {spec.get(key)!r}.")

    def _bounds(self, name: str, spec: dict[str, Any]) -> tuple[float, float]:
        low, high = (self._number(spec, key, f"parameter {name}") for key in ("min", "max"))
        if low > high:
            raise UserError(f"{self.path}: parameter {name} has its min above its max.")
        return low, high

    def _draw(self, name: str, spec: dict[str, Any], index: int) -> Any:
        """Trial `index` always draws the same value, so a random sweep can be resumed and extended."""
        rng = np.random.default_rng([index, *name.encode()])
        try:
            if (values := self._values(name, spec)) is not None:
                return values[rng.choice(len(values), p=spec.get("probabilities"))]
            kind = self._distribution(name, spec)
            if kind.endswith("normal"):
                value = rng.normal(self._number(spec, "mu", name, 0), self._number(spec, "sigma", name, 1))
            elif kind == "int_uniform":
                low, high = self._bounds(name, spec)
                return int(rng.integers(int(low), int(high), endpoint=True))
            else:
                low, high = self._bounds(name, spec)
                value = (
                    rng.uniform(math.log(low), math.log(high)) if kind.endswith("values") else rng.uniform(low, high)
                )
            value = math.exp(value) if "log_" in kind else value
            step = self._number(spec, "q", name, 1)
            return float(f"{round(value / step) * step:.12g}") if kind.startswith("q_") else value
        except (ValueError, TypeError, ArithmeticError) as error:
            raise UserError(f"{self.path}: cannot draw parameter {name}: {error}.") from error


def _numbers(value: Any, depth: int = 0) -> Any:
    if depth > 4:
        raise UserError("a value in the sweep file is nested more than four deep.")
    if isinstance(value, dict):
        return {key: _numbers(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_numbers(item, depth + 1) for item in value]
    exponent = depth and isinstance(value, str) and re.fullmatch(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+", value)
    return float(value) if exponent else value
