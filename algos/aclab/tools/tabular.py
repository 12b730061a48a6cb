"""A tabular task with a known model: its exact values, and episodes drawn from the model."""

from typing import Any

import numpy as np

from ..envs import Transitions
from ..errors import UserError
from ..registry import Env
from ..spaces import Array

MAX_STATES = 2000


class Model:
    """Built from `P[s][a] = [(probability, next state, reward, terminated), ...]`, as Gymnasium's toy tasks have it."""

    def __init__(self, env: Env, gamma: float) -> None:
        task: Any = env.unwrapped
        if not (hasattr(task, "P") and hasattr(task, "initial_state_distrib")):
            raise UserError("this needs a tabular task with `P` and `initial_state_distrib`, such as FrozenLake-v1.")
        self.gamma, self.start = gamma, np.asarray(task.initial_state_distrib, float)
        self.states, self.actions = len(task.P), len(task.P[0])
        if self.states > MAX_STATES:
            raise UserError(f"the task has {self.states:,} states, and the limit is {MAX_STATES:,}.")
        outcomes = [task.P[s][a] for s in range(self.states) for a in range(self.actions)]
        width = max(map(len, outcomes))
        table = np.array([[*each, *[(0, 0, 0, True)] * (width - len(each))] for each in outcomes], float)
        self.chance, successor, self.reward, ends = table.T.reshape(4, width, self.states, self.actions).transpose(
            0, 2, 3, 1
        )
        self.successor, self.ends = successor.astype(int), ends.astype(bool)  # all four are [state, action, outcome]
        self.mean_reward = (self.chance * self.reward).sum(-1)

    def expect(self, value: Array) -> Array:
        """E[value(s') | s, a], counting nothing after a termination."""
        return (self.chance * ~self.ends * value[self.successor]).sum(-1)

    def flow(self, policy: Array) -> Array:
        """I - γP, where P[s, s'] is the chance of moving from s to s' and going on."""
        matrix = np.eye(self.states)
        moves = policy[..., None] * self.chance * ~self.ends
        np.subtract.at(matrix, (np.arange(self.states)[:, None, None], self.successor), self.gamma * moves)
        return matrix

    def solve(self, policy: Array) -> tuple[Array, Array]:
        """V and Q of a policy of [state, action]."""
        value = np.linalg.solve(self.flow(policy), (policy * self.mean_reward).sum(1))
        return value, self.mean_reward + self.gamma * self.expect(value)

    def visits(self, policy: Array) -> Array:
        """Σ_t γ^t P(s_t = s): the discounted number of visits to each state."""
        return np.linalg.solve(self.flow(policy).T, self.start).clip(min=0)

    def nearly_optimal(self, epsilon: float) -> Array:
        """The optimal policy, with a random action in place of its own `epsilon` of the time."""
        q = self.mean_reward
        for _ in range(self.horizon):
            q = self.mean_reward + self.gamma * self.expect(q.max(1))
        return (1 - epsilon) * np.eye(self.actions)[q.argmax(1)] + epsilon / self.actions

    @property
    def horizon(self) -> int:
        """Steps after which the discount has fallen below a millionth."""
        return int(np.log(1e-6) / np.log(self.gamma)) + 1

    def sample(self, policy: Array, state: Array, action: Array, rng: np.random.Generator) -> Transitions:
        """An episode from each first state and action, as [time, episode]. Observations are state numbers."""
        steps, over = list[Transitions](), np.zeros(len(state), bool)
        while not over.all() and len(steps) < self.horizon:
            outcome = state, action, _choose(self.chance[state, action], rng)
            reward, successor = self.reward[outcome] * ~over, self.successor[outcome]
            over = over | self.ends[outcome]
            steps.append(Transitions(state, action, reward, successor, over, np.zeros_like(over), reward))
            state, action = successor, _choose(policy[successor], rng)
        return Transitions(*map(np.array, zip(*steps, strict=True)))

    def mean_episode(self, policy: Array, critic: Array) -> tuple[Transitions, Array, Array]:
        """The expected rewards, V(s) and V(s') that follow each first state and action, as [time, state × action].

        The estimators are linear in these, so on this one "episode" they give their own exact expectation.
        """
        rewards, values = [self.mean_reward], [np.repeat(critic[:, None], self.actions, 1), self.expect(critic)]
        for _ in range(self.horizon - 1):
            rewards.append(self.expect((policy * rewards[-1]).sum(1)))
            values.append(self.expect((policy * values[-1]).sum(1)))
        reward, value = np.reshape(rewards, (self.horizon, -1)), np.reshape(values, (self.horizon + 1, -1))
        never = np.zeros(reward.shape, bool)
        return Transitions(never, never, reward, never, never, never, never), value[:-1], value[1:]


def _choose(chances: Array, rng: np.random.Generator) -> Array:
    cumulative = chances.cumsum(1)
    return (cumulative < rng.random((len(chances), 1)) * cumulative[:, -1:]).sum(1)
