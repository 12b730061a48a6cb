"""Write two Minari datasets of a scripted driver for MountainCar, who always pushes the way that the car is moving."""

from typing import Any

import gymnasium as gym
import minari
import numpy as np
from minari.data_collector import EpisodeBuffer


def drive(env: gym.Env[Any, Any], seed: int) -> EpisodeBuffer:
    observations, steps, done = [env.reset(seed=seed)[0]], [], False
    while not done:
        push = 1 if observations[-1][1] > 0 else -1
        action = push + 1 if isinstance(env.action_space, gym.spaces.Discrete) else np.array([push], np.float32)
        obs, reward, terminated, truncated, _ = env.step(action)
        observations.append(obs)
        steps.append((action, reward, terminated, truncated))
        done = terminated or truncated
    actions, rewards, terminations, truncations = map(list, zip(*steps, strict=True))
    ends: dict[str, Any] = {"terminations": terminations, "truncations": truncations}
    return EpisodeBuffer(observations=np.array(observations), actions=np.array(actions), rewards=rewards, **ends)


if __name__ == "__main__":
    for name, env_id in (("scripted", "MountainCar-v0"), ("continuous", "MountainCarContinuous-v0")):
        with gym.make(env_id) as env:
            episodes = [drive(env, seed) for seed in range(20)]
            minari.create_dataset_from_buffers(f"mountaincar/{name}-v0", episodes, env=env)
        print(f"mountaincar/{name}-v0: mean return {np.mean([sum(episode.rewards) for episode in episodes]):.1f}")
