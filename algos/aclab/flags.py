"""The flags that every script has, the ranges that a flag can declare, and their checks."""

import ast
import difflib
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Annotated, Any, ClassVar, Literal, get_args, get_type_hints

from .errors import UserError


@dataclass(frozen=True)
class Range:
    low: float
    high: float = math.inf
    exclusive: bool = False  # whether `low` itself is refused

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high and value != math.inf and not (self.exclusive and value == self.low)

    def __str__(self) -> str:
        lower = f"{'above' if self.exclusive else 'at least'} {self.low:,}"
        return f"finite and {lower}" if self.high == math.inf else f"{lower} and at most {self.high:,}"


Fraction = Annotated[float, Range(0, 1)]
Rate = Annotated[float, Range(0, 1, exclusive=True)]
Positive = Annotated[float, Range(0, exclusive=True)]
Weight = Annotated[float, Range(0)]
Steps = Annotated[int, Range(1, 10**12)]
Whole = Annotated[int, Range(0, 10**12)]
Count = Annotated[int, Range(1, 1_000_000)]
Size = Annotated[int, Range(1, 8192)]
Depth = Annotated[int, Range(1, 64)]


@dataclass(frozen=True)
class Flags:
    """What every script takes. A script's `Args` adds the flags of its algorithm."""

    algorithm: ClassVar[str]  # chooses the presets, so a renamed copy of a script keeps its original's
    bounded_actions: ClassVar[bool] = False  # whether the algorithm takes bounded Box actions only
    checks_critic: ClassVar[bool] = False  # whether evaluation compares `Agent.value` with realised returns
    cpu_only: ClassVar[bool] = False  # whether it learns in forked workers, which neither compile nor use a GPU
    # flag → settings, one of which gives it an effect; ... is any value
    needs: ClassVar[dict[str, dict[str, Any]]] = {}

    env_id: str = "CartPole-v1"  # a Gymnasium id, or module:EnvId to import the module that registers it
    env_kwargs: dict[str, Any] = field(default_factory=dict)  # arguments of gym.make, as in "{'g': 9.8}"
    seed: Annotated[int, Range(0, 2**63 - 1)] = 1  # seeds the networks, the noise and every environment
    total_timesteps: Steps = 1_000_000  # transitions to collect, over all environments
    gamma: Fraction = 0.99  # γ, the discount
    preset: str = "auto"  # tuned flags: auto takes this environment's if there are any, none takes no preset
    device: str = "auto"  # cpu, cuda or cuda:N; auto is CUDA when available
    threads: Annotated[int, Range(1, 1024)] | None = None  # CPU threads; None is 1, or up to 4 for wide networks
    compile: Literal["auto", "on", "off"] = "auto"  # compile the update; auto does if the run is long enough
    run_dir: str | None = None  # the run's folder; None is a new one under runs/
    resume: str | None = None  # continue the run in this folder; a larger --total-timesteps extends it
    checkpoint_seconds: Weight | None = None  # time between checkpoints; None is 60 s, or more if saving is slow
    log_every: Steps | None = None  # transitions between rows of metrics; None gives 200 rows
    eval_every: Whole | None = None  # transitions between evaluations; None gives 5, 0 only the final one
    eval_episodes: Count = 10  # episodes of the deterministic policy in each evaluation
    eval_max_steps: Steps = 10_000  # where evaluation cuts an episode if the environment registers no time limit
    capture_video: bool = False  # film one episode of each evaluation
    wandb_mode: Literal["auto", "online", "offline", "disabled"] = "auto"  # auto is online when logged in
    wandb_project: str | None = None  # None is $WANDB_PROJECT, or aclab
    wandb_entity: str | None = None  # the W&B user or team
    wandb_group: str | None = None  # groups runs in W&B

    def check(self) -> None:
        """Refuse flags that are in range and still cannot work."""
        if (starts := getattr(self, "learning_starts", 0)) >= self.total_timesteps:
            raise UserError(
                f"nothing would be learned: --total-timesteps must be above --learning-starts, which is {starts:,}."
            )
        try:
            ast.literal_eval(repr(self.env_kwargs))
        except ValueError, SyntaxError:
            raise UserError("--env-kwargs is stored with the run, so it must hold plain and finite values.") from None
        if self.cpu_only and self.device not in ("auto", "cpu"):
            raise UserError(f"{self.algorithm} runs on the CPU only, not on --device {self.device}.")
        if self.cpu_only and self.compile == "on":
            raise UserError(f"--compile on has no effect on {self.algorithm}, whose workers run eagerly.")


# These change how a run is carried out and watched, not what it learns, so a resumed run may change them.
OPERATIONAL = frozenset(
    {"preset", "device", "threads", "compile", "run_dir", "resume", "checkpoint_seconds", "env_workers", "log_every"}
    | {"eval_every", "eval_episodes", "eval_max_steps", "capture_video"}
    | {"wandb_mode", "wandb_project", "wandb_entity", "wandb_group"}
)


def spell(name: str) -> str:
    return "--" + name.replace("_", "-")


def suggest(word: str, choices: Iterable[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(word, list(choices), n=1))


def check_ranges(flags: Any) -> None:
    """Hold each field of a dataclass to the Range in its annotation."""
    hints = get_type_hints(type(flags), include_extras=True)
    for name in (item.name for item in fields(flags)):
        value = getattr(flags, name)
        parts = [part for option in (hints[name], *get_args(hints[name])) for part in get_args(option)]
        for allowed in parts:
            if isinstance(allowed, Range) and value is not None and value not in allowed:
                raise UserError(f"{spell(name)} must be {allowed}, not {value}.")


def check_effect(args: Flags, given: Iterable[str]) -> None:
    """Refuse a flag that was given and that the other flags leave with nothing to do."""
    for name in given:
        if getattr(args, name) is None:
            continue
        needs = args.needs.get(name)
        if needs and not any(
            getattr(args, flag) if v is ... else getattr(args, flag) == v for flag, v in needs.items()
        ):
            settings = " or ".join(f"{spell(flag)} is {'given' if v is ... else v}" for flag, v in needs.items())
            raise UserError(f"{spell(name)} has no effect unless {settings}.")
        if name in ("wandb_project", "wandb_entity", "wandb_group") and args.wandb_mode == "disabled":
            raise UserError(f"{spell(name)} has no effect with --wandb-mode disabled.")
    if args.resume and args.run_dir:
        raise UserError("--run-dir has no effect with --resume, which continues a run in its own folder.")
