"""Trust region policy optimisation: the largest step along the natural gradient that keeps the policy near the old one.

A rollout says how good nearby policies are, and nothing about distant ones. Nearness is measured between policies, by
the KL divergence, and not between weights. To second order that KL is ½ xᵀFx for a step x, with F the Fisher matrix:

    maximise L = E[ρA], with ρ = π(a|s) / π_old(a|s), subject to E[KL(π_old ‖ π)] ≤ δ
    x = F⁻¹∇L, by conjugate gradient;   step = √(2δ / xᵀFx) x;   shrink it until L has risen and the KL is within δ

Schulman et al. 2015, "Trust Region Policy Optimization", arXiv:1502.05477. Without the line search this is Kakade's
natural policy gradient. Departures from the paper:
- Advantages come from a critic, fitted by Adam, through GAE (arXiv:1506.02438), and are standardised over the rollout.
- The networks have LayerNorm, observations are normalised, and the critic counts in units of the typical return.
- δ decays with the critic's learning rate.
- With --n-step, a rollout's last n-1 steps wait for the next batch, which treats them as its own policy's.

    python algos/trpo.py --env-id CartPole-v1
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal, kl_divergence
from torch.nn.utils import parameters_to_vector

import aclab
from aclab import Array, Count, Depth, Fraction, Positive, Size, Transitions, Weight


@dataclass(frozen=True)
class Args(aclab.Flags):
    algorithm = "trpo"
    needs = {"gae_lambda": {"n_step": None}, "max_backtracks": {"line_search": True}}

    num_envs: Size = 8  # environments stepped together
    env_workers: bool = False  # give each environment a process, which pays for slow simulators
    num_steps: Count = 256  # steps of each environment in a rollout
    gae_lambda: Fraction = 0.95  # λ: 0 trusts the critic, 1 trusts the rewards
    n_step: Size | None = None  # n: use n-step advantages in place of GAE
    target_kl: Positive = 0.02  # δ, the radius of the trust region
    cg_steps: Size = 10  # iterations of conjugate gradient
    cg_damping: Weight = 0.1  # added to F's diagonal, since F is singular
    line_search: bool = True  # check each step; False is the plain natural policy gradient
    max_backtracks: Size = 10  # candidates that the line search tries, each 0.8 of the one before
    update_epochs: Count = 10  # the critic's passes over each rollout
    num_minibatches: Count = 8  # its updates in each pass
    learning_rate: Positive = 1e-3  # the critic's step size
    anneal_lr: bool = True  # decay the learning rate and δ linearly to zero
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


def gae(steps: Transitions, value: Array, next_value: Array, gamma: float, lam: float) -> Array:
    """A_t = δ_t + γλ A_t+1 within an episode. A time limit bootstraps from V(s'); a termination does not."""
    advantage = steps.reward + gamma * next_value * ~steps.terminated - value  # δ, [time, env]
    carry = gamma * lam * ~steps.done
    for t in reversed(range(len(advantage) - 1)):
        advantage[t] += carry[t] * advantage[t + 1]
    return advantage


def n_step(steps: Transitions, value: Array, next_value: Array, gamma: float, n: int) -> Array:
    """A_t = r_t + γ r_t+1 + ... + γ^n V(s_t+n) - V(s_t), with fewer rewards where the episode ends sooner."""
    future = next_value.copy()
    for _ in range(n):  # each pass puts one more reward in front of the bootstrap
        returns = steps.reward + gamma * future * ~steps.terminated
        future[:-1] = np.where(steps.done[:-1], next_value[:-1], returns[1:])
    return returns - value


def surrogate(log_prob: Tensor, old_log_prob: Tensor, advantage: Tensor) -> Tensor:
    """L = E[ρA]: to first order, how much better π is than π_old."""
    return ((log_prob - old_log_prob).exp() * advantage).mean()


def value_loss(value: Tensor, target: Tensor, unit: Tensor) -> Tensor:
    """E[(V(s) - y)²], in units of the typical return. The target y is a constant."""
    return ((value - target.detach()) / unit).square().mean()


def flat_gradient(output: Tensor, weights: list[Tensor], create_graph: bool = False) -> Tensor:
    parts = torch.autograd.grad(output, weights, retain_graph=True, create_graph=create_graph)
    return torch.cat([part.flatten() for part in parts])


def fisher_product(kl: Tensor, weights: list[Tensor], damping: float) -> Callable[[Tensor], Tensor]:
    """v ↦ (F + damping I) v. At π = π_old the KL's Hessian is F, so Fv = ∇(∇KL · v) and F is never formed."""
    slope = flat_gradient(kl, weights, create_graph=True)
    return lambda vector: flat_gradient(slope @ vector, weights) + damping * vector


def conjugate_gradient(product: Callable[[Tensor], Tensor], b: Tensor, steps: int) -> Tensor:
    """Solve Ax = b, knowing the positive definite A only through its products."""
    x, residual, direction = torch.zeros_like(b), b, b
    for _ in range(steps):
        curved = product(direction)
        error, curvature = residual @ residual, direction @ curved
        if error <= 1e-12 * (b @ b) or curvature <= 0:  # solved, as far as rounding allows
            break
        x, residual = x + error / curvature * direction, residual - error / curvature * curved
        direction = residual + (residual @ residual) / error * direction
    return x


@torch.no_grad()
def assign(weights: list[Tensor], vector: Tensor) -> None:
    for weight, part in zip(weights, vector.split([weight.numel() for weight in weights]), strict=True):
        weight.copy_(part.view_as(weight))


def update_actor(
    agent: Agent, obs: Tensor, action: Tensor, advantage: Tensor, max_kl: float, args: Args
) -> dict[str, Tensor | float]:
    weights: list[Tensor] = list(agent.actor.parameters())
    with torch.no_grad():
        start, old_policy = parameters_to_vector(weights), agent.policy(obs)
        old_log_prob = old_policy.log_prob(action)

    def measure() -> tuple[Tensor, Tensor]:
        """How far the surrogate has risen, and the KL, at the present weights."""
        policy = agent.policy(obs)
        gain = surrogate(policy.log_prob(action), old_log_prob, advantage) - advantage.mean()
        return gain, kl_divergence(old_policy, policy).mean()

    gain, kl = measure()
    gradient, fisher = flat_gradient(gain, weights), fisher_product(kl, weights, args.cg_damping)
    direction = conjugate_gradient(fisher, gradient, args.cg_steps)
    step = (2 * max_kl / (direction @ fisher(direction)).clamp(min=1e-12)).sqrt() * direction

    with torch.no_grad():
        for backtracks in range(args.max_backtracks + 1):
            if backtracks == args.max_backtracks:  # every candidate has failed, so go back to the start
                step = torch.zeros_like(step)
            assign(weights, start + step)
            gain, kl = measure()
            if not args.line_search or (gain > 0 and kl <= max_kl):
                break
            step = 0.8 * step
        return {
            "losses/kl": kl,
            "losses/backtracks": backtracks,
            "losses/expected_improvement": gradient @ step,
            "losses/actual_improvement": gain,
            "losses/entropy": old_policy.entropy().mean(),
        }


def train(args: Args) -> None:
    with aclab.Run(args) as run:
        envs = run.envs
        agent = Agent(run.spaces, args).to(run.device)
        optimizer = aclab.Adam(agent.critic.parameters(), args.learning_rate, eps=1e-5)
        rollout = run.rollout(args.num_steps, lookahead=(args.n_step or 1) - 1)
        run.track(agent, optimizer=optimizer)
        sample, value_of = run.acting(agent.sample), run.acting(agent.value)

        def estimate(steps: Transitions) -> tuple[Tensor, ...]:
            """The standardised advantages and the critic's targets, each of [batch]."""
            value, next_value = aclab.values(value_of, steps)
            if args.n_step:
                advantage = n_step(steps, value, next_value, args.gamma, args.n_step)
            else:
                advantage = gae(steps, value, next_value, args.gamma, args.gae_lambda)
                run.log({"charts/lambda_weight_cut": rollout.cut_weight(steps, args.gae_lambda)})
            target = advantage + value
            run.log({"losses/explained_variance": aclab.explained_variance(value, target)})
            return rollout.flatten((advantage - advantage.mean()) / (advantage.std() + 1e-8), target)

        def update_critic(obs: Tensor, target: Tensor, rows: Tensor) -> dict[str, Tensor]:
            critic_loss = value_loss(agent.value(obs[rows]), target[rows], agent.critic.scale.unit)
            optimizer.minimize(critic_loss)
            return {"losses/value_loss": critic_loss}

        rollouts = args.total_timesteps / (args.num_envs * args.num_steps)
        update_critic = run.compile(update_critic, calls=rollouts * args.update_epochs * args.num_minibatches)

        while run.continues():
            while rollout.needs_steps():
                rollout.append(envs.step(sample(envs.obs)))
            decay = run.remaining if args.anneal_lr else 1.0
            optimizer.scale_rate(decay)
            steps = rollout.take()  # [time, env]
            obs, action, discounted = rollout.flatten(steps.obs, steps.action, steps.discounted)  # [batch]
            agent.critic.scale.update(discounted)
            advantage, target = estimate(steps)

            run.log(update_actor(agent, obs, action, advantage, decay * args.target_kl, args))
            for _ in range(args.update_epochs):
                for rows in aclab.minibatches(len(obs), args.num_minibatches, run.device):
                    run.log(update_critic(obs, target, rows))
            agent.normalize.update(obs)  # only now, so that π_old is the policy that chose the actions


@aclab.command()
def main() -> None:
    train(aclab.parse(Args))


if __name__ == "__main__":
    main()
