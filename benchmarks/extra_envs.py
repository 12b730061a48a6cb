"""Environments for the speed cases that Gymnasium has none for."""

import time
from typing import Any

import gymnasium as gym


class Slow(gym.Wrapper[Any, Any, Any, Any]):
    """A simulator that keeps its caller waiting for 2 ms a step."""

    def step(self, action: Any) -> Any:
        time.sleep(0.002)
        return self.env.step(action)


def slow(**_: Any) -> gym.Env[Any, Any]:
    return Slow(gym.make("CartPole-v1"))


def dict_cartpole(**_: Any) -> gym.Env[Any, Any]:
    half = gym.spaces.Box(-100, 100, (2,))
    space = gym.spaces.Dict(cart=half, pole=half)
    return gym.wrappers.TransformObservation(
        gym.make("CartPole-v1"), lambda obs: {"cart": obs[:2], "pole": obs[2:]}, space
    )


gym.register("Slow-v0", slow)
gym.register("DictCartPole-v0", dict_cartpole)
