"""Small environments whose values and best actions are known. Tests name them as toy_envs:Toy-v0."""

import os
import signal
import time

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

SPACES = {
    "box": lambda: Box(-2, 2, (1,)),
    "matrix": lambda: Box(np.array([[0, -5], [1, 3.0]]), np.array([[1, 5], [100, 3]]), dtype=np.float64),
    "scalar": lambda: Box(0, 1, ()),
    "integers": lambda: Box(-3, 7, (2,), np.int32),
    "unbounded": lambda: Box(np.float32([-np.inf, 0]), np.float32([np.inf, np.inf])),
    "discrete": lambda: Discrete(3, start=-1),
    "multidiscrete": lambda: MultiDiscrete([[2, 4], [3, 1]], start=[[0, 1], [-2, 0]]),
    "multibinary": lambda: MultiBinary([2, 2]),
    "nested": lambda: Dict(
        [("z", Box(-1, 1, (2, 2))), ("a", Tuple([Discrete(3, start=2), MultiBinary(2)])), ("m", MultiDiscrete([2, 3]))]
    ),
    "image": lambda: Box(0, 255, (8, 8, 3), np.uint8),
    "text": lambda: Text(4),
}


class Toy(gym.Env):
    """Reward 1 a step, and the observation is the step's number. It reuses one array for its observations."""

    def __init__(self, end="terminated", length=3, action="box"):
        self.observation_space, self.action_space = Box(0, np.inf, (1,)), SPACES[action]()
        self.end, self.length, self.t = end, length, np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t[0] = 0
        return self.t, {}

    def step(self, action):
        self.t += 1
        over = bool(self.t[0] >= self.length)
        return self.t, 1.0, over and self.end == "terminated", over and self.end == "truncated", {}


class AnySpaces(gym.Env):
    """Random observations of any space. It refuses an action outside its action space."""

    def __init__(self, observation="box", action="box"):
        self.observation_space, self.action_space = SPACES[observation](), SPACES[action]()

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        return self.observe(), float(np.sum(action)), False, False, {}


class Target(gym.Env):
    """One step. The observation is ±1, and the best action is a quarter of the range to that side of the middle."""

    def __init__(self, low=-2.0, high=2.0, discrete=False):
        self.observation_space = Box(-1, 1, (1,))
        self.action_space = Discrete(2) if discrete else Box(low, high, (1,))
        self.low, self.high, self.discrete = low, high, discrete

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = self.np_random.choice([-1.0, 1.0])
        return np.float32([self.side]), {}

    def step(self, action):
        position = action - 0.5 if self.discrete else 2 * (float(action[0]) - self.low) / (self.high - self.low) - 1
        return np.float32([0]), -((position - self.side / 2) ** 2), True, False, {}


class Ring(gym.Env):
    """Three states in a ring that the action does not affect. Leaving state s pays s, and the time limit is 5."""

    observation_space, action_space = Discrete(3), Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(3))
        return self.state, {}

    def step(self, action):
        reward, self.state = float(self.state), (self.state + 1) % 3
        return self.state, reward, False, False, {}


class Walk(gym.Env):
    """A noisy walk with episodes of uneven length. $FAULT, as "kind:steps", makes it misbehave after so many steps."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (2,))

    def __init__(self, replayable=True, delay=0):
        self.replayable, self.delay, self.steps = replayable, delay, 0
        self.fault, _, after = os.environ.get("FAULT", ":0").partition(":")
        self.after = int(after)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position = (self.np_random if self.replayable else np.random.default_rng()).normal(size=2)
        return np.float32(self.position), {}

    def step(self, action):
        self.steps += 1
        if self.delay:
            time.sleep(self.delay)
        self.position = self.position + 0.3 * action + 0.1 * self.np_random.normal(size=2)
        obs, reward = np.float32(self.position), -float(self.position @ self.position)
        if self.steps == self.after:
            if self.fault.startswith("SIG"):
                os.killpg(0, getattr(signal, self.fault))
            elif self.fault == "exit":
                os._exit(3)
            elif self.fault == "raise":
                raise RuntimeError("the simulator broke")
            obs = obs * np.nan if self.fault == "observation" else obs
            reward = {"reward": np.inf, "huge": 1e30}.get(self.fault, reward)
        return obs, reward, bool(self.np_random.random() < 0.05), False, {}


for kind, limit in ((Toy, None), (AnySpaces, 4), (Target, None), (Ring, 5), (Walk, 15)):
    gym.register(f"{kind.__name__}-v0", kind, max_episode_steps=limit, disable_env_checker=True)
