"""Advantage actor-critic: one policy-gradient step on each batch from several environments, with a choice of estimator.

The gradient ∇J = E[∇log π(a|s) A(s, a)] needs an estimate of the advantage A. Real rewards are unbiased and noisy; the
critic is steady, and wrong by its own error. The four estimators differ only in how they mix the two:

    mc     A_t = Σ_k γ^k r_t+k - V(s_t)                        td    A_t = δ_t = r_t + γ V(s_t+1) - V(s_t)
    nstep  A_t = Σ_k<n γ^k r_t+k + γ^n V(s_t+n) - V(s_t)       gae   A_t = Σ_l (γλ)^l δ_t+l
    L = -E[log π(a|s) A] + c_v E[(V(s) - (A + V_old(s)))²] - c_e E[H(π(·|s))]

Mnih et al. 2016, "Asynchronous Methods for Deep Reinforcement Learning", arXiv:1602.01783, made synchronous; GAE is
from Schulman et al. 2016, arXiv:1506.02438. Departures from the paper:
- Adam with a decaying rate replaces RMSProp, the networks have LayerNorm, observations are normalised, and returns
  count in units of the typical one. c_e is 0, except in the CartPole preset.
- tanh keeps a Gaussian's mean within the action bounds. Beyond them every sample is clipped to the same action, so
  nothing is explored, and with no trust region the mean soon gets there.
- n means n. A step waits until the n-1 after it have been taken (for mc, until its episode ends), so every estimator
  has the same batch size and number of updates, and a step that waited comes from a slightly older policy.
- GAE does stop at the rollout's edge: charts/lambda_weight_cut is the share of its weight that falls beyond.

    python algos/a2c.py --env-id CartPole-v1 --estimator nstep --n-step 8
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

import aclab
from aclab import Array, Count, Depth, Fraction, Positive, Size, Transitions, Weight

Estimator = Literal["mc", "td", "nstep", "gae"]


@dataclass(frozen=True)
class Args(aclab.Flags):
    algorithm = "a2c"
    checks_critic = True
    needs = {
        "gae_lambda": {"estimator": "gae", "critic_target": "gae"},
        "n_step": {"estimator": "nstep", "critic_target": "nstep"},
    }

    num_envs: Size = 8  # environments stepped together
    env_workers: bool = False  # give each environment a process, which pays for slow simulators
    num_steps: Count = 16  # steps of each environment in a rollout
    estimator: Estimator = "gae"  # how advantages are estimated
    critic_target: Estimator | None = None  # how the critic's targets are; None is the same way
    gae_lambda: Fraction = 0.95  # λ: 0 trusts the critic, 1 trusts the rewards
    n_step: Size = 5  # n, the rewards before the critic takes over
    vf_coef: Weight = 0.5  # c_v, the weight of the value loss
    ent_coef: Weight = 0.0  # c_e, the weight of the entropy bonus
    learning_rate: Positive = 1e-3  # Adam's step size
    anneal_lr: bool = True  # decay the learning rate linearly to zero
    max_grad_norm: Positive | None = 0.5  # longer gradients are scaled down to this
    hidden_size: Size = 64  # units in each hidden layer
    hidden_layers: Depth = 2  # hidden layers in each network
    layer_norm: bool = True  # hidden layers of LayerNorm and ReLU, in place of tanh
    squash_mean: bool = True  # keep the mean of bounded actions within the bounds, with tanh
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
        self.squash = nn.Tanh() if args.squash_mean and spaces.bounded else nn.Identity()
        self.split = aclab.SplitLogits(spaces)

    def forward(self, obs: Tensor) -> Distribution:
        if self.log_std is None:
            return Independent(Categorical(logits=self.split(self.net(obs))), 1)
        return Independent(Normal(self.squash(self.net(obs)), self.log_std.exp()), 1)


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


def monte_carlo(steps: Transitions, value: Array, next_value: Array, gamma: float) -> Array:
    """A_t = r_t + γ r_t+1 + ... - V(s_t), to the episode's end. Only a time limit bootstraps."""
    returns = steps.reward + gamma * next_value * ~steps.terminated  # right for each episode's last step
    for t in reversed(range(len(returns) - 1)):
        returns[t] = np.where(steps.done[t], returns[t], steps.reward[t] + gamma * returns[t + 1])
    return returns - value


def td_residual(steps: Transitions, value: Array, next_value: Array, gamma: float) -> Array:
    """δ_t = r_t + γ V(s_t+1) - V(s_t)."""
    return steps.reward + gamma * next_value * ~steps.terminated - value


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


def estimate(name: Estimator, steps: Transitions, value: Array, next_value: Array, args: Args) -> Array:
    match name:
        case "mc":
            return monte_carlo(steps, value, next_value, args.gamma)
        case "td":
            return td_residual(steps, value, next_value, args.gamma)
        case "nstep":
            return n_step(steps, value, next_value, args.gamma, args.n_step)
        case "gae":
            return gae(steps, value, next_value, args.gamma, args.gae_lambda)


def policy_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """-E[log π(a|s) A], whose gradient is minus the policy gradient. The advantage is a constant."""
    return -(log_prob * advantage.detach()).mean()


def value_loss(value: Tensor, target: Tensor, unit: Tensor) -> Tensor:
    """E[(V(s) - y)²], in units of the typical return. The target y is a constant."""
    return ((value - target.detach()) / unit).square().mean()


def train(args: Args) -> None:
    with aclab.Run(args) as run:
        envs, hyper = run.envs, run.hyper  # hyper is args with tensors for floats, so a sweep compiles only once
        agent = Agent(run.spaces, args).to(run.device)
        optimizer = aclab.Adam(agent.parameters(), args.learning_rate, args.max_grad_norm, eps=1e-5)
        estimators = {args.estimator, args.critic_target or args.estimator}
        waits = {"mc": math.inf, "nstep": args.n_step - 1, "td": 0, "gae": 0}  # the later steps that each one needs
        rollout = run.rollout(args.num_steps, lookahead=max(waits[name] for name in estimators))
        run.track(agent, optimizer=optimizer)
        sample, value_of = run.acting(agent.sample), run.acting(agent.value)

        def update(
            obs: Tensor, action: Tensor, discounted: Tensor, advantage: Tensor, target: Tensor
        ) -> dict[str, Tensor]:
            agent.critic.scale.update(discounted)
            policy, unit = agent.policy(obs), agent.critic.scale.unit
            actor_loss = policy_loss(policy.log_prob(action), advantage / unit)
            critic_loss = value_loss(agent.value(obs), target, unit)
            entropy = policy.entropy().mean()
            optimizer.minimize(actor_loss + hyper.vf_coef * critic_loss - hyper.ent_coef * entropy)
            agent.normalize.update(obs)
            return {
                "losses/policy_loss": actor_loss,
                "losses/value_loss": critic_loss,
                "losses/entropy": entropy,
                "losses/advantage_variance": advantage.var(correction=0),
            }

        update = run.compile(update, calls=args.total_timesteps / (args.num_envs * args.num_steps))

        while run.continues():
            while rollout.needs_steps():
                rollout.append(envs.step(sample(envs.obs)))
            optimizer.scale_rate(run.remaining if args.anneal_lr else 1.0)
            steps = rollout.take()  # [time, env]
            value, next_value = aclab.values(value_of, steps)
            advantage = estimate(args.estimator, steps, value, next_value, args)
            error = estimate(args.critic_target, steps, value, next_value, args) if args.critic_target else advantage
            target = value + error
            run.log(update(*rollout.flatten(steps.obs, steps.action, steps.discounted, advantage, target)))
            if "gae" in estimators:
                run.log({"charts/lambda_weight_cut": rollout.cut_weight(steps, args.gae_lambda)})


@aclab.command()
def main() -> None:
    train(aclab.parse(Args))


if __name__ == "__main__":
    main()
