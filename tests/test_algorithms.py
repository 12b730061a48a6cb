"""What every script promises, parametrised so that a new one joins by being listed in aclab.scripts."""

from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch

import aclab
import toy_envs
from aclab.scripts import ALGORITHMS
from helpers import EXACT, OFF_POLICY, ON_POLICY, ROOT, assert_same_run, checkpoint, column, read, rows, run, train

EVERY = pytest.mark.parametrize("algorithm", ALGORITHMS)
BOUNDED = [("nested", "matrix"), ("discrete", "scalar"), ("multidiscrete", "integers")]
OTHERS = [("matrix", "discrete"), ("multibinary", "multidiscrete"), ("scalar", "multibinary"), ("box", "unbounded")]


def test_every_script_is_listed():
    assert {path.stem for path in (ROOT / "algos").glob("*.py")} == set(ALGORITHMS)


@pytest.mark.parametrize(
    ("algorithm", "observation", "action"),
    [(name, *pair) for name in ALGORITHMS for pair in BOUNDED + OTHERS * (name in ON_POLICY)],
)
def test_spaces(algorithm, observation, action):
    agent = aclab.load(
        train(algorithm, "AnySpaces", env_kwargs={"observation": observation, "action": action}, total_timesteps=64)
    )
    obs = toy_envs.SPACES[observation]().sample()
    assert toy_envs.SPACES[action]().contains(agent.act(obs))
    assert np.isfinite(agent.value(obs))


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "message"),
    [(name, {"action": action}, "ppo, trpo") for name in OFF_POLICY for action in ("unbounded", "discrete")]
    + [
        ("ppo", {"observation": "image"}, r"\(8, 8, 3\).*image"),
        ("a2c", {"observation": "text"}, "Text"),
        ("trpo", {"action": "nested"}, "Dict"),
    ],
)
def test_unsupported_spaces_are_named_before_anything_is_written(algorithm, kwargs, message, tmp_path):
    with pytest.raises(aclab.UserError, match=message):
        train(algorithm, "AnySpaces", env_kwargs=kwargs)
    assert not (tmp_path / "run").exists()


@EVERY
def test_run_folder(algorithm):
    many = {} if algorithm == "onestep_ac" else {"num_envs": 4}
    folder = train(algorithm, "Toy", total_timesteps=1000 if many else 200, eval_every=96, **many)
    config, summary = read(folder, "config.json"), read(folder, "summary.json")
    assert summary["global_step"] == rows(folder)[-1]["global_step"] == config["args"]["total_timesteps"]
    assert (summary["eval/return"], summary["eval/return_std"]) == (3, 0)
    assert summary["sps"] == pytest.approx(summary["global_step"] / summary["wall_seconds"])
    assert set(column(folder, "charts/episodic_return")) == {3}
    assert column(folder, "global_step") == sorted(set(column(folder, "global_step")))
    assert column(folder, "values/state_3") and column(folder, "charts/SPS")
    assert (config["format"], config["algorithm"], config["versions"]["gymnasium"]) == (1, algorithm, gym.__version__)
    assert (folder / f"{algorithm}.py").read_bytes() == (ROOT / "algos" / f"{algorithm}.py").read_bytes()


@pytest.mark.parametrize("algorithm", EXACT)
def test_a_seed_gives_one_run_and_evaluating_does_not_change_it(algorithm):
    first = train(algorithm, run_dir="first")
    assert_same_run(first, train(algorithm, run_dir="again"))
    watched = train(algorithm, run_dir="watched", eval_every=16, eval_episodes=3)
    assert len(column(watched, "eval/return")) > 3
    torch.testing.assert_close(checkpoint(first)["agent"], checkpoint(watched)["agent"], rtol=0, atol=0)
    assert column(first, "eval/return") != column(train(algorithm, run_dir="other", seed=2), "eval/return")


@pytest.mark.parametrize("algorithm", ["ppo", "sac"])
def test_worker_processes_give_the_same_run(algorithm):
    assert_same_run(train(algorithm, run_dir="local"), train(algorithm, run_dir="workers", env_workers=True))


@pytest.mark.parametrize(
    ("algorithm", "flags"),
    [
        *[
            ("ppo", {name: value})
            for name, value in {
                "objective": "kl",
                "n_step": 4,
                "recompute_advantages": True,
                "gae_lambda": 0.5,
                "clip_coef": 1e-4,
                "ent_coef": 0.1,
                "vf_coef": 0,
                "max_grad_norm": None,
            }.items()
        ],
        *[("a2c", {name: value}) for name in ("estimator", "critic_target") for value in ("mc", "td", "nstep")],
        *[
            ("trpo", {name: value})
            for name, value in {"n_step": 4, "cg_steps": 1, "cg_damping": 1, "target_kl": 0.1}.items()
        ],
        *[
            ("onestep_ac", {name: value})
            for name, value in {
                "n_step": 4,
                "shared_trunk": True,
                "ent_coef": 1,
                "adam_eps": 1,
                "norm_steps": 10,
            }.items()
        ],
        *[
            (name, {flag: False})
            for name in ("onestep_ac", "a2c", "trpo", "ppo")
            for flag in ("anneal_lr", "norm_obs", "scale_returns")
        ],
        *[
            (name, {flag: v})
            for name in OFF_POLICY
            for flag, v in {
                "n_step": 3,
                "noise_correlation": 0.9,
                "precision": "bf16",
                "tau": 0.5,
                "layer_norm": True,
            }.items()
        ],
        ("td3", {"policy_frequency": 3}),
        ("td3", {"policy_noise": 0}),
        ("sac", {"autotune": False}),
    ],
    ids=str,
)
def test_flags_change_what_is_learned(algorithm, flags):
    plain, changed = (train(algorithm, run_dir=name, **each) for name, each in (("plain", {}), ("changed", flags)))
    assert column(plain, "values/state_1")[-1] != column(changed, "values/state_1")[-1]


@pytest.mark.parametrize(("anneal", "last"), [(True, 0.01 * 2 / 128), (False, 0.01)])
@pytest.mark.parametrize("algorithm", OFF_POLICY)
def test_both_rates_decay_with_the_share_of_steps_left(algorithm, anneal, last):
    with mock.patch.object(aclab.Adam, "descend", autospec=True) as descend:
        train(algorithm, learning_rate=0.01, anneal_lr=anneal, total_timesteps=128, num_envs=2)
    optimizers = {call.args[0] for call in descend.call_args_list}
    assert [optimizer.rate.item() for optimizer in optimizers] == pytest.approx([last, last])


def test_a_fixed_temperature_stays_fixed():
    assert column(train("sac", autotune=False, alpha=0.7), "losses/alpha") == pytest.approx([0.7] * 54)


@pytest.mark.parametrize("algorithm", ["trpo", "ppo"])
@pytest.mark.parametrize("num_steps", [1, 129])
def test_one_row_minibatches_have_finite_losses(algorithm, num_steps):
    folder = train(
        algorithm, num_envs=1, num_steps=num_steps, num_minibatches=128, update_epochs=1, total_timesteps=2 * num_steps
    )
    assert np.isfinite(column(folder, "losses/value_loss")).tolist() == [True, True]


@EVERY
def test_a_short_budget_trains_or_says_why_not(algorithm):
    argv = [
        "--env-id=Pendulum-v1",
        "--total-timesteps=100",
        "--run-dir=run",
        "--wandb-mode=disabled",
        "--eval-episodes=1",
    ]
    if algorithm in OFF_POLICY:
        with pytest.raises(aclab.UserError, match="--learning-starts"):
            run(algorithm, argv)
    else:
        assert column(run(algorithm, argv), "losses/value_loss")


def test_a_run_that_made_no_update_says_so():
    with pytest.raises(aclab.UserError, match="before its first update"):
        train("td3", updates_per_step=0.001)


def test_the_online_window_is_flushed_at_each_episodes_end():
    """Every step is learned from once, and only within its episode: V = 0 makes δ the sum of the rewards left."""
    folder = train("onestep_ac", "Toy", n_step=5, gamma=0.5, critic_lr=1e-12, scale_returns=False, total_timesteps=6)
    assert column(folder, "losses/value_loss") == pytest.approx([(1.75**2 + 1.5**2 + 1) / 3] * 2)


@pytest.mark.parametrize("algorithm", ["ddpg", "td3"])
def test_loud_noise_stays_in_bounds_and_differs_between_environments(algorithm):
    actions = checkpoint(train(algorithm, "AnySpaces", exploration_noise=10, num_envs=4))["replay"]["action"]
    assert (actions.min(), actions.max(), len(actions[:4].unique())) == (-1, 1, 4)


@pytest.mark.parametrize("algorithm", OFF_POLICY)
def test_updates_per_step_means_the_same_for_any_number_of_environments(algorithm):
    for count in (1, 8):
        optimizer = checkpoint(train(algorithm, num_envs=count, updates_per_step=0.25, run_dir=count))[
            "critic_optimizer"
        ]
        assert optimizer["square_weight"].item() == pytest.approx(1 - 0.999**27, rel=1e-3)


@pytest.mark.parametrize("algorithm", EXACT)
def test_learning_does_not_depend_on_the_units_of_actions(algorithm):
    plain = aclab.load(train(algorithm, "Target", run_dir="plain", env_kwargs={"low": -1, "high": 1}))
    scaled = aclab.load(train(algorithm, "Target", run_dir="scaled", env_kwargs={"low": 0, "high": 2000}))
    assert scaled.act([1.0]) == pytest.approx(1000 + 1000 * plain.act([1.0]), abs=0.5)


def test_a_buffer_that_cannot_fit_is_refused_with_its_size():
    with pytest.raises(aclab.UserError, match=r"needs 37,000\.0 GB"):
        train("sac", buffer_size=10**12)


def test_evaluation_of_an_endless_episode_ends_and_says_so(capsys):
    folder = train("ppo", "Toy", env_kwargs={"length": 10**9}, eval_max_steps=50)
    assert (read(folder, "summary.json")["eval/return"], read(folder, "summary.json")["eval/cut"]) == (50, 2)
    assert "were cut" in capsys.readouterr().out
