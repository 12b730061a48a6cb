"""Deep deterministic policy gradient: Q-learning for continuous actions, with an actor in place of the max.

The critic learns Q from replayed transitions, whatever policy made them. The actor climbs the critic: the gradient
flows from Q through the action into the actor's weights. It therefore climbs the critic's errors too, which shows as
critic/bias. Slowly moving copies of both networks, marked ', keep the target steady.

    y = r + γ Q'(s', μ'(s'))        critic loss = E[(Q(s, a) - y)²]        actor loss = -E[Q(s, μ(s))]

Lillicrap et al. 2016, "Continuous control with deep reinforcement learning", arXiv:1509.02971. Departures:
- Network sizes, the random warm-up and the learning rate are TD3's, and the rate decays to zero.
- Running statistics of the observations replace batch norm.
- Actions are in units that make the bounds ±1, and --noise-correlation gives the paper's Ornstein-Uhlenbeck noise.
- --n-step puts n replayed rewards before the bootstrap, with no correction for the older policy that earned them.

    python algos/ddpg.py --env-id Pendulum-v1
"""

import copy
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

import aclab
from aclab import Batch, Count, Depth, Fraction, Positive, Rate, Size, Steps, Weight, Whole


@dataclass(frozen=True)
class Args(aclab.Flags):
    algorithm = "ddpg"
    checks_critic = True
    bounded_actions = True

    env_id: str = "Pendulum-v1"  # a Gymnasium id, or module:EnvId to import the module that registers it
    num_envs: Size = 1  # environments stepped together
    env_workers: bool = False  # give each environment a process, which pays for slow simulators
    buffer_size: Steps = 1_000_000  # transitions that the replay buffer holds
    demos: str | None = None  # a Minari dataset to put in the replay buffer at the start
    learning_starts: Whole = 25_000  # random transitions before any update; by default at most a quarter of the run
    updates_per_step: Positive = 1.0  # critic updates for each transition, however many environments there are
    batch_size: Count = 256  # transitions in each update
    n_step: Size = 1  # n, the rewards before the critic takes over
    tau: Rate = 0.005  # τ, how far the target networks move in each update
    learning_rate: Positive = 1e-3  # Adam's step size
    anneal_lr: bool = True  # decay the learning rate linearly to zero
    exploration_noise: Weight = 0.1  # the deviation of the noise on actions, where the bounds are ±1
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
    """μ(s), between -1 and 1."""

    def __init__(self, spaces: aclab.Spaces, args: Args) -> None:
        super().__init__()
        self.net = mlp(spaces.obs_size, spaces.action_size, args)

    def forward(self, obs: Tensor) -> Tensor:
        return self.net(obs).tanh()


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
        self.critic = Critic(spaces, args)

    def act(self, obs: Tensor) -> Tensor:
        return self.actor(self.normalize(obs))

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(self.normalize(obs), self.act(obs))


def n_step_target(reward: Tensor, valid: Tensor, terminated: Tensor, next_value: Tensor, gamma: float) -> Tensor:
    """y = r_0 + γ r_1 + ... + γ^k V(s_k) over a window's k ≤ n valid steps. Only a termination does not bootstrap."""
    target = next_value * ~terminated
    for k in reversed(range(len(reward))):  # reward and valid are [n, batch]
        target = torch.where(valid[k], reward[k] + gamma * target, target)
    return target


def q_loss(q: Tensor, target: Tensor) -> Tensor:
    """E[(Q(s, a) - y)²]. The target y is a constant."""
    return (q - target.detach()).square().mean()


@torch.no_grad()
def polyak(target: nn.Module, source: nn.Module, tau: float) -> None:
    """θ' ← θ' + τ(θ - θ')."""
    for slow, fast in zip(target.parameters(), source.parameters(), strict=True):
        slow.lerp_(fast, tau)


def train(args: Args) -> None:
    with aclab.Run(args) as run:
        envs, hyper = run.envs, run.hyper  # hyper is args with tensors for floats, so a sweep compiles only once
        agent = Agent(run.spaces, args).to(run.device)
        target = copy.deepcopy(agent)
        actor_optimizer = aclab.Adam(agent.actor.parameters(), args.learning_rate)
        critic_optimizer = aclab.Adam(agent.critic.parameters(), args.learning_rate)
        replay, noise = run.replay(args.buffer_size), run.noise(args.noise_correlation)
        run.track(agent, target=target, actor_optimizer=actor_optimizer, critic_optimizer=critic_optimizer)
        act = run.acting(agent.act)
        if args.demos and not run.resumed:
            demos = aclab.demonstrations(args.demos, run.spaces, args.gamma)
            replay.add_episodes(demos)
            agent.normalize.update(demos.obs)

        def update_critic(batch: Batch) -> dict[str, Tensor]:
            with torch.no_grad():
                next_obs = agent.normalize(batch.next_obs[-1])
                next_action = target.actor(next_obs)
                next_value = target.critic(next_obs, next_action)
                y = n_step_target(batch.reward, batch.valid, batch.terminated, next_value, hyper.gamma)
            q = agent.critic(agent.normalize(batch.obs), batch.action)
            critic_loss = q_loss(q, y)
            critic_optimizer.minimize(critic_loss)
            return {"losses/qf_loss": critic_loss, "losses/qf1_values": q.mean()}

        def update_actor(batch: Batch) -> dict[str, Tensor]:
            obs = agent.normalize(batch.obs)
            actor_loss = -agent.critic(obs, agent.actor(obs)).mean()
            actor_optimizer.minimize(actor_loss)
            polyak(target, agent, hyper.tau)
            return {"losses/actor_loss": actor_loss}

        calls = (args.total_timesteps - args.learning_starts) * args.updates_per_step
        update_critic, update_actor = run.compile(update_critic, calls), run.compile(update_actor, calls)

        while run.continues():
            for optimizer in (actor_optimizer, critic_optimizer):
                optimizer.scale_rate(run.remaining if args.anneal_lr else 1.0)
            if run.step < args.learning_starts:
                action = noise.uniform()
            else:
                action = (act(envs.obs) + args.exploration_noise * noise.normal()).clip(-1, 1)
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
