"""Making one environment from its id, with a message for each way in which that fails."""

import importlib
import importlib.util
import os
import sys
from itertools import accumulate
from pathlib import Path
from typing import Any

import gymnasium as gym

from .errors import UserError, first_line, install_hint
from .flags import Flags
from .spaces import Spaces

Env = gym.Env[Any, Any]


def make_env(env_id: str, kwargs: dict[str, Any], stored_in: Path | None = None) -> Env:
    """`stored_in` is the run folder that `env_id` was read from, if any: no code in it is imported."""
    if ":" in env_id:
        _import(env_id.partition(":")[0], stored_in)
    try:
        return gym.make(env_id, **kwargs)
    except (gym.error.DependencyNotInstalled, ImportError) as error:
        extra = next((name for name in ("mujoco", "box2d") if name in str(error).lower()), None)
        hint = f"{env_id} needs {extra}. {install_hint(extra)}" if extra else f"cannot make {env_id}: {error}"
        raise UserError(hint) from error
    except (gym.error.Error, TypeError, ValueError, KeyError, AssertionError, OSError) as error:
        with_kwargs = f" with --env-kwargs {kwargs}" if kwargs else ""
        raise UserError(f"cannot make {env_id}{with_kwargs}: {first_line(error)}") from error


def spaces_for(args: Flags, env: Env) -> Spaces:
    """The environment's spaces, if the algorithm can take them."""
    spaces = Spaces(env.observation_space, env.action_space)
    if args.bounded_actions and not spaces.bounded:
        raise UserError(
            f"{args.algorithm} needs Box actions with finite bounds, and {args.env_id} has {spaces.action}. "
            "ppo, trpo, a2c, a3c and onestep_ac take those."
        )
    return spaces


def _import(module: str, forbidden: Path | None) -> None:
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        for name in accumulate(module.split("."), "{}.{}".format):
            spec = importlib.util.find_spec(name)
            origin = spec.origin if spec and spec.has_location else None
            if forbidden and origin and Path(origin).resolve().is_relative_to(forbidden.resolve()):
                raise UserError(f"the module {name} is inside the run folder, and code there is never executed.")
            importlib.import_module(name)
    except (ImportError, ValueError) as error:
        raise UserError(f"cannot import {module} for --env-id: {error}. Run from its folder, or install it.") from error
