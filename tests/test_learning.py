"""Each algorithm learns: known best actions, exact values, and real tasks."""

import numpy as np
import pytest

import aclab
from aclab.scripts import ALGORITHMS
from helpers import DEVICES, OFF_POLICY, ON_POLICY, column, read, run, train, words

QUICK = {
    "onestep_ac": {"total_timesteps": 1500, "actor_lr": 3e-4, "critic_lr": 3e-3},
    **{name: {"total_timesteps": 6000, "learning_rate": 1e-2} for name in ("a2c", "a3c")},
    **{name: {"total_timesteps": 4000, "learning_rate": 1e-2, "num_steps": 64} for name in ("trpo", "ppo")},
    **{
        name: {
            "total_timesteps": 1500,
            "learning_rate": 3e-3,
            "learning_starts": 200,
            "batch_size": 64,
            "tau": 0.1,
            "buffer_size": 2000,
        }
        for name in OFF_POLICY
    },
}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_finds_the_best_continuous_action(algorithm):
    agent = aclab.load(train(algorithm, "Target", env_kwargs={"low": 10, "high": 50}, **QUICK[algorithm]))
    assert [agent.act([side]).item() for side in (-1, 1)] == pytest.approx([20, 40], abs=3)


@pytest.mark.parametrize("algorithm", ON_POLICY)
def test_finds_the_best_discrete_action(algorithm):
    flags = QUICK[algorithm] | ({"actor_lr": 2e-3} if algorithm == "onestep_ac" else {})
    folder = train(algorithm, "Target", env_kwargs={"discrete": True}, **flags)
    assert [aclab.load(folder).act([side]) for side in (-1, 1)] == [0, 1]
    assert read(folder, "summary.json")["charts/recent_return"] > -0.1  # chance is -0.5


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_critic_finds_the_exact_values_through_a_time_limit(algorithm, n):
    flags = {"a2c": {"estimator": "nstep"}, "sac": {"autotune": False, "alpha": 1e-4}}.get(algorithm, {})
    folder = train(algorithm, "Ring", gamma=0.8, n_step=n, **QUICK[algorithm], **flags)
    exact = np.linalg.solve(np.eye(3) - 0.8 * np.roll(np.eye(3), 1, 1), [0, 1, 2])
    assert [aclab.load(folder).value(state) for state in range(3)] == pytest.approx(exact, abs=0.1)
    if algorithm in ("a2c", *OFF_POLICY):
        assert column(folder, "critic/rmse")[-1] < 0.1


def test_soft_values_include_the_entropy():
    """Where actions do not matter the policy tends to uniform, whose entropy on [-1, 1] is log 2."""
    folder = train("sac", "Ring", gamma=0.8, n_step=2, autotune=False, alpha=1.0, **QUICK["sac"])
    mean = np.mean([aclab.load(folder).value(state) for state in range(3)])
    assert mean == pytest.approx((1 + 0.8 * np.log(2)) / 0.2, abs=0.25)
    assert abs(column(folder, "critic/bias")[-1]) < 0.25


@DEVICES
@pytest.mark.parametrize(
    ("algorithm", "env_id", "steps", "floor"),
    [
        ("ppo", "CartPole-v1", ..., 475),
        ("trpo", "CartPole-v1", 40_000, 400),
        ("a2c", "CartPole-v1", 80_000, 400),
        ("a3c", "CartPole-v1", 80_000, 200),
        ("onestep_ac", "CartPole-v1", 10_000, 150),
        ("ppo", "Pendulum-v1", 100_000, -300),
        *[(name, "Pendulum-v1", 7000, -600) for name in OFF_POLICY],
    ],
)
def test_learns_a_real_task(algorithm, env_id, steps, floor, device):
    """Random actions score about 22 on CartPole and -1,200 on Pendulum."""
    if algorithm == "a3c" and device == "cuda":
        pytest.skip("a3c runs on the CPU")
    flags = {"run_dir": "run", "wandb_mode": "disabled", "compile": "off", "eval_every": 0, "device": device}
    folder = run(algorithm, words(env_id=env_id, total_timesteps=steps, **flags))
    assert read(folder, "summary.json")["eval/return"] >= floor
