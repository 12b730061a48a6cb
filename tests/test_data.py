"""What the harness hands an algorithm: transitions, rollouts, replayed windows, noise and statistics."""

import math
import sys
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch

import aclab
from aclab.envs import Envs
from aclab.evaluation import Evaluator
from aclab.noise import Noise
from aclab.randomness import seeds
from aclab.registry import make_env
from aclab.replay import Replay
from aclab.rollout import Rollout
from helpers import script, spaces_of

CPU = torch.device("cpu")


def envs_of(name="Toy", count=1, workers=False, **kwargs):
    make = partial(make_env, f"toy_envs:{name}-v0", kwargs)
    return Envs(make, aclab.Spaces(make().observation_space, make().action_space), range(count), 0.5, workers)


def step(envs):
    return envs.step(np.zeros((envs.count, envs.spaces.action_size), np.float32))


def batches(rollout):
    while rollout.envs.steps < rollout.budget or rollout:
        while rollout.needs_steps():
            rollout.append(step(rollout.envs))
        yield rollout.take()


@pytest.mark.parametrize("workers", [False, True])
@pytest.mark.parametrize("end", ["terminated", "truncated"])
def test_a_step_has_the_true_next_observation_and_no_dummy_follows(end, workers):
    envs = envs_of(end=end, workers=workers)
    steps = aclab.Transitions(*(np.ravel(part).tolist() for part in zip(*[step(envs) for _ in range(8)], strict=True)))
    envs.close()
    assert steps.obs == [0, 1, 2, 0, 1, 2, 0, 1]
    assert steps.next_obs == [1, 2, 3, 1, 2, 3, 1, 2]
    assert steps.reward == [1] * 8
    assert getattr(steps, end) == [0, 0, 1, 0, 0, 1, 0, 0]
    assert sum(steps.terminated + steps.truncated) == 2
    assert steps.discounted[:4] == [1, 1.5, 1.75, 1]
    assert envs.finished == [(3, 3), (3, 3)]


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked on Linux alone")
def test_workers_know_an_environment_that_was_registered_at_run_time(monkeypatch):
    monkeypatch.setitem(gym.registry, "Late-v0", gym.envs.registration.EnvSpec("Late-v0", "toy_envs:Toy"))
    make = partial(make_env, "Late-v0", {})
    envs = Envs(make, aclab.Spaces(make().observation_space, make().action_space), range(2), 0.5, workers=True)
    assert step(envs).next_obs.tolist() == [[1], [1]]
    envs.close()


@pytest.mark.parametrize("algorithm", ["a2c", "trpo", "ppo"])
def test_a_one_step_rollout_bootstraps_from_the_next_observation(algorithm):
    (steps,) = batches(Rollout(envs_of(), 1, CPU, 1, 0))
    assert script(algorithm).gae(steps, *aclab.values(lambda obs: obs[:, 0], steps), 0.5, 0.5).item() == 1.5


def test_runs_and_environments_share_no_stream():
    drawn = [
        each for seed in range(20) for purpose in ("environments", "evaluation") for each in seeds(seed, purpose, 8)
    ]
    assert len(set(drawn)) == 320


@pytest.mark.parametrize("n", [1, 2, 5, 12])
def test_n_means_n_and_changes_no_batch(n):
    rollout = Rollout(envs_of(count=2, length=1000), 82, CPU, 4, n - 1)
    sizes, rewards = [], []
    for steps in batches(rollout):
        zero = np.zeros_like(steps.reward)
        (counted,) = rollout.flatten(script("a2c").n_step(steps, zero, zero, 1.0, n))
        sizes.append(len(counted))
        rewards += counted[::2].tolist()
    assert sizes == [8] * 9 + [10]
    assert rewards == [min(n, 41 - t) for t in range(41)]  # only the end of the run shortens a return


def test_monte_carlo_is_never_cut_at_the_edge():
    rollout, returns = Rollout(envs_of(length=10), 30, CPU, 3, math.inf), []
    for steps in batches(rollout):
        critic = np.full_like(steps.reward, 100)
        returns += rollout.flatten(script("a2c").monte_carlo(steps, 0 * critic, critic, 1.0))[0].tolist()
    assert returns == list(range(10, 0, -1)) * 3


def test_monte_carlo_refuses_endless_episodes():
    with pytest.raises(aclab.UserError, match="max_episode_steps"):
        next(batches(Rollout(envs_of(length=10**6), 10**5, CPU, 3, math.inf)))


def test_weight_that_the_edge_cuts_from_lambda():
    rollout = Rollout(envs_of(), 5, CPU, 5, 0)
    assert rollout.cut_weight(next(batches(rollout)), 0.5) == pytest.approx((0 + 0 + 0 + 0.25 + 0.5) / 5)


def test_a_window_stops_at_the_write_position():
    envs = envs_of(length=100)
    replay = Replay(envs.spaces, 5, 1, np.random.default_rng(0), CPU)
    for _ in range(7):
        replay.add(step(envs))
    batch = replay.windows(np.arange(5), 3)
    assert dict(zip(batch.obs.ravel().tolist(), batch.valid.sum(0).tolist(), strict=True)) == {
        2: 3,
        3: 3,
        4: 3,
        5: 2,
        6: 1,
    }


@pytest.mark.parametrize("seed", range(8))
def test_windows_match_a_naive_list(seed):
    rng = np.random.default_rng(seed)
    count, capacity, n = rng.integers(1, 4), rng.integers(6, 30), rng.integers(1, 6)
    replay, history = Replay(spaces_of(), capacity, count, rng, CPU), []
    for _ in range(60):
        number = np.arange(len(history), len(history) + count, dtype=np.float32)
        terminated, truncated = rng.random((2, count)) < 0.15
        replay.add(
            aclab.Transitions(
                number[:, None], -number[:, None], number, number[:, None] + 0.5, terminated, truncated, number
            )
        )
        history += zip(terminated, truncated, strict=True)
        batch = replay.sample(10, n)
        for row, first in enumerate(batch.obs.ravel().long().tolist()):
            window = [first]
            while len(window) < n and not any(history[window[-1]]) and window[-1] + count < len(history):
                window.append(window[-1] + count)
            assert first >= len(history) - capacity
            assert batch.reward[batch.valid[:, row], row].tolist() == window
            assert (batch.action[row], batch.next_obs[-1, row]) == (-first, window[-1] + 0.5)
            assert batch.terminated[row] == bool(history[window[-1]][0])


def test_noise_is_standard_correlated_and_different_for_each_environment():
    noise = Noise((4, 1), 0.8, np.random.default_rng(0))
    draws = np.array([noise.normal() for _ in range(20_000)])[..., 0]
    assert draws.std() == pytest.approx(1, abs=0.03)
    assert (draws[1:] * draws[:-1]).mean() == pytest.approx(0.8, abs=0.05)
    np.testing.assert_allclose(np.corrcoef(draws.T), np.eye(4), atol=0.06)
    np.testing.assert_allclose(
        np.quantile([noise.uniform() for _ in range(5000)], [0.1, 0.5, 0.75]), [-0.8, 0, 0.5], atol=0.07
    )


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_normaliser_matches_numpy_and_leaves_discrete_parts_alone(convert):
    spaces, rng = spaces_of("nested"), np.random.default_rng(0)
    data = rng.normal(1000, 0.5, (100, spaces.obs_size)).astype(np.float32)
    normalize = aclab.Normalizer(spaces, True)
    for part in np.split(data, [1, 2, 40]):
        normalize.update(convert(part))
    expected = (data - data.mean(0, float)) / data.std(0, float)
    np.testing.assert_allclose(normalize(torch.tensor(data))[:, :4], expected[:, :4], atol=1e-3)
    assert normalize(torch.ones(spaces.obs_size))[4:].tolist() == [1] * 10


def test_normaliser_stays_fixed_past_its_limit():
    normalize = aclab.Normalizer(spaces_of(), True, limit=2)
    for value in (1.0, 5.0, 9.0, -9.0):
        normalize.update(torch.tensor([[value]]))
    assert normalize(torch.tensor([7.0, 3.0])).tolist() == pytest.approx([2, 0])  # 1 and 5: mean 3, deviation 2


def test_return_scale():
    scale = aclab.ReturnScale(True)
    scale.update(np.zeros(2))
    assert scale.unit == 1
    scale.update(np.array([6.0, -8.0]))
    assert scale.unit == 5


def test_evaluation_does_not_favour_short_episodes():
    envs = [make_env("toy_envs:Toy-v0", {"length": length}) for length in (1, 100)]
    scores = Evaluator(envs, spaces_of(), 0, 1000).score(lambda obs: obs, 10)
    assert scores["eval/length"] == scores["eval/return"] == 50.5


def test_critic_check_allows_for_the_time_limit_and_the_bonus():
    evaluator = Evaluator([make_env("toy_envs:Toy-v0", {"end": "truncated"})], spaces_of(), 0, 1000)
    scores = evaluator.check_critic(lambda obs: obs, lambda obs: (np.full(len(obs), 4.0), np.zeros(len(obs))), 0.5, 1)
    assert scores["critic/realised_return"] == (2.25 + 2.5) / 2
    scores = evaluator.check_critic(lambda obs: obs, lambda obs: (np.full(len(obs), 4.0), np.ones(len(obs))), 0.5, 1)
    assert scores["critic/bias"] == scores["critic/rmse"] == 0  # 4 is the soft value: (1 + 1) / (1 - γ)
