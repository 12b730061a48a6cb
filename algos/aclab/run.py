"""A run: what an algorithm's loop calls for its environments, its speed, its log and its checkpoints."""

import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any, cast

import psutil
import torch
from torch import Tensor, nn

from . import hardware, products
from .acting import Acting
from .checkpoints import Checkpoints
from .envs import Envs
from .errors import Interrupted, NotFinite, UserError, first_line
from .flags import Flags, check_ranges
from .folder import RunFolder
from .monitor import Monitor
from .noise import Noise
from .optim import Adam
from .provenance import Provenance
from .randomness import Randomness, seeds
from .registry import Env, make_env, spaces_for
from .replay import Replay
from .rollout import Rollout
from .signals import StopRequest
from .spaces import Array


class Run[A: Flags]:
    """Use it as `with Run(args) as run:`, name what to save with `track`, and loop `while run.continues():`."""

    def __init__(self, args: A) -> None:
        check_ranges(args)
        args.check()
        self._began = time.monotonic()
        self.device = hardware.choose_device("cpu" if args.cpu_only else args.device)
        self.args = args = replace(
            args,
            preset="none" if args.preset == "auto" else args.preset,  # only `parse` applies presets
            threads=hardware.choose_threads(args),
            log_every=args.log_every or max(1, args.total_timesteps // 200),
            eval_every=-(-args.total_timesteps // 5) if args.eval_every is None else args.eval_every,
        )
        hardware.configure(hardware.choose_threads(args), self.device)
        precision = hardware.choose_precision(args, self.device)
        self._bfloat16 = precision == "bf16"
        self._provenance = Provenance(args)
        self._provenance.config |= {"device": str(self.device), "precision": precision, "compiled": False}
        given = args.resume or args.run_dir
        self.folder = (
            RunFolder(given) if given else RunFolder.named(args.env_id, self._provenance.script.stem, args.seed)
        )
        self.randomness = Randomness(args.seed, self.device)
        self.rng = self.randomness.rng
        # The flags again, with each float as a tensor: a compiled update that reads these serves a whole sweep.
        tensors: dict[str, Any] = {
            name: torch.tensor(v, device=self.device) for name, v in asdict(args).items() if isinstance(v, float)
        }
        self.hyper: A = replace(args, **tensors)
        self._on_cpu = self.device.type == "cpu"
        self._rollout: Rollout | None = None
        self._cleanup = ExitStack()
        self._stop = StopRequest()
        self._saved: dict[str, Any] | None = None
        self._started = False

    def __enter__(self) -> Run[A]:
        args = self.args
        with ExitStack() as cleanup:
            if args.resume:
                self._provenance.continue_from(self.folder, args)
            else:
                self.folder.check_unused()
            env = self.make_env()
            self.spaces = spaces_for(args, env)
            hardware.use_onednn(hardware.suits_onednn(args, self.spaces.obs_size, self.device))
            count, workers = getattr(args, "num_envs", 1), getattr(args, "env_workers", False)
            make = partial(make_env, args.env_id, args.env_kwargs)
            self.envs = Envs(make, self.spaces, seeds(args.seed, "environments", count), args.gamma, workers)
            cleanup.callback(self.envs.close)
            self._checkpoints = Checkpoints(self.folder, self.envs, args.checkpoint_seconds)
            self._parts = self._checkpoints.parts
            self.monitor = Monitor(args, self.envs, [env], self.make_env, self.randomness)
            cleanup.callback(self.monitor.close)
            if args.resume:
                cleanup.enter_context(self.folder.locked())
                if self.folder.checkpoint.exists() or self.folder.rows():  # or else it was killed as it began
                    self._saved = self.folder.load()
            self.resumed = self._saved is not None
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with self._cleanup:
            if error is None or not self._started:
                return
            if isinstance(error, NotFinite):
                try:
                    self.monitor.averages.settle()
                except NotFinite as earlier:  # a broken loss breaks the actions, and those the environment
                    error.args = earlier.args
            if not isinstance(error, Interrupted | KeyboardInterrupt | SystemExit):
                with suppress(UserError):
                    self.folder.write("failure.json", {"global_step": self.step, "error": first_line(error)})
            if isinstance(error, UserError) and self.folder.checkpoint.exists():
                again = shlex.join(["--resume", str(self.folder.path)])
                note = "The last good checkpoint is in " + str(self.folder.path)
                error.args = (f"{error} {note if isinstance(error, NotFinite) else 'Continue with ' + again}",)

    @property
    def step(self) -> int:
        """Transitions so far, over all environments."""
        return self.envs.steps

    @property
    def remaining(self) -> float:
        """The share of the run that is still to come. Steps held for a lookahead are still to be learned from."""
        held = len(self._rollout) * self.envs.count if self._rollout is not None else 0
        return max(0.0, 1 - (self.step - held) / self.args.total_timesteps)

    def make_env(self, **kwargs: Any) -> Env:
        return make_env(self.args.env_id, self.args.env_kwargs | kwargs, self.folder.path if self.args.resume else None)

    def rollout(self, num_steps: int, lookahead: float = 0) -> Rollout:
        """The queue of an on-policy learner's steps. The run lasts until it is empty."""
        rows = min(num_steps * self.envs.count, self.args.total_timesteps)
        if rows * self.spaces.obs_size * 16 > psutil.virtual_memory().available:
            raise UserError(
                f"a rollout of {rows:,} transitions does not fit in memory. Lower --num-steps or --num-envs."
            )
        self._rollout = self._parts["rollout"] = Rollout(
            self.envs, self.args.total_timesteps, self.device, num_steps, lookahead
        )
        return self._rollout

    def replay(self, capacity: int) -> Replay:
        """An off-policy learner's buffer, which is saved with the run."""
        replay = self._parts["replay"] = Replay(self.spaces, capacity, self.envs.count, self.rng, self.device)
        return replay

    def noise(self, correlation: float) -> Noise:
        """Exploration noise for every environment and action, which is saved with the run."""
        noise = self._parts["noise"] = Noise((self.envs.count, self.spaces.action_size), correlation, self.rng)
        return noise

    def updates(self, per_step: float, after: int) -> range:
        """The numbers of the updates that the last step has earned, at `per_step` for each transition past `after`."""
        before, now = (int(max(0, step - after) * per_step) for step in (self.step - self.envs.count, self.step))
        return range(before, now)

    def tensors(self, *arrays: Array) -> list[Tensor]:
        tensors = list(map(torch.from_numpy, arrays))
        return tensors if self._on_cpu else [tensor.to(self.device, non_blocking=True) for tensor in tensors]

    def track(self, agent: nn.Module, **parts: Any) -> None:
        """Evaluate `agent`, and checkpoint it with `parts`, which are anything with a `state_dict`."""
        self._parts |= {"agent": agent, **parts}

    def acting(self, method: Callable[..., Any]) -> Acting:
        """A method of the agent as a fast function of NumPy arrays, with no gradient."""
        return Acting(method, self.rng)

    def compile[Update: Callable[..., hardware.Metrics]](self, update: Update, calls: float) -> Update:
        """`update` as one compiled graph, if the run makes enough `calls` of it. Call `track` first."""
        result = hardware.detached(update)
        if hardware.will_compile(self.args.compile, calls, self.device):
            self._provenance.config["compiled"] = True
            if self.device.type == "cuda":
                hardware.pin_addresses(part for part in self._parts.values() if isinstance(part, Adam))
            result = hardware.Compiled(result, self.device, self._usual_shape)
        products.tune((part for part in self._parts.values() if isinstance(part, nn.Module)), self._bfloat16)
        return cast(Update, products.updating(result) if self._bfloat16 else result)

    def log(self, metrics: Mapping[str, Tensor | float]) -> None:
        """Each value is averaged into the next row of metrics."""
        self.monitor.averages.add(self.envs.steps, metrics)

    def continues(self) -> bool:
        """Whether there is more to do. Between two updates, this logs, evaluates and checkpoints when each is due."""
        if not self._started:
            self._start()
        if self.envs.steps >= self.args.total_timesteps and not self._rollout:
            if self.monitor.watch(final=True):
                self._checkpoints.save()
            self.monitor.conclude()
            return False
        self.monitor.watch()
        if (stop := self._stop.signal) or self._checkpoints.due():
            self._checkpoints.save()
            if stop:
                raise Interrupted(f"Stopped and saved at step {self.step:,}.", stop)
        return True

    def _usual_shape(self) -> bool:
        return self._rollout is None or self._rollout.size == self._rollout.num_steps

    def _start(self) -> None:
        if not self.args.resume:
            self._cleanup.enter_context(self.folder.locked())
            self.folder.check_unused()
        self._cleanup.enter_context(self._stop)
        self.monitor.attach(self._parts["agent"])
        self._parts |= {"monitor": self.monitor, "randomness": self.randomness}
        if self._saved:
            self._checkpoints.restore(self._saved)
            self._saved = None
        if self.step < self.args.total_timesteps:
            (self.folder.path / "summary.json").unlink(missing_ok=True)
        (self.folder.path / "failure.json").unlink(missing_ok=True)
        self._provenance.write(self.folder)
        self._started = True
        self.monitor.open(self.folder, self._provenance.config, self._began)
        if not self.resumed:
            self._checkpoints.save()
