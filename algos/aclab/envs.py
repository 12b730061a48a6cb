"""Several environments stepped together, with true next observations and a state that can be saved."""

import math
import multiprocessing
import signal
import sys
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from .errors import NotFinite, UserError
from .registry import Env
from .spaces import Array, Spaces

MAX_REPLAY = 100_000  # the longest unfinished episode that a checkpoint can restore
# A forked process starts with everything imported, and knows the environments that were registered at run time.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


class Transitions(NamedTuple):
    """One step of each environment, as arrays of [env, ...]; or a rollout of steps, as [time, env, ...]."""

    obs: Array
    action: Array
    reward: Array
    next_obs: Array  # what the action led to, even where the episode ended there
    terminated: Array  # the task ended: nothing follows, so nothing is bootstrapped
    truncated: Array  # a time limit cut the episode: next_obs still has a value
    discounted: Array  # R ← γR + r since the episode began, whose size ReturnScale measures

    @property
    def done(self) -> Array:
        return self.terminated | self.truncated


class Envs:
    """`obs` holds each environment's current observation. An episode that ends is reset within the same step."""

    def __init__(
        self, make: Callable[[], Env], spaces: Spaces, seeds: Sequence[int], gamma: float, workers: bool
    ) -> None:
        self.spaces, self.gamma, self.count = spaces, gamma, len(seeds)
        lanes = [partial(_Lane, make, spaces, index, seed) for index, seed in enumerate(seeds)]
        self._lanes = _Workers(lanes) if workers else _Local(lanes)
        self.steps = 0
        self.finished: list[tuple[float, int]] = []  # return and length of each episode not yet logged
        self.restarted: list[int] = []  # the environments whose episode `load_state_dict` could not restore
        self._episodes = [_Episode() for _ in seeds]
        self.obs = np.empty((self.count, spaces.obs_size), np.float32)
        self._reset(list(range(self.count)))

    def step(self, action: Array) -> Transitions:
        chosen = action.tolist()
        if self.spaces.continuous and not math.isfinite(sum(map(sum, chosen))):
            raise NotFinite(f"the policy chose a NaN or infinite action at step {self.steps:,}.")
        observations, rewards, terminated, truncated = self._lanes.step(self.spaces.decode(action))
        self.steps += self.count
        next_obs = np.array(observations)
        self._check(next_obs, rewards)
        ended, discounted = [], []
        for index, episode in enumerate(self._episodes):
            episode.length += 1
            episode.total += rewards[index]
            episode.discounted = self.gamma * episode.discounted + rewards[index]
            discounted.append(episode.discounted)
            if episode.length <= MAX_REPLAY:
                episode.actions.extend(chosen[index])
            if terminated[index] or truncated[index]:
                self.finished.append((episode.total, episode.length))
                ended.append(index)
        reward, so_far = np.array(rewards, np.float32), np.array(discounted, np.float32)
        step = Transitions(self.obs, action, reward, next_obs, np.array(terminated), np.array(truncated), so_far)
        self.obs = next_obs
        if ended:
            self._reset(ended)
        return step

    def state_dict(self) -> dict[str, Any]:
        """Simulators do not survive pickling, so an episode is saved as its first random state and its actions."""
        episodes = [{**vars(episode), "actions": np.array(episode.actions)} for episode in self._episodes]
        return {"steps": self.steps, "obs": self.obs, "episodes": episodes, "origins": list(self._lanes.call("origin"))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.obs, actions = state["steps"], np.asarray(state["obs"]).copy(), []
        for episode, saved in zip(self._episodes, state["episodes"], strict=True):
            flat = np.asarray(saved["actions"])
            vars(episode).update(saved, actions=array("f", flat.tobytes()))
            rows = flat.reshape(-1, self.spaces.choices.size or self.spaces.action_size)
            actions.append(self.spaces.decode(rows if self.spaces.continuous else rows.astype(np.int64)))
        reached = self._lanes.call("replay", state["origins"], actions)
        self.restarted = [index for index, obs in enumerate(reached) if not np.array_equal(obs, self.obs[index])]
        if self.restarted:
            self._reset(self.restarted)

    def close(self) -> None:
        self._lanes.close()

    def _reset(self, indices: list[int]) -> None:
        self.obs = self.obs.copy()
        for index, obs in zip(indices, self._lanes.reset(indices), strict=True):
            self.obs[index], self._episodes[index] = obs, _Episode()
        self._check(self.obs, ())

    def _check(self, obs: Array, rewards: Sequence[float]) -> None:
        if not math.isfinite(sum(rewards)):
            raise NotFinite(f"the environment gave a NaN or infinite reward at step {self.steps:,}.")
        if np.count_nonzero(np.isfinite(obs)) < obs.size:
            raise NotFinite(f"the environment gave a NaN or infinite observation at step {self.steps:,}.")


class _Episode:
    def __init__(self) -> None:
        self.total, self.discounted, self.length, self.actions = 0.0, 0.0, 0, array("f")


class _Lane(gym.Wrapper[Any, Any, Any, Any]):
    """One environment with flat observations, which remembers how its episode began."""

    def __init__(self, make: Callable[[], Env], spaces: Spaces, index: int, seed: int) -> None:
        super().__init__(make())
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (spaces.obs_size,))
        self._spaces, self._index, self._seed = spaces, index, seed
        self._started = False
        self._origin: Any = None  # None is the first episode, which begins from the seed

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Array, dict[str, Any]]:
        self._origin = self.np_random.bit_generator.state if self._started else None
        obs = self._spaces.flatten(self.env.reset(seed=None if self._started else self._seed)[0])
        if obs.size != self._spaces.obs_size:
            raise UserError(
                f"the environment's observation has {obs.size} values, but its space is {self._spaces.observation}."
            )
        self._started = True
        return obs, {}

    def advance(self, action: Any) -> tuple[Array, float, bool, bool]:
        obs, reward, terminated, truncated, _ = self.env.step(action)
        return self._spaces.flatten(obs), float(reward), bool(terminated), bool(truncated)

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        return *self.advance(action), {}

    def origin(self) -> Any:
        return self._origin

    def replay(self, origins: list[Any], actions: list[Any]) -> Array | None:
        """The observation that this lane's actions lead to, or None if they end the episode."""
        self._started = origins[self._index] is not None
        if self._started:
            self.np_random.bit_generator.state = origins[self._index]
        obs, _ = self.reset()
        for action in actions[self._index]:
            obs, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return None
        return obs


class _Local:
    """Lanes in this process. Gymnasium's SyncVectorEnv would cost as much again as a step of CartPole."""

    def __init__(self, lanes: Sequence[Callable[[], _Lane]]) -> None:
        self.lanes = [make() for make in lanes]

    def step(self, actions: Any) -> tuple[Any, ...]:
        return tuple(zip(*map(_Lane.advance, self.lanes, actions)))  # noqa: B905, B912 (strict= slows every step)

    def reset(self, indices: list[int]) -> Any:
        return [self.lanes[index].reset()[0] for index in indices]

    def call(self, method: str, *args: Any) -> Any:
        return [getattr(lane, method)(*args) for lane in self.lanes]

    def close(self) -> None:
        self.call("close")


class _Workers:
    """One process for each lane."""

    def __init__(self, lanes: Sequence[Callable[[], _Lane]]) -> None:
        makers = [partial(_in_worker, make, multiprocessing.current_process().pid) for make in lanes]
        manual = gym.vector.AutoresetMode.DISABLED
        self.vector = gym.vector.AsyncVectorEnv(makers, context=START_METHOD, autoreset_mode=manual)
        self.call = self.vector.call

    def step(self, actions: Any) -> tuple[Any, ...]:
        try:
            obs, rewards, terminated, truncated, _ = self.vector.step(np.asarray(actions))
        except (EOFError, ConnectionError) as error:
            raise UserError("an environment's worker process died. Run without --env-workers to see why.") from error
        return obs, rewards.tolist(), terminated, truncated

    def reset(self, indices: list[int]) -> Any:
        mask = np.isin(np.arange(self.vector.num_envs), indices)
        return self.vector.reset(options={"reset_mask": mask})[0][indices]

    def close(self) -> None:
        try:
            self.vector.close(timeout=5)
        except EOFError, OSError, AttributeError:  # a worker has died already
            self.vector.closed = True
        for process in self.vector.processes:
            process.kill()
            process.join()


def _in_worker(make: Callable[[], _Lane], parent: int | None) -> _Lane:
    if multiprocessing.current_process().pid != parent:
        # Ctrl-C and schedulers signal the whole group, and the run still needs its workers for the last checkpoint.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: multiprocessing.parent_process().is_alive() or exit())  # type: ignore[union-attr]
    return make()
