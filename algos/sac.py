"""Soft actor-critic: maximise the reward plus the policy's entropy, so that exploring is part of the objective.

The actor is a Gaussian squashed by tanh. Its action is a differentiable function of fixed noise, a = tanh(μ + σε), so
the gradient flows from Q through the action, as in DDPG. The target takes the lower of two critics, as in TD3.

    y = r + γ (min_i Q'_i(s', a') - α log π(a'|s')), a' ~ π(·|s')        critic loss = Σ_i E[(Q_i(s, a) - y)²]
    actor loss = E[α log π(a|s) - min_i Q_i(s, a)]                       α falls while the entropy is above -dim(a)

Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications", arXiv:1812.05905. Departures from the paper:
- Observations are normalised, and the learning rate starts higher and decays to zero.
- Actions and their entropy are in units that make the bounds ±1, and --noise-correlation makes ε persist while acting.
- --n-step puts n replayed rewards, and the present policy's entropy at the states between, before the bootstrap, with
  no correction for the older policy that earned them.

    python algos/sac.py --env-id Pendulum-v1
"""

import copy
import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

import aclab
from aclab import Batch, Count, Depth, Fraction, Positive, Rate, Size, Steps, Whole


@dataclass(frozen=True)
class Args(aclab.Flags):
    algorithm = "sac"
    bounded_actions = True
    needs = {"alpha": {"autotune": False}}

    env_id: str = "Pendulum-v1"  # a Gymnasium id, or module:EnvId to import the module that registers it
    num_envs: Size = 1  # environments stepped together
    env_workers: bool = False  # give each environment a process, which pays for slow simulators
    buffer_size: Steps = 1_000_000  # transitions that the replay buffer holds
    demos: str | None = None  # a Minari dataset to put in the replay buffer at the start
    learning_starts: Whole = 5000  # random transitions before any update; by default at most a quarter of the run
    updates_per_step: Positive = 1.0  # critic updates for each transition, however many environments there are
    batch_size: Count = 256  # transitions in each update
    n_step: Size = 1  # n, the rewards before the critic takes over
    tau: Rate = 0.005  # τ, how far the target networks move in each update
    learning_rate: Positive = 1e-3  # Adam's step size
    anneal_lr: bool = True  # decay the learning rate linearly to zero
    autotune: bool = True  # tune α so that the entropy tends to -1 for each dimension of the action
    alpha: Positive = 0.2  # α, the worth of entropy in units of reward, when it is not tuned
    noise_correlation: Fraction = 0.0  # how much of the exploration noise lasts from one step to the next
    hidden_size: Size = 256  # units in each hidden layer
    hidden_layers: Depth = 2  # hidden layers in each network
    layer_norm: bool = False  # LayerNorm in the critic, which bounds how it extrapolates
    norm_obs: bool = True  # standardise observations by their running mean and deviation
    precision: Literal["auto", "fp32", "bf16"] = "auto"  # of the hidden layers; auto is bf16 where that is faster


def mlp(inputs: int, outputs: int, args: Args, layer_norm: bool = False) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in [inputs] + [args.hidden_size] * (args.hidden_layers - 1):
        norm = nn.LayerNorm(args.hidden_size, elementwise_affine=False) if layer_norm else nn.Identity()
        layers += [nn.Linear(size, args.hidden_size), norm, nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(args.hidden_size, outputs))


class Actor(nn.Module):
    """The mean and log σ of a Gaussian, whose samples tanh squashes to between -1 and 1."""

    def __init__(self, spaces: aclab.Spaces, args: Args) -> None:
        super().__init__()
        self.net = mlp(spaces.obs_size, 2 * spaces.action_size, args)

    def forward(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        mean, log_std = self.net(obs).chunk(2, -1)
        return mean, log_std.clamp(-20.0, 2.0)


class Critic(nn.Module):
    """Q(s, a)."""

    def __init__(self, spaces: aclab.Spaces, args: Args) -> None:
        super().__init__()
        self.net = mlp(spaces.obs_size + spaces.action_size, 1, args, args.layer_norm)

    def forward(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.net(torch.cat([obs, action], -1)).squeeze(-1)


class Agent(nn.Module):
    """The networks behind the observation normaliser: what is evaluated, saved and exported."""

    def __init__(self, spaces: aclab.Spaces, args: Args) -> None:
        super().__init__()
        self.normalize = aclab.Normalizer(spaces, args.norm_obs)
        self.actor = Actor(spaces, args)
        self.critics = nn.ModuleList([Critic(spaces, args), Critic(spaces, args)])
        self.log_alpha = nn.Parameter(torch.tensor(math.log(args.alpha)))

    def explore(self, obs: Tensor, noise: Tensor) -> Tensor:
        mean, log_std = self.actor(self.normalize(obs))
        return (mean + log_std.exp() * noise).tanh()

    def sample(self, obs: Tensor) -> Tensor:
        return squashed_sample(*self.actor(self.normalize(obs)))[0]

    def act(self, obs: Tensor) -> Tensor:
        return self.actor(self.normalize(obs))[0].tanh()

    def value(self, obs: Tensor) -> Tensor:
        return lower_q(self.critics, self.normalize(obs), self.act(obs))

    def forecast(self, obs: Tensor) -> tuple[Tensor, Tensor]:
        """What evaluation compares with realised returns, and the bonus that it adds to each reward: the entropy's."""
        action, log_prob = squashed_sample(*self.actor(self.normalize(obs)))
        bonus = -self.log_alpha.exp() * log_prob
        return lower_q(self.critics, self.normalize(obs), action) + bonus, bonus


def lower_q(critics: nn.ModuleList, obs: Tensor, action: Tensor) -> Tensor:
    return torch.minimum(*(critic(obs, action) for critic in critics))


def log_tanh_slope(u: Tensor) -> Tensor:
    """log(1 - tanh²u), in a form that stays exact where tanh u rounds to 1."""
    return 2 * (math.log(2) - u - nn.functional.softplus(-2 * u))


def squashed_sample(mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
    """a = tanh(μ + σε), and log π(a|s): the Gaussian's density, divided by the slope of tanh."""
    noise = torch.randn_like(mean)
    u = mean + log_std.exp() * noise
    log_gaussian = -0.5 * noise.square() - log_std - 0.5 * math.log(2 * math.pi)
    return u.tanh(), (log_gaussian - log_tanh_slope(u)).sum(-1)


def n_step_target(reward: Tensor, valid: Tensor, terminated: Tensor, next_value: Tensor, gamma: float) -> Tensor:
    """y = r_0 + γ r_1 + ... + γ^k V(s_k) over a window's k ≤ n valid steps. Only a termination does not bootstrap."""
    target = next_value * ~terminated
    for k in reversed(range(len(reward))):  # reward and valid are [n, batch]
        target = torch.where(valid[k], reward[k] + gamma * target, target)
    return target


def soft_target(batch: Batch, bonus: Tensor, next_q: Tensor, gamma: float) -> Tensor:
    """The n-step target, where each state reached also pays its entropy bonus -α log π. `bonus` is [n, batch]."""
    reward = torch.cat([batch.reward[:1], batch.reward[1:] + bonus[:-1]])
    return n_step_target(reward, batch.valid, batch.terminated, next_q + bonus[-1], gamma)


def q_loss(q: Tensor, target: Tensor) -> Tensor:
    """E[(Q(s, a) - y)²]. The target y is a constant."""
    return (q - target.detach()).square().mean()


def temperature_loss(log_alpha: Tensor, log_prob: Tensor, target_entropy: float) -> Tensor:
    """log α (H - H_target): α falls while the policy is more random than the target, and rises while it is less."""
    return log_alpha * (-log_prob.detach().mean() - target_entropy)


@torch.no_grad()
def polyak(target: nn.Module, source: nn.Module, tau: float) -> None:
    """θ' ← θ' + τ(θ - θ')."""
    for slow, fast in zip(target.parameters(), source.parameters(), strict=True):
        slow.lerp_(fast, tau)


def train(args: Args) -> None:
    with aclab.Run(args) as run:
        envs, hyper = run.envs, run.hyper  # hyper is args with tensors for floats, so a sweep compiles only once
        agent = Agent(run.spaces, args).to(run.device)
        target = copy.deepcopy(agent.critics)
        actor_optimizer = aclab.Adam([*agent.actor.parameters(), agent.log_alpha], args.learning_rate)
        critic_optimizer = aclab.Adam(agent.critics.parameters(), args.learning_rate)
        replay, noise = run.replay(args.buffer_size), run.noise(args.noise_correlation)
        run.track(agent, target=target, actor_optimizer=actor_optimizer, critic_optimizer=critic_optimizer)
        explore = run.acting(agent.explore)
        if args.demos and not run.resumed:
            demos = aclab.demonstrations(args.demos, run.spaces, args.gamma)
            replay.add_episodes(demos)
            agent.normalize.update(demos.obs)

        def update_critic(batch: Batch) -> dict[str, Tensor]:
            with torch.no_grad():
                next_obs = agent.normalize(batch.next_obs)  # [n, batch, obs]
                next_action, next_log_prob = squashed_sample(*agent.actor(next_obs))
                next_q = lower_q(target, next_obs[-1], next_action[-1])
                y = soft_target(batch, -agent.log_alpha.exp() * next_log_prob, next_q, hyper.gamma)
            q1, q2 = (critic(agent.normalize(batch.obs), batch.action) for critic in agent.critics)
            critic_loss = q_loss(q1, y) + q_loss(q2, y)
            critic_optimizer.minimize(critic_loss)
            return {"losses/qf_loss": critic_loss, "losses/qf1_values": q1.mean()}

        def update_actor(batch: Batch) -> dict[str, Tensor]:
            obs = agent.normalize(batch.obs)
            action, log_prob = squashed_sample(*agent.actor(obs))
            alpha = agent.log_alpha.exp().detach()
            actor_loss = (alpha * log_prob - lower_q(agent.critics, obs, action)).mean()
            alpha_loss = temperature_loss(agent.log_alpha, log_prob, -action.shape[-1]) if args.autotune else 0
            actor_optimizer.minimize(actor_loss + alpha_loss)
            polyak(target, agent.critics, hyper.tau)
            return {"losses/actor_loss": actor_loss, "losses/alpha": alpha, "losses/entropy": -log_prob.mean()}

        calls = (args.total_timesteps - args.learning_starts) * args.updates_per_step
        update_critic, update_actor = run.compile(update_critic, calls), run.compile(update_actor, calls)

        while run.continues():
            for optimizer in (actor_optimizer, critic_optimizer):
                optimizer.scale_rate(run.remaining if args.anneal_lr else 1.0)
            action = noise.uniform() if run.step < args.learning_starts else explore(envs.obs, noise.normal())
            agent.normalize.update(envs.obs)
            replay.add(envs.step(action))
            for _ in run.updates(args.updates_per_step, after=args.learning_starts):
                batch = replay.sample(args.batch_size, args.n_step)
                run.log(update_critic(batch))
                run.log(update_actor(batch))


@aclab.command()
def main() -> None:
    train(aclab.parse(Args))


if __name__ == "__main__":
    main()
