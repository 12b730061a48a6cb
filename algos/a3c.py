"""Asynchronous advantage actor-critic: A2C's update, made by several workers that never wait for each other.

Each worker copies the shared weights, plays a few steps, and applies its gradient to the shared weights with a shared
optimiser and no lock. By then the others have moved them, so each gradient is a little stale.

    A_t = Σ_k<n γ^k r_t+k + γ^n V(s_t+n) - V(s_t)
    L = -E[log π(a|s) A] + c_v E[(V(s) - (A + V_old(s)))²] - c_e E[H(π(·|s))]

It runs on the CPU. It is not bit-reproducible, because the order of the updates is up to the operating system; a
resumed run keeps its weights, optimiser and metrics, and starts new episodes.

Mnih et al. 2016, "Asynchronous Methods for Deep Reinforcement Learning", arXiv:1602.01783. Departures from the paper:
- Adam replaces RMSProp, the networks have LayerNorm, observations are normalised, and returns count in units of the
  typical one.
- A worker steps several environments, and every return has n rewards; the paper's shorten towards the rollout's edge.

    python algos/a3c.py --env-id CartPole-v1
"""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

import aclab
from aclab import Array, Count, Depth, Positive, Size, Transitions, Weight


@dataclass(frozen=True)
class Args(aclab.Flags):
    algorithm = "a3c"
    cpu_only = True

    num_workers: Size = 2  # processes that learn at the same time
    num_envs: Size = 4  # environments that each worker steps together
    num_steps: Count = 16  # steps of each environment in a rollout
    n_step: Size = 16  # n, the rewards before the critic takes over
    vf_coef: Weight = 0.5  # c_v, the weight of the value loss
    ent_coef: Weight = 0.002  # c_e, the weight of the entropy bonus
    learning_rate: Positive = 1e-3  # Adam's step size
    anneal_lr: bool = True  # decay the learning rate linearly to zero
    max_grad_norm: Positive | None = 0.5  # longer gradients are scaled down to this
    hidden_size: Size = 64  # units in each hidden layer
    hidden_layers: Depth = 2  # hidden layers in each network
    layer_norm: bool = True  # hidden layers of LayerNorm and ReLU, in place of tanh
    norm_obs: bool = True  # standardise observations by their running mean and deviation
    scale_returns: bool = True  # let the critic count in units of the typical return


def mlp(inputs: int, outputs: int, args: Args) -> nn.Sequential:
    """Its outputs start near zero: no action is preferred, and no state."""

    def linear(inputs: int, outputs: int, gain: float) -> nn.Linear:
        layer = nn.Linear(inputs, outputs)
        nn.init.orthogonal_(layer.weight, gain)
        nn.init.zeros_(layer.bias)
        return layer

    layers: list[nn.Module] = []
    for size in [inputs] + [args.hidden_size] * (args.hidden_layers - 1):
        norm = nn.LayerNorm(args.hidden_size, elementwise_affine=False)
        layers += [linear(size, args.hidden_size, 2**0.5), *([norm, nn.ReLU()] if args.layer_norm else [nn.Tanh()])]
    return nn.Sequential(*layers, linear(args.hidden_size, outputs, 0.01))


class Actor(nn.Module):
    """π(·|s): a Gaussian for continuous actions, and otherwise a softmax for each discrete choice."""

    def __init__(self, spaces: aclab.Spaces, args: Args) -> None:
        super().__init__()
        self.net = mlp(spaces.obs_size, spaces.action_size, args)
        self.log_std = nn.Parameter(torch.full((spaces.action_size,), -0.5)) if spaces.continuous else None
        self.split = aclab.SplitLogits(spaces)

    def forward(self, obs: Tensor) -> Distribution:
        if self.log_std is None:
            return Independent(Categorical(logits=self.split(self.net(obs))), 1)
        return Independent(Normal(self.net(obs), self.log_std.exp()), 1)


class Critic(nn.Module):
    """V(s), in the environment's units. The network itself counts in `scale.unit`, so its outputs stay near 1."""

    def __init__(self, spaces: aclab.Spaces, args: Args) -> None:
        super().__init__()
        self.net = mlp(spaces.obs_size, 1, args)
        self.scale = aclab.ReturnScale(args.scale_returns)

    def forward(self, obs: Tensor) -> Tensor:
        return self.net(obs).squeeze(-1) * self.scale.unit


class Agent(nn.Module):
    """The networks behind the observation normaliser: what is evaluated, saved and exported."""

    def __init__(self, spaces: aclab.Spaces, args: Args) -> None:
        super().__init__()
        self.normalize = aclab.Normalizer(spaces, args.norm_obs)
        self.actor, self.critic = Actor(spaces, args), Critic(spaces, args)

    def policy(self, obs: Tensor) -> Distribution:
        return self.actor(self.normalize(obs))

    def sample(self, obs: Tensor) -> Tensor:
        return self.policy(obs).sample()

    def act(self, obs: Tensor) -> Tensor:
        return self.policy(obs).mode

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(self.normalize(obs))


def n_step(steps: Transitions, value: Array, next_value: Array, gamma: float, n: int) -> Array:
    """A_t = r_t + γ r_t+1 + ... + γ^n V(s_t+n) - V(s_t), with fewer rewards where the episode ends sooner."""
    future = next_value.copy()
    for _ in range(n):  # each pass puts one more reward in front of the bootstrap
        returns = steps.reward + gamma * future * ~steps.terminated
        future[:-1] = np.where(steps.done[:-1], next_value[:-1], returns[1:])
    return returns - value


def policy_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """-E[log π(a|s) A], whose gradient is minus the policy gradient. The advantage is a constant."""
    return -(log_prob * advantage.detach()).mean()


def value_loss(value: Tensor, target: Tensor, unit: Tensor) -> Tensor:
    """E[(V(s) - y)²], in units of the typical return. The target y is a constant."""
    return ((value - target.detach()) / unit).square().mean()


def work(worker: aclab.Worker, shared: Agent, optimizer: aclab.Adam, args: Args) -> None:
    envs, agent = worker.envs, copy.deepcopy(shared)
    rollout = worker.rollout(args.num_steps, lookahead=args.n_step - 1)
    sample, value_of = worker.acting(agent.sample), worker.acting(agent.value)

    while worker.continues():
        agent.load_state_dict(shared.state_dict())
        while rollout.needs_steps():
            rollout.append(envs.step(sample(envs.obs)))
        optimizer.scale_rate(worker.remaining if args.anneal_lr else 1.0)
        steps = rollout.take()  # [time, env]
        value, next_value = aclab.values(value_of, steps)
        estimate = n_step(steps, value, next_value, args.gamma, args.n_step)
        obs, action, discounted, advantage, target = rollout.flatten(
            steps.obs, steps.action, steps.discounted, estimate, estimate + value
        )
        with worker.lock:  # the weights tolerate races, but running statistics would drift
            shared.normalize.update(obs)
            shared.critic.scale.update(discounted)
            agent.critic.scale.load_state_dict(shared.critic.scale.state_dict())

        policy, unit = agent.policy(obs), agent.critic.scale.unit
        actor_loss = policy_loss(policy.log_prob(action), advantage / unit)
        critic_loss = value_loss(agent.value(obs), target, unit)
        entropy = policy.entropy().mean()
        loss = actor_loss + args.vf_coef * critic_loss - args.ent_coef * entropy
        gradient = torch.autograd.grad(loss, list(agent.parameters()))  # at this worker's copy,
        optimizer.descend(gradient)  # but applied to the shared weights, which have moved on
        worker.log({"losses/policy_loss": actor_loss, "losses/value_loss": critic_loss, "losses/entropy": entropy})


def train(args: Args) -> None:
    with aclab.Run(args) as run:
        agent = Agent(run.spaces, args)  # a copy that holds still while it is evaluated and saved
        shared = copy.deepcopy(agent).share_memory()
        optimizer = aclab.Adam(shared.parameters(), args.learning_rate, args.max_grad_norm, eps=1e-5)
        optimizer.share_memory()
        run.track(agent, shared=shared, optimizer=optimizer)

        with aclab.Workers(run, lambda worker: work(worker, shared, optimizer, args), args.num_workers) as workers:
            while run.continues():
                workers.wait()
                agent.load_state_dict(shared.state_dict())


@aclab.command()
def main() -> None:
    train(aclab.parse(Args))


if __name__ == "__main__":
    main()
