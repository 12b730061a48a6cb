"""A trained agent, from its run folder."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from .acting import Acting
from .errors import UserError, first_line
from .evaluation import Evaluator, Policy
from .flags import Flags
from .folder import RunFolder
from .monitor import eval_env_count
from .parsing import stored_args
from .registry import Env, make_env
from .scripts import ALGORITHMS, import_script, shipped
from .spaces import Array, Spaces


class TrainedAgent:
    """A run's policy and critic, on the CPU, with the normaliser as it was saved."""

    def __init__(self, folder: RunFolder, args: Flags, spaces: Spaces, module: nn.Module) -> None:
        self.folder, self.args, self.spaces, self.module = folder, args, spaces, module
        self._act, self._value = self.acting("act"), self.acting("value")

    def act(self, observation: Any) -> Any:
        """The deterministic action for one raw observation, ready for `env.step`."""
        return self.spaces.decode(self._act(self._row(observation)))[0]

    def value(self, observation: Any) -> float:
        """The critic's estimate of the discounted return from one raw observation, in the environment's units."""
        return float(self._value(self._row(observation))[0])

    def acting(self, method: str, rng: np.random.Generator | None = None) -> Acting:
        return Acting(getattr(self.module, method), rng or np.random.default_rng(0))

    def policy(self, sampled: bool, rng: np.random.Generator) -> Policy:
        if sampled and not hasattr(self.module, "sample"):
            raise UserError(f"--sample has no effect on {self.args.algorithm}, whose policy is deterministic.")
        return self.acting("sample" if sampled else "act", rng)

    def make_env(self, **kwargs: Any) -> Env:
        """The run's environment, with `kwargs` over those that it was trained with."""
        env = make_env(self.args.env_id, self.args.env_kwargs | kwargs, self.folder.path)
        spaces = Spaces(env.observation_space, env.action_space)
        if not self.spaces.fits(spaces):
            raise UserError(f"the agent has {self.spaces}, but this environment has {spaces}.")
        return env

    def evaluator(self, episodes: int, seed: int, env_kwargs: dict[str, Any]) -> Evaluator:
        envs = [self.make_env(**env_kwargs) for _ in range(eval_env_count(self.args, episodes))]
        return Evaluator(envs, self.spaces, seed, self.args.eval_max_steps)

    def _row(self, observation: Any) -> Array:
        try:
            flat = self.spaces.flatten(observation)
        except (ValueError, TypeError, KeyError, IndexError) as error:
            raise UserError(f"expected one observation of {self.spaces.observation} ({first_line(error)}).") from error
        if flat.size != self.spaces.obs_size or not np.isfinite(flat).all():
            raise UserError(f"expected one finite observation of {self.spaces.observation}, not {observation!r}.")
        return flat[None]


def load(run_dir: str | Path, script: str | Path | None = None) -> TrainedAgent:
    """Open a run. `script` names the file that trained it, if that was an edited copy. No stored code is executed."""
    folder = RunFolder(run_dir)
    config = folder.config()
    if script is None and (config["edited"] or config["algorithm"] not in ALGORITHMS):
        raise UserError(
            f"{folder.path} was trained by an edited script, {config['script']}, and code in a run folder is never "
            "executed unasked. Name the script with --script FILE, or with script= in aclab.load."
        )
    path = shipped(config["algorithm"]) if script is None else Path(script).expanduser().resolve()
    source, state = import_script(path), folder.load()
    args, spaces = stored_args(source.Args, folder), Spaces.rebuild(state["spaces"])
    with torch.random.fork_rng(devices=[]):  # initialising the networks draws numbers
        module = source.Agent(spaces, args).requires_grad_(False)
    mismatch = (
        f"{path} does not rebuild the agent of {folder.path}. Name the script that trained it with --script FILE."
    )
    try:
        module.load_state_dict(state["agent"])
    except RuntimeError as error:
        raise UserError(mismatch) from error
    agent = TrainedAgent(folder, args, spaces, module)
    # Weights can fit a network that computes something else, so compare its answers with those saved beside them.
    for method in ("act", "value"):
        saved = state["monitor"][method].numpy()
        answers = agent.acting(method)(state["monitor"]["states"].numpy())
        if np.isclose(answers, saved, rtol=1e-3, atol=1e-3 * np.abs(saved).max()).mean() < 0.9:
            raise UserError(mismatch)
    return agent
