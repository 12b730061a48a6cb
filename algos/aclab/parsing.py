"""From a command line to a dataclass: given flags, over a preset or a resumed run's flags, over the defaults."""

import ast
import json
import sys
import tomllib
from collections.abc import Sequence
from dataclasses import fields, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, get_origin

import tyro
from tyro.constructors import ConstructorRegistry, PrimitiveConstructorSpec, PrimitiveTypeInfo

from .errors import UserError
from .flags import Flags, check_effect, check_ranges, spell, suggest
from .folder import RunFolder

PRESETS = tomllib.loads(Path(__file__).with_name("presets.toml").read_text(encoding="utf-8"))
# A run that was stored before one of these flags existed was trained as if it had this value.
IMPLIED: dict[str, dict[str, Any]] = {
    "onestep_ac": {"adam_eps": 1e-8, "norm_steps": None},
    "a2c": {"squash_mean": False},
    "ddpg": {"anneal_lr": False},
    "td3": {"anneal_lr": False},
    "sac": {"anneal_lr": False},
}
TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


def _integer(words: list[str]) -> int:
    try:
        number = Decimal(words[0])
        if number == number.to_integral_value() and abs(number) < 10**30:
            return int(number)
    except ArithmeticError:
        pass
    raise ValueError(f"{words[0]!r} is not a whole number of at most 30 digits")


def _boolean(words: list[str]) -> bool:
    text = " ".join(words).lower() or "true"
    if text not in TRUTH:
        raise ValueError(f"{text!r} is neither True nor False")
    return TRUTH[text]


def _mapping(words: list[str]) -> dict[str, Any]:
    for read in (json.loads, ast.literal_eval):  # people write JSON; `wandb agent` writes Python
        try:
            value = read(words[0])
        except ValueError, SyntaxError, TypeError, RecursionError:
            continue
        if value is None or (isinstance(value, dict) and all(isinstance(key, str) for key in value)):
            return value or {}
    raise ValueError(f"{words[0]!r} is not a dictionary such as \"{{'g': 9.8}}\"")


_SPELLINGS = ConstructorRegistry()


@_SPELLINGS.primitive_rule
def _spelling(info: PrimitiveTypeInfo) -> PrimitiveConstructorSpec[Any] | None:
    kind = get_origin(info.type) or info.type
    readers: dict[Any, Any] = {int: (1, "INT", _integer), bool: ("*", "[BOOL]", _boolean), dict: (1, "DICT", _mapping)}
    if kind not in readers:
        return None
    nargs, metavar, read = readers[kind]
    return PrimitiveConstructorSpec(nargs, metavar, read, lambda value: isinstance(value, kind), lambda v: [str(v)])


def parse_dataclass[T](kind: type[T], argv: Sequence[str], prog: str | None = None, about: str | None = None) -> T:
    """tyro, taking `--flag`, `--flag=False` and `1e6` too, followed by the range checks."""
    config = (tyro.conf.FlagConversionOff,)
    parsed = tyro.cli(kind, args=list(argv), prog=prog, description=about, config=config, registry=_SPELLINGS)
    check_ranges(parsed)
    return parsed


def flag_name(word: str) -> str:
    """`--gae-lambda=0.9` → `gae_lambda`."""
    return word.removeprefix("--").partition("=")[0].replace("-", "_")


def given_flags(kind: type[Flags], argv: Sequence[str], prog: str | None = None) -> dict[str, Any]:
    """The flags that a command line names, with their values."""
    names = {item.name for item in fields(kind)}
    argv, given = list(argv), []
    for position, word in enumerate(argv):
        if not word.startswith("--") or word == "--help":
            continue
        name = flag_name(word)
        if isinstance(getattr(kind, name.removeprefix("no_"), None), bool) and name not in names and "=" not in word:
            name = name.removeprefix("no_")
            argv[position] = f"{spell(name)}=False"
        if name not in names:
            raise UserError(f"{kind.algorithm} has no flag {spell(name)}.{suggest(spell(name), map(spell, names))}")
        given.append(name)
    about = (sys.modules[kind.__module__].__doc__ or "").partition("\n")[0]
    parsed = parse_dataclass(kind, argv, prog, about)
    return {name: getattr(parsed, name) for name in given}


def parse[A: Flags](kind: type[A], argv: Sequence[str] | None = None, prog: str | None = None) -> A:
    """A script's `Args` from the command line, or from `argv`."""
    given = given_flags(kind, sys.argv[1:] if argv is None else argv, prog)
    if given.get("resume"):
        stored = stored_args(kind, RunFolder(given["resume"]))
        changes: dict[str, Any] = {"run_dir": None, **given, "preset": stored.preset}
        args = replace(stored, **changes)
    else:
        name, preset = _preset(kind(**given))
        chosen = {**preset, **given, "preset": name}
        args = kind(**chosen)
        if starts := getattr(args, "learning_starts", 0):  # a default warm-up must leave a short run time to learn
            args = kind(**{"learning_starts": min(starts, args.total_timesteps // 4), **chosen})
    check_effect(args, given)
    return args


def stored_args[A: Flags](kind: type[A], folder: RunFolder) -> A:
    config = folder.config()
    if config["algorithm"] != kind.algorithm:
        raise UserError(f"{folder.path} is a run of {config['script']}, not of {kind.algorithm}.")
    names = {item.name for item in fields(kind)}
    if unknown := config["args"].keys() - names:
        raise UserError(
            f"{folder.path} has flags that this script lacks ({', '.join(unknown)}): use {config['script']}."
        )
    implied = {name: value for name, value in IMPLIED.get(kind.algorithm, {}).items() if name in names}
    return kind(**{**implied, **config["args"], "env_kwargs": ast.literal_eval(config["env_kwargs_literal"])})


def _preset(args: Flags) -> tuple[str, dict[str, Any]]:
    offered = {name: table for name, table in PRESETS.items() if args.algorithm in table}
    name = args.preset
    if name == "auto":
        name = next((name for name, table in offered.items() if args.env_id in table["env_ids"]), "none")
    if name.lower() == "none":
        return "none", {}
    if name not in offered:
        raise UserError(
            f"{args.algorithm} has no preset {name!r}. Choose from: {', '.join(['auto', 'none', *offered])}."
        )
    return name, offered[name][args.algorithm]
