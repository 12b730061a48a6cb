"""`aclab report` and `aclab bias-variance`."""

import csv
import json
import shutil
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import aclab
from aclab.tools import bias_variance
from aclab.tools.results import gather
from aclab.tools.statistics import interquartile_mean, probability_of_improvement
from aclab.tools.tabular import Model
from helpers import read, run, tool, train


@pytest.fixture
def made_up():
    """Makes copies of one real run's folder, with other flags and scores."""
    real = train("ppo", run_dir="real")

    def make(name, score, status="finished", **flags):
        folder = Path(shutil.copytree(real, Path("runs", name)))
        config = read(folder, "config.json")
        (folder / "config.json").write_text(json.dumps(config | {"args": config["args"] | flags}))
        (folder / "summary.json").write_text(json.dumps({"eval/return": score, "charts/mean_return": score / 2}))
        if status != "finished":
            (folder / "summary.json").rename(folder / ("failure.json" if status == "failed" else "other"))
        return folder

    return make


def table():
    return list(csv.DictReader(Path("report-files/table.csv").read_text().splitlines()))


def test_statistics_by_hand():
    assert interquartile_mean(np.array([100.0, 1, 2, 3, 4, 5, 6, -50])).value == 3.5
    assert np.isnan(interquartile_mean(np.array([1.0, 2])).low)
    assert probability_of_improvement(np.array([1, 3]), np.array([0, 1, 2])) == (1.5 + 3) / 6


def test_intervals_cover_the_truth_about_as_often_as_they_say():
    estimate = interquartile_mean(np.random.default_rng(0).normal(size=(20, 300)), 500)
    assert 0.89 < np.mean((estimate.low < 0) & (estimate.high > 0)) < 0.99


def test_runs_are_pooled_over_seeds_and_nothing_else(made_up, capsys):
    for seed, score in enumerate([1, 10, 20, 99]):
        made_up(f"a{seed}", score, seed=seed, gae_lambda=0.5, threads=seed + 1)
        made_up(
            f"b{seed}", 2 * score, ["finished", "failed", "unfinished", "finished"][seed], seed=seed, gae_lambda=0.9
        )
    made_up("c", 7, gae_lambda=0.9, gamma=0.5)
    made_up("d", 8, gae_lambda=0.5, env_kwargs={"delay": 1})
    made_up("twin", 1, seed=0, gae_lambda=0.5)
    (made_up("torn", 0) / "config.json").write_text("{")
    tool("report", "runs", "runs/a0")
    columns = ("gae_lambda", "gamma", "seeds", "failed", "unfinished", "eval/return iqm")
    assert [[row[name] for name in columns] for row in table()] == [
        ["0.9", "0.5", "1", "0", "0", "7.0"],
        ["0.5", "0.99", "4", "0", "0", "15.0"],
        ["0.9", "0.99", "4", "1", "1", "100.0"],
        ["", "", "1", "0", "0", "8.0"],
    ]
    page, output = Path("report.html").read_text(), capsys.readouterr()
    assert "ppo gamma=0.99 gae_lambda=0.5" in output.out and output.err.count("Left out") == 2
    assert "://" not in page and page.count('src="data:image/png') == page.count("<img") == 5
    assert [len(list(Path("report-files").glob(f"*.{kind}"))) for kind in ("png", "pdf")] == [5, 5]


def test_an_extended_run_is_not_pooled_with_straight_ones():
    train("ppo", run_dir="runs/straight", seed=2, total_timesteps=192)
    run("ppo", [f"--resume={train('ppo', run_dir='runs/extended')}", "--total-timesteps=192"])
    (settings,) = gather([Path("runs")])[0].values()
    assert [setting.label for setting in settings] == ["ppo extended_from=[128]", "ppo extended_from=none"]


def test_text_stays_text(made_up):
    made_up("a", 1, demos="=1+1", env_id="<script>$\\x$")
    made_up("b", 2, demos="<b>", env_id="<script>$\\x$")
    tool("report", "runs")
    assert "<script>" not in Path("report.html").read_text() and "<b>" not in Path("report.html").read_text()
    assert [row["demos"] for row in table()] == ["<b>", "'=1+1"]


def test_runs_that_have_only_just_begun(made_up):
    for seed in range(2):
        (made_up(str(seed), 0, "unfinished", seed=seed) / "metrics.jsonl").write_text('{"global')
    for folder, count in (("runs", "2"), ("runs/0", "1")):
        tool("report", folder)
        assert table()[0]["unfinished"] == count


def test_no_runs():
    with pytest.raises(aclab.UserError, match="there is no run in"):
        tool("report", ".")


@pytest.fixture
def lake():
    return Model(gym.make("FrozenLake-v1"), 0.9)


def test_exact_values_by_hand():
    model = Model(gym.make("FrozenLake-v1", is_slippery=False), 0.9)
    assert model.solve(model.nearly_optimal(0))[0][0] == pytest.approx(0.9**5)  # the goal is six moves away


@pytest.mark.parametrize("seed", range(3))
def test_performance_difference_lemma(lake, seed):
    old, new = np.random.default_rng(seed).dirichlet(np.ones(4), (2, 16))
    value, q = lake.solve(old)
    gain = lake.start @ (lake.solve(new)[0] - value)
    assert gain == pytest.approx(lake.visits(new) @ (new * (q - value[:, None])).sum(1)) and abs(gain) > 1e-5


def test_bias_vanishes_for_an_exact_critic_and_for_monte_carlo(lake):
    rng, policy = np.random.default_rng(0), lake.nearly_optimal(0.2)
    value = lake.solve(policy)[0]
    exact, poor = bias_variance.measure(lake, policy, [value, value + rng.normal(0, 0.2, 16)], 500, rng)
    one = bias_variance.LAMBDAS.index(1)
    assert exact[0].max() < 1e-12 and poor[0, -1] < 1e-12 and poor[0, one] < 1e-12
    assert poor[0, 0] > 1e-3 and exact[1, 0] < exact[1, one]


def test_exact_means_match_sampled_episodes(lake):
    rng, policy = np.random.default_rng(0), lake.nearly_optimal(0.2)
    critic = rng.normal(0, 0.3, 16)
    steps = lake.sample(policy, np.full(6000, 10), np.full(6000, 1), rng)
    sampled = np.array(list(bias_variance.estimates(steps, critic[steps.obs], critic[steps.next_obs], 0.9)))
    exact = np.array(list(bias_variance.estimates(*lake.mean_episode(policy, critic), 0.9)))[:, 10 * 4 + 1]
    np.testing.assert_allclose(sampled.mean(1), exact, atol=0.02)


def test_bias_variance_command():
    tool(
        "bias-variance",
        "--episodes=200",
        "--env-id=CliffWalking-v1" if "CliffWalking-v1" in gym.registry else "--seed=2",
    )
    assert Path("bias-variance.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(aclab.UserError, match="tabular"):
        tool("bias-variance", "--env-id=CartPole-v1")
