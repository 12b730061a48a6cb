"""`aclab bias-variance`: a2c.py's advantage estimators, measured against the exact answer."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from ..envs import Transitions
from ..errors import UserError
from ..flags import Count, Fraction, Range, Whole
from ..folder import replacing
from ..registry import make_env
from ..scripts import import_script, shipped
from ..spaces import Array
from .figures import panels
from .tabular import Model

LAMBDAS = (0, 0.2, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95, 1)
NS = (1, 2, 4, 8, 16, 32, 64)
CRITIC_ERRORS = (0, 0.5, 1, 2)  # the deviation of the critic's error, as a multiple of V's own over the states
MEASURES = ("squared bias", "variance", "mean squared error")


@dataclass(frozen=True)
class BiasVariance:
    """Plot the bias, variance and mean squared error of the advantage estimates against λ and n, on a tabular task."""

    env_id: str = "FrozenLake-v1"  # a task with a known model
    env_kwargs: dict[str, Any] = field(default_factory=dict)  # arguments of gym.make
    gamma: Annotated[float, Range(0, 0.995, exclusive=True)] = 0.95  # γ, the discount
    epsilon: Fraction = 0.2  # the policy is the optimal one, but for this share of random actions
    episodes: Count = 10_000  # sampled for the variance; the bias is exact
    seed: Whole = 1  # of the episodes and of the critics' errors
    out: Path = Path("bias-variance.png")  # the figure: a .png, .pdf or .svg file

    def run(self) -> None:
        if self.out.suffix not in (".png", ".pdf", ".svg"):
            raise UserError(f"--out must name a .png, .pdf or .svg file, not {self.out}.")
        with make_env(self.env_id, self.env_kwargs) as env:
            model = Model(env, self.gamma)
        policy, rng = model.nearly_optimal(self.epsilon), np.random.default_rng(self.seed)
        value = model.solve(policy)[0]
        error = value.std() * rng.standard_normal(model.states)
        results = measure(model, policy, [value + size * error for size in CRITIC_ERRORS], self.episodes, rng)

        figure, grid = panels(f"Advantage estimates on {self.env_id}, γ = {self.gamma}", 3, 2, height=3)
        print("critic error   best λ   its MSE   best n   its MSE")
        for size, result in zip(CRITIC_ERRORS, results, strict=True):
            line = f"{size:12}"
            families = (("λ", LAMBDAS, result[:, : len(LAMBDAS)]), ("n", (*NS, "MC"), result[:, len(LAMBDAS) :]))
            for row, (name, ticks, curves) in enumerate(families):
                for axes, title, curve in zip(grid[3 * row :], MEASURES, curves, strict=False):
                    axes.plot(
                        list(map(str, ticks)),
                        curve,
                        "o-",
                        markersize=3,
                        label=f"error {size} × sd(V)" if size else "exact critic",
                    )
                    axes.set(xlabel=name, ylabel=title)
                    axes.tick_params(labelsize=8)
                line += f"{ticks[curves[2].argmin()]:>9}{curves[2].min():10.3g}"
            print(line)
        figure.legend(*grid[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        with replacing(self.out) as file:
            figure.savefig(file, format=self.out.suffix[1:])
        print(f"Figure: {self.out}")


def measure(model: Model, policy: Array, critics: list[Array], episodes: int, rng: np.random.Generator) -> Array:
    """[critic, measure, estimator], averaged over states and actions as the policy gradient weighs them.

    The bias is against Q(s, a) - critic(s): an error in the baseline is shared by all actions, and moves no gradient.
    """
    q = model.solve(policy)[1]
    weights = (model.visits(policy)[:, None] * policy).ravel()
    weights /= weights.sum()
    means = np.array([list(estimates(*model.mean_episode(policy, critic), model.gamma)) for critic in critics])
    truth = np.array([(q - critic[:, None]).ravel() for critic in critics])
    squared_bias = np.square(means - truth[:, None]) @ weights
    variance = np.zeros_like(squared_bias)
    for first in np.array_split(rng.choice(len(weights), episodes, p=weights), -(-episodes // 2000)):
        steps = model.sample(policy, *np.divmod(first, model.actions), rng)
        sampled = [list(estimates(steps, critic[steps.obs], critic[steps.next_obs], model.gamma)) for critic in critics]
        variance += np.square(sampled - means[..., first]).sum(-1) / episodes
    return np.stack([squared_bias, variance, squared_bias + variance], 1)


def estimates(steps: Transitions, value: Array, next_value: Array, gamma: float) -> Iterator[Array]:
    """The first step's advantage by GAE for each λ, by n steps for each n, and by Monte Carlo."""
    a2c = import_script(shipped("a2c"))
    for lam in LAMBDAS:
        yield a2c.gae(steps, value, next_value, gamma, lam)[0].copy()
    for n in NS:
        yield a2c.n_step(Transitions(*(part[:n] for part in steps)), value[:n], next_value[:n], gamma, n)[0].copy()
    yield a2c.monte_carlo(steps, value, next_value, gamma)[0].copy()
