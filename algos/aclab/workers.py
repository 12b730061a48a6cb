"""Learners in processes of their own, which report to the run in the main process."""

import os
import signal
import time
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
from torch import Tensor, multiprocessing

from .acting import Acting
from .envs import Envs
from .errors import UserError
from .metrics import Averages
from .randomness import seeds
from .registry import make_env
from .rollout import Rollout
from .run import Run


class Worker:
    """One process's part of a run, with environments and random streams of its own and its share of the steps."""

    def __init__(self, run: Run[Any], index: int, budget: int, lock: Any, pipe: Connection) -> None:
        args, name = run.args, f"worker {index} from step {run.step}"
        run.randomness.seed(args.seed, name)
        make = partial(make_env, args.env_id, args.env_kwargs)
        self.envs = Envs(
            make, run.spaces, seeds(args.seed, f"environments of {name}", run.envs.count), args.gamma, False
        )
        self.lock = lock  # one for all workers
        self._rng, self._budget, self._pipe, self._parent = run.rng, budget, pipe, os.getppid()
        self._first, self._total = run.step, args.total_timesteps
        self._averages, self._reported, self._next_report = Averages(), 0, 0.0

    @property
    def remaining(self) -> float:
        """The share of the run that is still to come, if the others keep this worker's pace."""
        return (1 - self._first / self._total) * (1 - self._learned() / self._budget)

    def rollout(self, num_steps: int, lookahead: int) -> Rollout:
        self._rollout = Rollout(self.envs, self._budget, torch.device("cpu"), num_steps, lookahead)
        return self._rollout

    def acting(self, method: Callable[..., Any]) -> Acting:
        return Acting(method, self._rng)

    def log(self, metrics: Mapping[str, Tensor | float]) -> None:
        step = self._first + round((self._total - self._first) * self._learned() / self._budget)
        self._averages.add(step, {name: v.detach() if isinstance(v, Tensor) else v for name, v in metrics.items()})

    def continues(self) -> bool:
        if os.getppid() != self._parent:
            return False
        learned = self._learned()
        if learned > self._reported and (learned >= self._budget or time.monotonic() >= self._next_report):
            self._pipe.send((learned - self._reported, self.envs.finished, self._averages.row()))
            self.envs.finished.clear()
            self._reported, self._next_report = learned, time.monotonic() + 0.05
        return learned < self._budget

    def _learned(self) -> int:
        return self.envs.steps - len(self._rollout) * self.envs.count


class Workers:
    """Runs `work(worker)` in `count` forked processes, from the first `wait` until this context ends."""

    def __init__(self, run: Run[Any], work: Callable[[Worker], None], count: int) -> None:
        if "fork" not in multiprocessing.get_all_start_methods():
            raise UserError(
                "worker processes need fork, which this system lacks. a2c is the same algorithm in one process."
            )
        self._run, self._work, self._count = run, work, count
        self._processes: dict[Any, Any] = {}  # by the pipe that each reports on
        self._started = False

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        for pipe, process in self._processes.items():
            process.kill()
            process.join()
            pipe.close()

    def wait(self) -> None:
        """Add the workers' next reports to the run's steps, episodes and metrics."""
        if not self._started:
            self._start()
        ready: list[Any] = wait(list(self._processes), timeout=0.5)
        for pipe in ready:
            process = self._processes[pipe]
            try:
                report = pipe.recv()
            except EOFError, OSError:
                process.join()
                if process.exitcode:
                    raise UserError(f"{process.name} died with exit code {process.exitcode}.") from None
                del self._processes[pipe]
                continue
            if isinstance(report, UserError):
                raise type(report)(f"in {process.name}, {report}")
            steps, finished, metrics = report
            self._run.envs.steps += steps
            self._run.envs.finished += finished
            self._run.log(metrics)

    def _start(self) -> None:
        self._started, run, context = True, self._run, multiprocessing.get_context("fork")
        rows, lock = -((run.step - run.args.total_timesteps) // run.envs.count), context.Lock()
        for index in range(min(self._count, rows)):
            receiver, sender = context.Pipe(duplex=False)
            budget = len(range(index, rows, self._count)) * run.envs.count
            process = context.Process(target=self._main, args=(index, budget, lock, sender), name=f"worker {index}")
            self._processes[receiver] = process
            process.start()
            sender.close()

    def _main(self, index: int, budget: int, lock: Any, pipe: Connection) -> None:
        for receiver in self._processes:
            receiver.close()  # so that a report fails once the main process has gone
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)  # the main process saves the run, and then ends its workers
        torch.set_num_threads(1)
        try:
            _require_autograd()
            self._work(Worker(self._run, index, budget, lock, pipe))
        except BrokenPipeError:
            pass
        except UserError as error:
            pipe.send(error)
        except Exception as error:
            traceback.print_exc()
            pipe.send(UserError(f"{type(error).__name__}: {error}."))


def _require_autograd() -> None:
    try:
        torch.ones((), requires_grad=True).backward()
    except RuntimeError as error:
        raise UserError(
            "torch cannot compute gradients, because this machine has a GPU and the program computed some before its "
            "workers began. Start this run in a new Python process."
        ) from error
