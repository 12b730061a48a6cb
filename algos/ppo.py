"""Proximal policy optimisation: several epochs of minibatch updates on each rollout, kept near the policy that made it.

Reusing a rollout needs the importance ratio ρ = π(a|s) / π_old(a|s), and that can be trusted only while π stays near
π_old. TRPO enforces this with a constraint; PPO takes away the reward for straying, so plain Adam will do.

    δ_t = r_t + γ V(s_t+1) - V(s_t)            A_t = Σ_l (γλ)^l δ_t+l
    L = -E[min(ρA, clip(ρ, 1-ε, 1+ε) A)] + c_v E[(V(s) - (A + V_old(s)))²] - c_e E[H(π(·|s))]

Schulman et al. 2017, "Proximal Policy Optimization Algorithms", arXiv:1707.06347. Departures from the paper:
- The networks have LayerNorm, observations are normalised, the critic counts in units of the typical return,
  advantages are standardised over the rollout, gradients are clipped and the learning rate decays.
- The KL penalty has a fixed β, and estimates the KL from the sampled actions.
- With --n-step, a rollout's last n-1 steps wait for the next batch, which treats them as its own policy's.

    python algos/ppo.py --env-id CartPole-v1
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

import aclab
from aclab import Array, Count, Depth, Fraction, Positive, Size, Transitions, Weight


@dataclass(frozen=True)
class Args(aclab.Flags):
    algorithm = "ppo"
    needs = {
        "gae_lambda": {"n_step": None},
        "clip_coef": {"objective": "clip"},
        "kl_coef": {"objective": "kl"},
        "clone_updates": {"demos": ...},
    }

    num_envs: Size = 8  # environments stepped together
    env_workers: bool = False  # give each environment a process, which pays for slow simulators
    num_steps: Count = 256  # steps of each environment in a rollout
    gae_lambda: Fraction = 0.95  # λ: 0 trusts the critic, 1 trusts the rewards
    n_step: Size | None = None  # n: use n-step advantages in place of GAE
    recompute_advantages: bool = False  # estimate the advantages again before each epoch, with the newer critic
    update_epochs: Count = 10  # passes over each rollout
    num_minibatches: Count = 16  # updates in each pass
    objective: Literal["clip", "kl"] = "clip"  # hold the policy back by clipping ρ, or by a KL penalty
    clip_coef: Positive = 0.2  # ε, how far ρ may move from 1
    kl_coef: Weight = 3.0  # β, the weight of the KL penalty
    target_kl: Positive | None = None  # skip a rollout's remaining epochs once the KL passes this
    vf_coef: Weight = 0.5  # c_v, the weight of the value loss
    ent_coef: Weight = 0.01  # c_e, the weight of the entropy bonus, which keeps π from settling too early
    learning_rate: Positive = 5e-4  # Adam's step size
    anneal_lr: bool = True  # decay the learning rate linearly to zero
    max_grad_norm: Positive | None = 0.5  # longer gradients are scaled down to this
    demos: str | None = None  # a Minari dataset to clone before the first rollout
    clone_updates: Count = 2000  # updates of that cloning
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


def clipped_surrogate(ratio: Tensor, advantage: Tensor, epsilon: float) -> Tensor:
    """E[min(ρA, clip(ρ, 1-ε, 1+ε)A)]: nothing is gained by moving ρ further than ε in the useful direction."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - epsilon, 1 + epsilon) * advantage).mean()


def approximate_kl(log_ratio: Tensor) -> Tensor:
    """KL(π_old ‖ π) = E[ρ - 1 - log ρ] over π_old's actions, since E[ρ] = 1. No term of this form is negative."""
    return (log_ratio.exp() - 1 - log_ratio).mean()


def penalized_surrogate(log_ratio: Tensor, advantage: Tensor, beta: float) -> Tensor:
    """E[ρA] - β KL(π_old ‖ π): moving away costs in proportion, where clipping sets a limit."""
    return (log_ratio.exp() * advantage).mean() - beta * approximate_kl(log_ratio)


def value_loss(value: Tensor, target: Tensor, unit: Tensor) -> Tensor:
    """E[(V(s) - y)²], in units of the typical return. The target y is a constant."""
    return ((value - target.detach()) / unit).square().mean()


def cloning_loss(policy: Distribution, action: Tensor) -> Tensor:
    """-E[log π(a|s)] over the demonstrator's actions, with an entropy bonus that leaves PPO something to explore."""
    return -policy.log_prob(action).mean() - 0.5 * policy.entropy().mean()


def clone(run: aclab.Run[Args], agent: Agent, demos: Transitions) -> None:
    """Fit the normalisers and the critic as well as the policy, or the first updates would undo the cloning."""
    agent.normalize.update(demos.obs)
    agent.critic.scale.update(demos.discounted)
    optimizer, value_of = aclab.Adam(agent.parameters(), 1e-3), run.acting(agent.value)
    obs, action = run.tensors(demos.obs[:, 0], demos.action[:, 0])
    for updates in np.array_split(range(run.args.clone_updates), 10):  # time limits bootstrap, so targets go stale
        value, next_value = aclab.values(value_of, demos)
        (target,) = run.tensors((value + gae(demos, value, next_value, run.args.gamma, 1.0))[:, 0])
        for _ in updates:
            rows = torch.randint(len(obs), (256,), device=run.device)
            critic_loss = value_loss(agent.value(obs[rows]), target[rows], agent.critic.scale.unit)
            optimizer.minimize(cloning_loss(agent.policy(obs[rows]), action[rows]) + critic_loss)


def train(args: Args) -> None:
    with aclab.Run(args) as run:
        envs, hyper = run.envs, run.hyper  # hyper is args with tensors for floats, so a sweep compiles only once
        agent = Agent(run.spaces, args).to(run.device)
        optimizer = aclab.Adam(agent.parameters(), args.learning_rate, args.max_grad_norm, eps=1e-5)
        rollout = run.rollout(args.num_steps, lookahead=(args.n_step or 1) - 1)
        run.track(agent, optimizer=optimizer)
        sample, value_of = run.acting(agent.sample), run.acting(agent.value)
        if args.demos and not run.resumed:
            clone(run, agent, aclab.demonstrations(args.demos, run.spaces, args.gamma))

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

        def update(batch: tuple[Tensor, ...], rows: Tensor) -> dict[str, Tensor]:
            obs, action, old_log_prob, advantage, target = (part[rows] for part in batch)
            policy = agent.policy(obs)
            log_ratio = policy.log_prob(action) - old_log_prob
            if args.objective == "clip":
                policy_loss = -clipped_surrogate(log_ratio.exp(), advantage, hyper.clip_coef)
            else:
                policy_loss = -penalized_surrogate(log_ratio, advantage, hyper.kl_coef)
            critic_loss = value_loss(agent.value(obs), target, agent.critic.scale.unit)
            entropy = policy.entropy().mean()
            optimizer.minimize(policy_loss + hyper.vf_coef * critic_loss - hyper.ent_coef * entropy)
            return {
                "losses/policy_loss": policy_loss,
                "losses/value_loss": critic_loss,
                "losses/entropy": entropy,
                "losses/approx_kl": approximate_kl(log_ratio),
                "losses/clipfrac": ((log_ratio.exp() - 1).abs() > hyper.clip_coef).float().mean(),
            }

        rollouts = args.total_timesteps / (args.num_envs * args.num_steps)
        update = run.compile(update, calls=rollouts * args.update_epochs * args.num_minibatches)

        while run.continues():
            while rollout.needs_steps():
                rollout.append(envs.step(sample(envs.obs)))
            optimizer.scale_rate(run.remaining if args.anneal_lr else 1.0)
            steps = rollout.take()  # [time, env]
            obs, action, discounted = rollout.flatten(steps.obs, steps.action, steps.discounted)  # [batch]
            agent.critic.scale.update(discounted)
            with torch.no_grad():
                old_log_prob = agent.policy(obs).log_prob(action)

            for epoch in range(args.update_epochs):
                if epoch == 0 or args.recompute_advantages:
                    batch = (obs, action, old_log_prob, *estimate(steps))
                for rows in aclab.minibatches(len(obs), args.num_minibatches, run.device):
                    metrics = update(batch, rows)
                    run.log(metrics)
                if args.target_kl and metrics["losses/approx_kl"] > args.target_kl:
                    break
            agent.normalize.update(obs)  # only now, so that π_old is the policy that chose the actions


@aclab.command()
def main() -> None:
    train(aclab.parse(Args))


if __name__ == "__main__":
    main()
