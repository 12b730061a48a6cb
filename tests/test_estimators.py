"""Every copy of every estimator, against hand-worked values, direct sums and the identities between them.

The toy: reward 1 a step, episodes of 3 steps, γ = λ = 0.5, and a critic that always says 4.
"""

import numpy as np
import pytest
import torch

import a2c
import aclab
import onestep_ac
import sac
from helpers import OFF_POLICY, script, steps_of

GAE = pytest.mark.parametrize("gae", [script(name).gae for name in ("a2c", "trpo", "ppo")])
N_STEP = pytest.mark.parametrize("n_step", [script(name).n_step for name in ("a2c", "a3c", "trpo", "ppo")])
SEEDS = pytest.mark.parametrize("seed", range(5))
END, FOUR = [0, 0, 1], np.full((3, 1), 4.0)


def random_episodes(seed, whole=False):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 30), 3
    terminated, truncated = rng.random((2, *shape)) < 0.12
    terminated[-1] |= whole
    steps, value, next_value = steps_of(rng.normal(size=shape), terminated, truncated), *rng.normal(size=(2, *shape))
    next_value[:-1] = np.where(steps.done[:-1], next_value[:-1], value[1:])
    return steps, value, next_value, rng.uniform(0.5, 1)


def reach(steps, t, env):
    """The steps from t to the end of its episode or of the rollout."""
    end = next((k for k in range(t, len(steps.reward)) if steps.done[k, env]), len(steps.reward) - 1)
    return range(t, end + 1)


@GAE
def test_gae_bootstraps_a_time_limit(gae):
    assert gae(steps_of([1] * 3, truncated=END), FOUR, FOUR, 0.5, 0.5).ravel().tolist() == [-1.3125, -1.25, -1]


@GAE
def test_gae_stops_at_a_termination(gae):
    four = np.full((6, 1), 4.0)
    assert gae(steps_of([1] * 6, END * 2), four, four, 0.5, 0.5).ravel().tolist() == [-1.4375, -1.75, -3] * 2


@N_STEP
@pytest.mark.parametrize(("end", "targets"), [("truncated", [2.25, 2.5, 3]), ("terminated", [1.75, 1.5, 1])])
def test_n_step_discounts_by_the_steps_taken(n_step, end, targets):
    assert (n_step(steps_of([1] * 3, **{end: END}), FOUR, FOUR, 0.5, 3) + 4).ravel().tolist() == targets


@GAE
@SEEDS
def test_gae_is_the_direct_sum(gae, seed):
    steps, value, next_value, gamma = random_episodes(seed)
    delta = steps.reward + np.where(steps.terminated, 0, gamma * next_value) - value
    for (t, env), got in np.ndenumerate(gae(steps, value, next_value, gamma, 0.8)):
        assert got == pytest.approx(sum((gamma * 0.8) ** (k - t) * delta[k, env] for k in reach(steps, t, env)))


@N_STEP
@SEEDS
def test_n_step_is_the_direct_sum(n_step, seed):
    steps, value, next_value, gamma = random_episodes(seed)
    for (t, env), got in np.ndenumerate(n_step(steps, value, next_value, gamma, seed + 1)):
        window = reach(steps, t, env)[: seed + 1]
        tail = 0 if steps.terminated[window[-1], env] else gamma ** len(window) * next_value[window[-1], env]
        assert got == pytest.approx(sum(gamma ** (k - t) * steps.reward[k, env] for k in window) + tail - value[t, env])


@SEEDS
def test_identities(seed):
    data = random_episodes(seed, whole=True)
    np.testing.assert_allclose(a2c.gae(*data, 0), a2c.td_residual(*data))
    np.testing.assert_allclose(a2c.n_step(*data, 1), a2c.td_residual(*data))
    np.testing.assert_allclose(a2c.gae(*data, 1), a2c.monte_carlo(*data))
    mean = sum(0.3 * 0.7 ** (n - 1) * a2c.n_step(*data, n) for n in range(1, 31)) + 0.7**30 * a2c.monte_carlo(*data)
    np.testing.assert_allclose(a2c.gae(*data, 0.7), mean)


@SEEDS
def test_values_pair_each_step_with_its_true_next_observation(seed):
    steps, obs, next_obs, _ = random_episodes(seed)
    value, next_value = aclab.values(
        lambda x: x[:, 0], steps._replace(obs=obs[..., None], next_obs=next_obs[..., None])
    )
    np.testing.assert_allclose([value, next_value], [obs, next_obs], rtol=1e-6)


@pytest.mark.parametrize("algorithm", OFF_POLICY)
def test_replayed_targets(algorithm):
    valid = torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0], [1, 0, 0, 0]]).bool()
    terminated = torch.tensor([0, 0, 1, 0]).bool()
    target = script(algorithm).n_step_target(torch.ones(3, 4), valid, terminated, torch.full((4,), 4.0), 0.5)
    assert target.tolist() == [2.25, 2.5, 1.5, 3]


def test_soft_target_counts_the_entropy_of_the_steps_between():
    valid, terminated = torch.tensor([[1, 1, 1], [1, 1, 0]]).bool(), torch.tensor([0, 1, 0]).bool()
    batch = aclab.Batch(None, None, torch.ones(2, 3), None, valid, terminated)
    assert sac.soft_target(batch, torch.ones(2, 3), torch.full((3,), 4.0), 0.5).tolist() == [3.25, 2, 3.5]


@pytest.mark.parametrize(("end", "expected"), [("truncated", (1.75, 0.125)), ("terminated", (1.75, 0))])
def test_online_n_step_return(end, expected):
    window = aclab.Window(aclab.Transitions(*step) for step in zip(*steps_of([1] * 3, **{end: END}), strict=True))
    assert onestep_ac.n_step_return(window, 0.5) == expected
