"""One-step actor-critic: the textbook algorithm, which learns from each transition as it happens and stores none.

The critic's surprise at a transition, the TD error δ, is both its own error and an estimate of the action's advantage.

    δ = r + γ V(s') - V(s)        actor loss = -log π(a|s) δ        critic loss = δ²
    with --n-step:  δ = r_t + γ r_t+1 + ... + γ^n V(s_t+n) - V(s_t), known n-1 steps late

Sutton and Barto 2018, "Reinforcement Learning: An Introduction", section 13.5. Departures from the book:
- The actor's update carries no γ^t. That factor belongs to the discounted return from the first state, and would all
  but stop learning a few hundred steps into an episode. Users score the whole episode; γ only lowers the variance.
- Networks are unstable on one correlated sample at a time. LayerNorm, normalised observations, δ in units of the
  typical return and Adam with a decaying rate keep them steady.
- Once a task is solved δ is near 0, and nothing corrects a policy that drifts. So Adam's ε is large, which lets its
  steps shrink with δ, and the observation statistics stop moving after --norm-steps.

    python algos/onestep_ac.py --env-id CartPole-v1
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Independent, Normal

import aclab
from aclab import Array, Depth, Positive, Size, Steps, Weight


@dataclass(frozen=True)
class Args(aclab.Flags):
    algorithm = "onestep_ac"
    needs = {"norm_steps": {"norm_obs": True}}

    n_step: Size = 1  # n, the rewards before the critic takes over
    actor_lr: Positive = 2e-4  # the actor's step size
    critic_lr: Positive = 5e-4  # the critic's step size
    anneal_lr: bool = True  # decay both linearly to zero
    adam_eps: Positive = 1e-2  # ε: Adam does not scale up gradients that are smaller than this
    ent_coef: Weight = 0.0  # the weight of an entropy bonus; where δ is near 0 even a small one outweighs it
    shared_trunk: bool = False  # one body with two heads, in place of two networks
    hidden_size: Size = 64  # units in each hidden layer
    hidden_layers: Depth = 2  # hidden layers in each network
    norm_obs: bool = True  # standardise observations by their running mean and deviation
    norm_steps: Steps | None = 20_000  # transitions after which those statistics stay fixed; None is never
    scale_returns: bool = True  # let the critic count in units of the typical return


def mlp(inputs: int, args: Args) -> nn.Sequential:
    layers: list[nn.Module] = []
    for size in [inputs] + [args.hidden_size] * (args.hidden_layers - 1):
        norm = nn.LayerNorm(args.hidden_size, elementwise_affine=False)
        layers += [nn.Linear(size, args.hidden_size), norm, nn.ReLU()]
    return nn.Sequential(*layers)


def head(outputs: int, args: Args) -> nn.Linear:
    """It starts at zero: no action is preferred, and no state."""
    layer = nn.Linear(args.hidden_size, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class Actor(nn.Module):
    """π(·|s): a Gaussian for continuous actions, and otherwise a softmax for each discrete choice."""

    def __init__(self, spaces: aclab.Spaces, args: Args, body: nn.Module) -> None:
        super().__init__()
        self.net = nn.Sequential(body, head(spaces.action_size, args))
        self.log_std = nn.Parameter(torch.full((spaces.action_size,), -0.5)) if spaces.continuous else None
        self.split = aclab.SplitLogits(spaces)

    def forward(self, obs: Tensor) -> Distribution:
        if self.log_std is None:
            return Independent(Categorical(logits=self.split(self.net(obs))), 1)
        return Independent(Normal(self.net(obs), self.log_std.exp()), 1)


class Critic(nn.Module):
    """V(s), in the environment's units. The network itself counts in `scale.unit`, so its outputs stay near 1."""

    def __init__(self, args: Args, body: nn.Module) -> None:
        super().__init__()
        self.net = nn.Sequential(body, head(1, args))
        self.scale = aclab.ReturnScale(args.scale_returns)

    def forward(self, obs: Tensor) -> Tensor:
        return self.net(obs).squeeze(-1) * self.scale.unit


class Agent(nn.Module):
    """The networks behind the observation normaliser: what is evaluated, saved and exported."""

    def __init__(self, spaces: aclab.Spaces, args: Args) -> None:
        super().__init__()
        self.normalize = aclab.Normalizer(spaces, args.norm_obs, args.norm_steps)
        body = mlp(spaces.obs_size, args)
        self.actor = Actor(spaces, args, body)
        self.critic = Critic(args, body if args.shared_trunk else mlp(spaces.obs_size, args))

    def policy(self, obs: Tensor) -> Distribution:
        return self.actor(self.normalize(obs))

    def sample(self, obs: Tensor) -> Tensor:
        return self.policy(obs).sample()

    def act(self, obs: Tensor) -> Tensor:
        return self.policy(obs).mode

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(self.normalize(obs))


def n_step_return(window: aclab.Window, gamma: float) -> tuple[Array, Array]:
    """Σ γ^k r_k over the window, and the discount on the value that follows it, which a termination makes 0."""
    rewards = sum(gamma**k * step.reward.item() for k, step in enumerate(window))
    discount = 0.0 if window[-1].terminated else gamma ** len(window)
    return np.array(rewards, np.float32), np.array(discount, np.float32)


def td_error(rewards: Tensor, discount: Tensor, value: Tensor, next_value: Tensor) -> Tensor:
    """δ = r + γ V(s') - V(s). The target is a constant: the critic moves V(s) towards it, and not it towards V(s)."""
    return rewards + discount * next_value.detach() - value


def policy_loss(log_prob: Tensor, advantage: Tensor) -> Tensor:
    """-E[log π(a|s) A], whose gradient is minus the policy gradient. The advantage is a constant."""
    return -(log_prob * advantage.detach()).mean()


def train(args: Args) -> None:
    with aclab.Run(args) as run:
        envs, hyper = run.envs, run.hyper  # hyper is args with tensors for floats, so a sweep compiles only once
        agent = Agent(run.spaces, args).to(run.device)
        actor_optimizer = aclab.Adam(agent.actor.parameters(), args.actor_lr, eps=args.adam_eps)
        critic_optimizer = aclab.Adam(agent.critic.parameters(), args.critic_lr, eps=args.adam_eps)
        window = aclab.Window()  # the steps whose n rewards are not all in yet
        run.track(agent, actor_optimizer=actor_optimizer, critic_optimizer=critic_optimizer, window=window)
        sample = run.acting(agent.sample)

        def update(
            obs: Tensor, action: Tensor, rewards: Tensor, discount: Tensor, next_obs: Tensor, discounted: Tensor
        ) -> dict[str, Tensor]:
            agent.normalize.update(obs)
            agent.critic.scale.update(discounted)
            delta = td_error(rewards, discount, agent.value(obs), agent.value(next_obs)) / agent.critic.scale.unit
            critic_loss = delta.square().mean()
            critic_optimizer.minimize(critic_loss)
            policy = agent.policy(obs)
            actor_loss, entropy = policy_loss(policy.log_prob(action), delta), policy.entropy().mean()
            actor_optimizer.minimize(actor_loss - hyper.ent_coef * entropy)
            return {"losses/policy_loss": actor_loss, "losses/value_loss": critic_loss, "losses/entropy": entropy}

        update = run.compile(update, calls=args.total_timesteps)

        while run.continues():
            if args.anneal_lr and run.step % 100 == 0:  # often enough, and cheaper than every step
                actor_optimizer.scale_rate(run.remaining)
                critic_optimizer.scale_rate(run.remaining)
            window.append(envs.step(sample(envs.obs)))
            while len(window) == args.n_step or (window and window[-1].done):  # an episode's end flushes the window
                first, last = window[0], window[-1]
                rewards, discount = n_step_return(window, args.gamma)
                transition = run.tensors(first.obs, first.action, rewards, discount, last.next_obs, last.discounted)
                run.log(update(*transition))
                window.popleft()


@aclab.command()
def main() -> None:
    train(aclab.parse(Args))


if __name__ == "__main__":
    main()
