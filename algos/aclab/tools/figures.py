"""The figures of a report."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from .results import SCORES, Result, Setting, order, series

MOST_LINES = 10

mpl.rcParams.update(
    {
        "text.parse_math": False,  # a $ in a user's text is a $
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "grid.alpha": 0.25,
        "legend.frameon": False,
        "legend.fontsize": 9,
        "pdf.fonttype": 42,  # journals refuse Type 3 fonts
        "savefig.dpi": 150,
    }
)


def panels(title: str, columns: int, rows: int = 1, height: float = 3.6) -> tuple[Figure, list[Any]]:
    figure = Figure((10, height * rows), layout="constrained")
    figure.suptitle(_short(title, 100))
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def learning_curves(task: str, settings: list[Setting]) -> Figure:
    figure, (axes,) = panels(task, 1, height=4.4)
    for setting in settings:
        if curve := setting.curve():
            steps, estimate = curve
            (line,) = axes.plot(steps, estimate.value, label=" " + _short(setting.label))
            axes.fill_between(steps, estimate.low, estimate.high, color=line.get_color(), alpha=0.15, linewidth=0)
    axes.set(xlabel="steps", ylabel="training return")
    axes.xaxis.set_major_formatter(mpl.ticker.EngFormatter(sep=""))
    if axes.lines:
        figure.legend(loc="outside right center")
    return figure


def intervals(task: str, settings: list[Setting]) -> Figure:
    figure, both = panels(task, 2, height=1.3 + 0.3 * len(settings))
    for axes, (score, name) in zip(both, SCORES.items(), strict=True):
        for row, setting in enumerate(settings):
            values, (value, low, high) = setting.values(score), setting.estimates[score]
            axes.barh(row, high - low, 0.6, left=low, color=f"C{row}", alpha=0.35)
            axes.vlines(value, row - 0.3, row + 0.3, color="black")
            axes.plot(values, np.full(len(values), row), ".", color=f"C{row}")
        axes.use_sticky_edges = False
        axes.set(xlabel=name, ylim=(len(settings) - 0.5, -0.5))
        axes.set_yticks(range(len(settings)), [_short(setting.label) * (axes is both[0]) for setting in settings])
    return figure


def against_flags(task: str, settings: list[Setting]) -> Iterator[tuple[str, Figure]]:
    """For each numeric flag that varies, the scores against it, with a line for each choice of the other flags."""
    numeric = [name for setting in settings for name, value in setting.varied.items() if type(value) in (int, float)]
    for flag in dict.fromkeys(numeric):
        lines = defaultdict(list)
        for setting in settings:
            if type(setting.varied.get(flag)) in (int, float):
                others = {name: value for name, value in setting.varied.items() if name != flag}
                lines[Setting(setting.script, others, []).label].append(setting)
        ticks = sorted({setting.varied[flag] for line in lines.values() for setting in line}, key=order)
        if len(ticks) < 2:
            continue
        spaced, joined = len(ticks) <= 12, len(lines) <= MOST_LINES
        figure, both = panels(task, 2)
        for axes, (score, name) in zip(both, SCORES.items(), strict=True):
            for label, members in lines.items() if joined else [("", [s for line in lines.values() for s in line])]:
                line = sorted(members, key=lambda setting: setting.varied[flag])
                x = [ticks.index(setting.varied[flag]) if spaced else setting.varied[flag] for setting in line]
                value, low, high = np.array([setting.estimates[score] for setting in line]).T
                errors = np.maximum(0, [value - low, high - value])
                axes.errorbar(
                    x, value, errors, fmt="o-" if joined else "o", capsize=3, markersize=4, label=" " + _short(label)
                )
            if spaced:
                axes.set_xticks(range(len(ticks)), [f"{tick:.4g}" for tick in ticks])
            elif ticks[0] > 0 and ticks[-1] > 20 * ticks[0]:
                axes.set_xscale("log")
                axes.xaxis.set_major_formatter("{x:g}")
                axes.xaxis.set_minor_formatter("")
            axes.set(xlabel=flag, ylabel=name)
        if joined:
            figure.legend(*both[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(len(lines), 4))
        yield flag, figure


def one_run(run: Result) -> Figure:
    rows = run.folder.rows()
    names = list(dict.fromkeys(name for row in rows for name in row))
    groups = {
        "return": ["charts/episodic_return", "eval/return"],
        "V(s) at the fixed states": [name for name in names if name.startswith("values/")],
        "the critic against what followed": ["critic/prediction", "critic/realised_return"],
        **{name.removeprefix("losses/"): [name] for name in names if name.startswith("losses/")},
    }
    groups = {title: metrics for title, metrics in groups.items() if set(metrics) & set(names)}
    figure, grid = panels(f"{run.script} on {run.task}, seed {run.seed}", 3, max(1, -(-len(groups) // 3)), height=2.6)
    for axes, (title, metrics) in zip(grid, groups.items(), strict=False):
        for metric in metrics:
            steps, values = series(rows, metric)
            axes.plot(steps, values, "o-" if len(steps) < 20 else "-", label=" " + metric, markersize=4)
        axes.set_title(title, fontsize=10)
        axes.xaxis.set_major_formatter(mpl.ticker.EngFormatter(sep=""))
        if len(metrics) > 1:
            axes.legend(fontsize=7)
    for axes in grid[len(groups) :]:
        axes.remove()
    figure.supxlabel("steps", fontsize=10)
    return figure


def _short(text: str, width: int = 60) -> str:
    return textwrap.shorten(text, width, placeholder=" …")
