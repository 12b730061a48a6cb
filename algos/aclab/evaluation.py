"""Whole episodes on environments of their own, to score the policy and to check the critic."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .errors import NotFinite
from .randomness import seeds
from .registry import Env
from .spaces import Array, Spaces

Policy = Callable[[Array], Array]


@dataclass
class Episode:
    obs: list[Array]  # one more than there are rewards
    actions: list[Array] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False
    cut: bool = False  # stopped by --eval-max-steps, not by the environment


class Evaluator:
    """Episode i always starts from the same seed, and each environment plays a fixed share of the episodes."""

    def __init__(self, envs: list[Env], spaces: Spaces, seed: int, max_steps: int) -> None:
        self.envs, self.spaces, self.seed = envs, spaces, seed
        self.max_steps = max(max_steps, (envs[0].spec and envs[0].spec.max_episode_steps) or 0)

    def play(self, policy: Policy, count: int) -> Iterator[Episode]:
        starts = seeds(self.seed, "evaluation", count)
        shares = {id(env): iter(starts[index :: len(self.envs)]) for index, env in enumerate(self.envs[:count])}
        live = [(env, self._begin(env, next(shares[id(env)]))) for env in self.envs[:count]]
        while live:
            actions = policy(np.array([episode.obs[-1] for _, episode in live]))
            playing, live = live, []
            for (env, episode), action, decoded in zip(playing, actions, self.spaces.decode(actions), strict=True):
                obs, reward, episode.terminated, truncated, _ = env.step(decoded)
                episode.obs.append(self.spaces.flatten(obs))
                episode.actions.append(action)
                episode.rewards.append(float(reward))
                if not (episode.terminated or truncated) and len(episode.rewards) < self.max_steps:
                    live.append((env, episode))
                    continue
                episode.cut = not (episode.terminated or truncated)
                for name, values in (("observation", episode.obs), ("reward", episode.rewards)):
                    if not (finite := np.isfinite(np.asarray(values))).all():
                        step = np.argwhere(~finite)[0, 0] + (name == "reward")
                        raise NotFinite(
                            f"the environment gave a NaN or infinite {name} at step {step} of an evaluation episode."
                        )
                yield episode
                if (seed := next(shares[id(env)], None)) is not None:
                    live.append((env, self._begin(env, seed)))

    def score(self, policy: Policy, count: int) -> dict[str, float]:
        returns, lengths, cut = np.array([(sum(e.rewards), len(e.rewards), e.cut) for e in self.play(policy, count)]).T
        scores = {"eval/return": returns.mean(), "eval/return_std": returns.std(), "eval/length": lengths.mean()}
        return {name: float(value) for name, value in scores.items()} | (
            {"eval/cut": int(cut.sum())} if cut.any() else {}
        )

    def check_critic(
        self, policy: Policy, forecast: Callable[[Array], Any], gamma: float, count: int
    ) -> dict[str, float]:
        """The critic's forecasts beside the discounted returns that followed, under the policy that it evaluates.

        `forecast` gives each state's value and the bonus that the objective adds to its reward. Past a time limit only
        the critic can say what follows, so such an episode's second half, where that guess weighs most, is left out.
        """
        pairs = []
        for episode in self.play(policy, count):
            value, bonus = (part.tolist() for part in forecast(np.array(episode.obs)))
            length = len(episode.rewards)
            realised = 0.0 if episode.terminated else value[-1]
            for t in reversed(range(length)):
                realised = episode.rewards[t] + bonus[t] + gamma * realised
                if episode.terminated or t < length / 2:
                    pairs.append((value[t], realised))
        predicted, actual = np.array(pairs).T
        return {
            "critic/prediction": float(predicted.mean()),
            "critic/realised_return": float(actual.mean()),
            "critic/bias": float((predicted - actual).mean()),
            "critic/rmse": float(np.sqrt(np.square(predicted - actual).mean())),
        }

    def fixed_states(self, count: int) -> Array:
        """States that random actions reach, the same for every run on this environment. The first starts an episode."""
        env = self.envs[0]
        env.action_space.seed(0)
        states = [self.spaces.flatten(env.reset(seed=0)[0])]
        while len(states) < count:
            obs, _, terminated, truncated, _ = env.step(env.action_space.sample())
            states.append(self.spaces.flatten(env.reset()[0] if terminated or truncated else obs))
        return np.nan_to_num(states, posinf=0, neginf=0)  # training reports such a fault, with its step

    def close(self) -> None:
        for env in self.envs:
            env.close()

    def _begin(self, env: Env, seed: int) -> Episode:
        return Episode([self.spaces.flatten(env.reset(seed=seed)[0])])
