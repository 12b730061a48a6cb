"""`aclab eval`, `aclab record` and `aclab export`: using a trained run."""

from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import tyro

from ..demos import record
from ..errors import UserError
from ..evaluation import Policy
from ..flags import Count, Whole
from ..hardware import configure
from ..loading import TrainedAgent, load
from ..randomness import Randomness
from ..video import Camera


@dataclass(frozen=True, kw_only=True)
class _Open:
    run_dir: tyro.conf.Positional[Path]  # the run's folder
    script: Path | None = None  # the script that trained it, if that was an edited copy


@dataclass(frozen=True, kw_only=True)
class _Play(_Open):
    sample: bool = False  # sample the actions, in place of taking the deterministic ones
    seed: Whole | None = None  # None is the run's

    def open(self) -> tuple[TrainedAgent, Policy, int]:
        configure(1, torch.device("cpu"))
        agent = load(self.run_dir, self.script)
        seed = agent.args.seed if self.seed is None else self.seed
        randomness = Randomness(seed, torch.device("cpu"))
        randomness.seed(seed, "evaluation noise")
        return agent, agent.policy(self.sample, randomness.rng), seed


@dataclass(frozen=True, kw_only=True)
class Eval(_Play):
    """Score a trained agent. With no flags, this repeats the run's own last evaluation."""

    episodes: Count | None = None  # None is the run's --eval-episodes
    env_kwargs: dict[str, Any] = field(default_factory=dict)  # arguments of gym.make, over the run's
    video: Path | None = None  # film the first episode into this new MP4 file

    def run(self) -> None:
        if self.video and (self.video.suffix != ".mp4" or self.video.exists()):
            raise UserError(f"--video must name a new .mp4 file, not {self.video}.")
        agent, policy, seed = self.open()
        episodes = self.episodes or agent.args.eval_episodes
        if self.video:
            camera = Camera(
                lambda **more: agent.make_env(**self.env_kwargs | more), agent.spaces, seed, agent.args.eval_max_steps
            )
        evaluator = agent.evaluator(episodes, seed, self.env_kwargs)
        for name, value in {"episodes": episodes, **evaluator.score(policy, episodes)}.items():
            print(f"{name}: {value:.8g}")
        evaluator.close()
        if self.video:
            camera.film(policy, self.video)
            camera.close()
            print(f"Video: {self.video}")


@dataclass(frozen=True, kw_only=True)
class Record(_Play):
    """Write a trained agent's episodes as a local Minari dataset, for --demos."""

    dataset_id: str  # such as cartpole/expert-v0
    episodes: Count = 20  # how many to record

    def run(self) -> None:
        agent, policy, seed = self.open()
        returns = record(agent, policy, self.dataset_id, self.episodes, seed)
        print(f"Recorded {len(returns):,} episodes with a mean return of {fmean(returns):,.1f} as {self.dataset_id}.")


@dataclass(frozen=True, kw_only=True)
class Export(_Open):
    """Write the deterministic policy as an ONNX model, from raw observations to the actions that env.step takes."""

    out: Path = Path("policy.onnx")  # the file to write

    def run(self) -> None:
        from .export import export

        if self.out.suffix != ".onnx":
            raise UserError(f"--out must name an .onnx file, not {self.out}.")
        inputs = export(load(self.run_dir, self.script), self.out)
        print(f"Wrote {self.out}. Inputs, each with a leading batch axis: {', '.join(inputs)}. Output: action.")
