"""Losses and updates, against hand calculations and against torch's own versions."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from torch.distributions import Normal, TanhTransform, TransformedDistribution, kl_divergence
from torch.nn.utils import parameters_to_vector

import aclab
import onestep_ac
import ppo
import sac
import td3
import trpo
from helpers import OFF_POLICY, checkpoint, column, script, spaces_of, train


def leaf(*values):
    return torch.tensor(values, requires_grad=True)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_clipping_removes_only_the_gain_from_going_too_far():
    ratio = leaf(1.5, 0.5, 1.5, 0.5)
    objective = ppo.clipped_surrogate(ratio, torch.tensor([1.0, 1, -1, -1]), 0.2)
    objective.backward()
    assert objective.item() == pytest.approx((1.2 + 0.5 - 1.5 - 0.8) / 4)
    assert ratio.grad.tolist() == [0, 0.25, -0.25, 0]


@pytest.mark.parametrize(("limit", "squash", "mean"), [(5, True, math.tanh(3)), (5, False, 3), (np.inf, True, 3)])
def test_a2c_keeps_its_mean_within_bounds_that_exist(limit, squash, mean):
    a2c = script("a2c")
    actor = a2c.Actor(aclab.Spaces(Box(-1, 1, (1,)), Box(-limit, limit, (1,))), a2c.Args(squash_mean=squash))
    actor.net[-1].bias.data.fill_(3)
    assert actor(torch.zeros(1, 1)).mean.item() == pytest.approx(mean)


def test_kl_penalty():
    log_ratio = torch.tensor([0.9 / 0.5, 0.1 / 0.5]).log()  # both actions of a uniform old policy
    kl = 0.5 * math.log(0.5 / 0.9) + 0.5 * math.log(0.5 / 0.1)
    assert ppo.penalized_surrogate(log_ratio, torch.tensor([1.0, -1]), 3).item() == pytest.approx(0.8 - 3 * kl)


@pytest.mark.parametrize("algorithm", ["onestep_ac", "a2c", "a3c"])
def test_no_gradient_reaches_the_advantage(algorithm):
    log_prob, advantage = leaf(-1.0, -2.0), leaf(3.0, -1.0)
    loss = script(algorithm).policy_loss(log_prob, advantage)
    loss.backward()
    assert (loss.item(), log_prob.grad.tolist(), advantage.grad) == (0.5, [-1.5, 0.5], None)


@pytest.mark.parametrize("algorithm", ["a2c", "a3c", "trpo", "ppo", *OFF_POLICY])
def test_no_gradient_reaches_the_target(algorithm):
    module, value, target = script(algorithm), leaf(1.0, 5.0), leaf(2.0, 2.0)
    loss = (
        module.q_loss(value, target)
        if algorithm in OFF_POLICY
        else 4 * module.value_loss(value, target, torch.tensor(2))
    )
    loss.backward()
    assert (loss.item(), value.grad.tolist(), target.grad) == (5, [-1, 3], None)


def test_td_error_moves_only_the_present_value():
    value, next_value = leaf(1.0), leaf(4.0)
    delta = onestep_ac.td_error(1.0, 0.5, value, next_value)
    delta.square().backward()
    assert (delta.item(), value.grad.item(), next_value.grad) == (2, -4, None)


def test_one_online_update_by_hand():
    """With heads at zero δ = 1 and π is uniform, and Adam's first step moves each bias by its learning rate."""
    flags = {"total_timesteps": 1, "actor_lr": 0.01, "critic_lr": 0.02, "adam_eps": 1e-8}
    folder = train("onestep_ac", "Toy", env_kwargs={"action": "discrete"}, **flags)
    agent = checkpoint(folder)["agent"]
    assert agent["critic.net.1.bias"].tolist() == pytest.approx([0.02])
    assert sorted(agent["actor.net.1.bias"].tolist()) == pytest.approx([-0.01, -0.01, 0.01])
    assert column(folder, "losses/value_loss") == [1]
    assert column(folder, "losses/policy_loss") == pytest.approx([math.log(3)])


@pytest.mark.parametrize("limit", [None, 0.5])
def test_adam_takes_the_steps_of_torch(limit):
    ours = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 2))
    theirs = copy.deepcopy(ours)
    optimizer, reference = (
        aclab.Adam(ours.parameters(), 0.02, limit, eps=1e-3),
        torch.optim.Adam(theirs.parameters(), 0.01, eps=1e-3),
    )
    optimizer.scale_rate(0.5)
    for x in torch.randn(30, 5, 3):
        optimizer.minimize(ours(x).square().sum())
        reference.zero_grad()
        theirs(x).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), limit or math.inf)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_tanh_correction_does_not_saturate():
    assert sac.log_tanh_slope(torch.tensor([10.0, -10, 0])).tolist() == pytest.approx([-18.61, -18.61, 0], abs=0.005)


def test_squashed_log_probability_is_torchs():
    mean, log_std = torch.randn(2, 50, 3, dtype=torch.float64) * 0.5
    action, log_prob = sac.squashed_sample(mean, log_std)
    expected = TransformedDistribution(Normal(mean, log_std.exp()), TanhTransform()).log_prob(action).sum(-1)
    torch.testing.assert_close(log_prob, expected)


def test_temperature_falls_while_the_entropy_is_above_its_target():
    log_alpha, log_prob = leaf(0.0), leaf(-2.0)
    sac.temperature_loss(log_alpha, log_prob, -1).backward()
    assert (log_alpha.grad.item(), log_prob.grad) == (3, None)


def test_smoothing_is_clipped_and_stays_in_bounds():
    actions = td3.smooth(torch.full((1000,), 0.75), 10, 0.5)
    assert (actions.min(), actions.max()) == (0.25, 1)


@pytest.mark.parametrize("algorithm", OFF_POLICY)
def test_polyak(algorithm):
    slow, fast = torch.nn.ParameterList([leaf(0.0)]), torch.nn.ParameterList([leaf(8.0)])
    script(algorithm).polyak(slow, fast, 0.25)
    assert (slow[0].item(), fast[0].item()) == (2, 8)


def trpo_batch(action="box", **flags):
    args = trpo.Args(hidden_size=4, **flags)
    agent, obs = trpo.Agent(spaces_of(action=action), args), torch.randn(40, 1)
    return args, agent, obs, agent.sample(obs), torch.randn(40)


def test_fisher_products_match_the_explicit_matrix():
    _, agent, obs, _, _ = trpo_batch("discrete")
    weights = list(agent.actor.parameters())
    trpo.assign(weights, torch.randn_like(parameters_to_vector(weights)))
    fisher = 0
    for action in range(3):
        for log_prob in agent.policy(obs).log_prob(torch.full((40, 1), action)):
            score = trpo.flat_gradient(log_prob, weights)
            fisher = fisher + log_prob.exp().item() * score.outer(score) / 40
    with torch.no_grad():
        old = agent.policy(obs)
    product, vector = (
        trpo.fisher_product(kl_divergence(old, agent.policy(obs)).mean(), weights, 0.1),
        torch.randn(len(fisher)),
    )
    torch.testing.assert_close(product(vector), fisher @ vector + 0.1 * vector, atol=1e-4, rtol=1e-4)


def test_conjugate_gradient_matches_a_direct_solve():
    root, b = torch.randn(8, 8, dtype=torch.float64), torch.randn(8, dtype=torch.float64)
    matrix = root @ root.T + torch.eye(8)
    torch.testing.assert_close(
        trpo.conjugate_gradient(matrix.mv, b, 50), torch.linalg.solve(matrix, b), atol=1e-5, rtol=1e-5
    )
    assert not trpo.conjugate_gradient(matrix.mv, 0 * b, 5).any()


@pytest.mark.parametrize("action", ["matrix", "multidiscrete"])
@pytest.mark.parametrize("limit", [0.001, 0.05, 2])
def test_every_accepted_step_is_inside_the_trust_region(action, limit):
    accepted = 0
    for _ in range(5):
        args, agent, obs, actions, advantage = trpo_batch(action, cg_damping=0.001)
        old = copy.deepcopy(agent)
        metrics = trpo.update_actor(agent, obs, actions, advantage, limit, args)
        kl = kl_divergence(old.policy(obs), agent.policy(obs)).mean()
        assert kl <= limit and (kl == 0 or metrics["losses/actual_improvement"] > 0)
        accepted += kl > 0
    assert accepted >= 3


@pytest.mark.parametrize("line_search", [True, False])
def test_a_failed_line_search_restores_the_weights(line_search, monkeypatch):
    args, agent, *batch = trpo_batch(line_search=line_search)
    before = parameters_to_vector(agent.parameters())
    monkeypatch.setattr(trpo, "kl_divergence", lambda old, new: kl_divergence(old, new) + 1)  # always over the limit
    metrics = trpo.update_actor(agent, *batch, 0.01, args)
    assert torch.equal(before, parameters_to_vector(agent.parameters())) == line_search
    assert metrics["losses/backtracks"] == (10 if line_search else 0)


def test_early_stop_on_kl_skips_epochs():
    def updates(folder):
        return round(np.log(1 - checkpoint(folder)["optimizer"]["square_weight"].item()) / np.log(0.999))

    assert updates(train("ppo", update_epochs=5, run_dir="all")) == 4 * 5 * 2
    assert updates(train("ppo", update_epochs=5, target_kl=1e-12, run_dir="stopped")) == 4 * 1 * 2
