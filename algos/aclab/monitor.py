"""Watching a run: rows of metrics, evaluations, the progress bar and the closing summary."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from .acting import Acting
from .envs import Envs
from .errors import NotFinite, UserError, say
from .evaluation import Evaluator
from .flags import Flags
from .folder import RunFolder
from .metrics import Averages
from .progress import Progress
from .randomness import Randomness
from .registry import Env
from .tracking import Tracker
from .video import Camera

FIXED_STATES = 32  # a checkpoint holds the agent's answers on these; every eighth has its value logged
CRITIC_EPISODES = 4


def eval_env_count(args: Flags, episodes: int) -> int:
    return min(episodes, getattr(args, "num_envs", 1))


class Monitor:
    def __init__(
        self, args: Flags, envs: Envs, spare: list[Env], make: Callable[..., Env], randomness: Randomness
    ) -> None:
        self._args, self._envs, self._randomness = args, envs, randomness
        self.averages = Averages()
        with randomness.aside(0, "fixed states"):
            spare += [make() for _ in range(eval_env_count(args, args.eval_episodes) - len(spare))]
            self._evaluator = Evaluator(spare, envs.spaces, args.seed, args.eval_max_steps)
            self._states = self._evaluator.fixed_states(FIXED_STATES)
            self._camera = Camera(make, envs.spaces, args.seed, args.eval_max_steps) if args.capture_video else None
        self._last: dict[str, float] = {"global_step": 0, "wall_seconds": 0.0}  # the newest value of every metric
        self._seconds, self._due, self._shown = 0.0, 0, 0.0
        self._tracker: Tracker | None = None
        self._progress: Progress | None = None

    def attach(self, agent: Any) -> None:
        names = [name for name in ("act", "value", "sample", "forecast") if hasattr(agent, name)]
        self._agent = {name: Acting(getattr(agent, name), self._randomness.rng) for name in names}

    def open(self, folder: RunFolder, config: dict[str, Any], began: float) -> None:
        args, step = self._args, self._envs.steps
        self._folder, self._began = folder, began - self._seconds
        threads = f"{args.threads} thread{'s' * (args.threads != 1)}"
        mode = f"{config['precision']}, {'compiled' if config['compiled'] else 'eager'}"
        resumed = f", resumed at {step:,}" if step else ""
        say(
            f"{config['script']} on {args.env_id}: seed {args.seed}, preset {args.preset}, "
            f"{args.total_timesteps:,} steps{resumed}; {config['device']}, {threads}, {mode}"
        )
        say(f"Run folder: {folder.path}")
        if config["compiled"]:
            say("The first update compiles, which can take half a minute.")
        self._tracker = Tracker(args, folder, config)
        self._progress = Progress(args.total_timesteps, step, "steps")
        self._schedule()
        self._timed = step, time.monotonic()

    def watch(self, final: bool = False) -> bool:
        """Write a row if one is due, and say whether one was."""
        step, now = self._envs.steps, time.monotonic()
        if self._envs.finished:
            self.averages.add_episodes(self._envs.finished)
        if self._progress and (final or now - self._shown > 0.1):
            self._shown, recent = now, list(self.averages.recent)[-10:]
            self._progress.show(step, f"return {np.mean(recent):,.1f}" if recent else "no episode has ended")
        due = step > self._last["global_step"] if final else self._due <= step < self._args.total_timesteps
        if due:
            self._write_row(step, now, evaluate=final or self._after(self._args.eval_every) <= step)
        return due

    def conclude(self) -> None:
        last = self._last
        summary = {
            name: value for name, value in last.items() if name.startswith(("eval/", "critic/", "global", "wall"))
        }
        summary |= self.averages.returns() | {"sps": last["global_step"] / last["wall_seconds"]}
        self._folder.write("summary.json", summary)
        location = self._tracker.location if self._tracker else ""
        self.close(failed=False)
        if not self.averages.trained:
            raise UserError("the run ended before its first update. Raise --total-timesteps.")
        print(
            f"Finished {last['global_step']:,} steps in {last['wall_seconds']:.1f} s ({summary['sps']:,.0f} steps/s)."
        )
        print(
            f"eval/return: {last['eval/return']:,.1f} ± {last['eval/return_std']:,.1f} "
            f"over {self._args.eval_episodes} episodes"
        )
        if "eval/cut" in last:
            print(f"{last['eval/cut']} of them were cut unfinished, at --eval-max-steps {self._evaluator.max_steps:,}.")
        print(f"Results: {self._folder.path}" + (f"\nW&B: {location}" if location else ""), flush=True)

    def close(self, failed: bool = True) -> None:
        for part in (self._progress, self._camera, self._evaluator):
            if part:
                part.close()
        if self._tracker:
            self._tracker.close(failed)
        self._progress = self._camera = self._tracker = None
        self._evaluator.envs = []

    def state_dict(self) -> dict[str, Any]:
        self.averages.add_episodes(self._envs.finished)
        answers = {name: self._agent[name](self._states) for name in ("act", "value")}
        seconds = time.monotonic() - self._began
        return {
            "averages": self.averages.state_dict(),
            "last": self._last,
            "seconds": seconds,
            "states": self._states,
            **answers,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.averages.load_state_dict(state["averages"])
        self._last, self._seconds, self._states = state["last"], state["seconds"], np.asarray(state["states"]).copy()

    def _after(self, interval: int | None) -> int:
        """The first multiple of `interval` after the last row."""
        return (int(self._last["global_step"]) // interval + 1) * interval if interval else self._args.total_timesteps

    def _schedule(self) -> None:
        self._due = min(self._after(self._args.log_every), self._after(self._args.eval_every))

    def _write_row(self, step: int, now: float, evaluate: bool) -> None:
        row = {
            "global_step": step,
            **self.averages.row(),
            "charts/SPS": (step - self._timed[0]) / (now - self._timed[1]),
        }
        row |= {
            f"values/state_{index}": value
            for index, value in enumerate(self._agent["value"](self._states[::8]).tolist())
        }
        if not np.isfinite(list(row.values())).all():
            raise NotFinite(f"the critic's values became NaN or infinite by step {step:,}. Try a lower learning rate.")
        video = self._folder.path / "videos" / f"step-{step}.mp4" if evaluate and self._camera else None
        if evaluate:
            self._last.pop("eval/cut", None)
            with self._randomness.aside(self._args.seed, "evaluation noise"):
                row |= self._evaluate()
                if self._camera and video:
                    self._camera.film(self._agent["act"], video)
        self._timed = step, time.monotonic()
        row["wall_seconds"] = self._timed[1] - self._began
        self._folder.append(row)
        if self._tracker:
            self._tracker.log(row, video)
        self._last |= row
        self._schedule()

    def _evaluate(self) -> dict[str, float]:
        agent, episodes = self._agent, self._args.eval_episodes
        scores = self._evaluator.score(agent["act"], episodes)
        if "forecast" in agent or self._args.checks_critic:
            forecast = agent.get("forecast", lambda obs: (agent["value"](obs), np.zeros(len(obs))))
            policy, count = agent.get("sample", agent["act"]), min(episodes, CRITIC_EPISODES)
            scores |= self._evaluator.check_critic(policy, forecast, self._args.gamma, count)
        return scores
