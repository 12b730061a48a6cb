"""The one-step actor-critic as anyone would first write it in eager torch: the peer of algos/onestep_ac.py."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import torch
from torch import nn


def network(inputs: int, outputs: int) -> nn.Module:
    def block(size: int) -> list[nn.Module]:
        return [nn.Linear(size, 64), nn.LayerNorm(64, elementwise_affine=False), nn.ReLU()]

    return nn.Sequential(*block(inputs), *block(64), nn.Linear(64, outputs))


def cartpole_steps() -> Iterator[None]:
    """Learn for ever, yielding after each step."""
    env, actor, critic = gym.make("CartPole-v1"), network(4, 2), network(4, 1)
    groups: list[dict[str, Any]] = [{"params": actor.parameters(), "lr": 3e-5}, {"params": critic.parameters()}]
    optimizer = torch.optim.Adam(groups, lr=3e-4)
    obs = torch.from_numpy(env.reset(seed=1)[0])
    while True:
        policy = torch.distributions.Categorical(logits=actor(obs), validate_args=False)
        action = policy.sample()
        raw, reward, terminated, truncated, _ = env.step(action.item())
        with torch.no_grad():
            target = float(reward) + 0.99 * (not terminated) * critic(torch.from_numpy(raw))
        delta = target - critic(obs)
        optimizer.zero_grad()
        (delta.square() - policy.log_prob(action) * delta.detach()).backward()
        optimizer.step()
        obs = torch.from_numpy(env.reset()[0] if terminated or truncated else raw)
        yield
