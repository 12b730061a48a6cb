"""Recent steps, held until the steps that their returns need have been taken."""

import math
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .envs import Envs, Transitions
from .errors import UserError
from .spaces import Array

MAX_LOOKAHEAD = 10_000


class Window(deque[Transitions]):
    """A queue of steps that is saved with the run."""

    def cut(self, envs: list[int]) -> None:
        """These environments' episodes could not be resumed, so no step will follow the ones held here."""
        if envs:
            self.clear()

    def state_dict(self) -> dict[str, Any]:
        return {"steps": [list(step) for step in self]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.clear()
        self.extend(Transitions(*(np.asarray(part).copy() for part in step)) for step in state["steps"])


class Rollout(Window):
    """Hands out batches of `num_steps` steps, each followed by the `lookahead` steps that complete its returns.

    The lookahead stays in the queue and opens the next batch, so the size and number of batches do not depend on it.
    `math.inf` looks ahead to the end of every episode in the batch. The last batch takes up the remainder of the
    budget, between half and one and a half batches, and the end of the run counts as a time limit.
    """

    def __init__(self, envs: Envs, budget: int, device: torch.device, num_steps: int, lookahead: float) -> None:
        super().__init__()
        self.envs, self.budget, self.device, self.num_steps, self.lookahead = envs, budget, device, num_steps, lookahead
        self.size = num_steps  # the steps of the current batch, without its lookahead
        self._needed: int | None = None
        self._open = np.ones(envs.count, bool)

    def cut(self, envs: list[int]) -> None:
        """End these environments' episodes at the newest step, as a time limit would."""
        if self:
            self[-1].truncated[envs] = True

    def needs_steps(self) -> bool:
        left = max(0, -((self.envs.steps - self.budget) // self.envs.count))
        if self._needed is None:
            self.size = len(self) + left if len(self) + left < 1.5 * self.num_steps else self.num_steps
            self._needed = self.size + (0 if self.lookahead == math.inf else int(self.lookahead))
            self._open[:] = True
        while self.lookahead == math.inf and self._needed <= len(self):
            self._open &= ~self[self._needed - 1].done
            if not self._open.any():
                break
            self._needed += 1
            if self._needed > self.size + MAX_LOOKAHEAD:
                raise UserError(
                    f"Monte Carlo returns need episodes to end, and one has passed {MAX_LOOKAHEAD:,} steps. "
                    "Set a time limit with --env-kwargs \"{'max_episode_steps': 1000}\"."
                )
        return left > 0 and len(self) < self._needed

    def take(self) -> Transitions:
        """The next batch and its lookahead, as arrays of [time, env, ...]."""
        steps = Transitions(*map(np.array, zip(*islice(self, self._needed), strict=True)))
        for _ in range(self.size):
            self.popleft()
        self._needed = None
        return steps

    def flatten(self, *arrays: Array) -> tuple[Tensor, ...]:
        """Drop the lookahead and merge time with env: [time, env, ...] → tensors of [batch, ...] on the device."""
        return tuple(torch.from_numpy(a[: self.size].reshape(-1, *a.shape[2:])).to(self.device) for a in arrays)

    def cut_weight(self, steps: Transitions, gae_lambda: float) -> float:
        """The mean share of GAE's weight that belongs to returns longer than the rollout has room for."""
        running = np.logical_and.accumulate(~steps.done[::-1])[::-1][: self.size].sum(1)
        return float(gae_lambda ** (len(steps.reward) - np.arange(self.size)) @ running) / (self.size * self.envs.count)


def values(value_of: Callable[[Array], Array], steps: Transitions) -> tuple[Array, Array]:
    """V(s) and V(s'), each of [time, env]. Within an episode s' is the next step's s, and is evaluated only once."""
    last = steps.done
    last[-1] = True
    both = value_of(np.concatenate([steps.obs.reshape(last.size, -1), steps.next_obs[last]]))
    value, next_value = both[: last.size].reshape(last.shape), np.empty(last.shape, np.float32)
    next_value[:-1] = value[1:]
    next_value[last] = both[last.size :]
    return value, next_value


def minibatches(rows: int, count: int, device: torch.device) -> tuple[Tensor, ...]:
    """Every row once, shuffled, in `count` nearly equal parts, none of them empty."""
    return torch.randperm(rows, device=device).tensor_split(min(count, rows))
