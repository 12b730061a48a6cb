"""`aclab report`: one self-contained page from any set of runs."""

import base64
import csv
import io
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import tyro
from matplotlib.figure import Figure

from ..errors import UserError, say
from ..folder import replacing, safe_name
from . import figures
from .results import SCORES, Setting, gather
from .statistics import MIN_SEEDS, Estimate, probability_of_improvement

STATUSES = ("finished", "unfinished", "failed")


@dataclass(frozen=True)
class Report:
    """Compare runs, finished or not. The figures, as PNG and PDF, and table.csv go into a folder beside the page."""

    folders: tyro.conf.Positional[tuple[Path, ...]]  # run folders, or folders to search for them
    out: Path = Path("report.html")  # the page

    def run(self) -> None:
        if self.out.suffix != ".html":
            raise UserError(f"--out must name an .html file, not {self.out}.")
        tasks, notes = gather(self.folders or [Path("runs")])
        files = self.out.with_name(f"{self.out.stem}-files")
        sections = [
            _section(task, settings, files / f"{i}-{safe_name(task)}")
            for i, (task, settings) in enumerate(tasks.items(), 1)
        ]
        template = jinja2.Template(Path(__file__).with_name("report.html").read_text(encoding="utf-8"), autoescape=True)
        page = template.render(
            sections=sections, notes=notes, scores=SCORES, statuses=STATUSES, show=_show, min_seeds=MIN_SEEDS
        )
        for path, text in ((files / "table.csv", _table(tasks)), (self.out, page)):
            with replacing(path) as file:
                file.write(text.encode())
        for note in notes:
            say(note)
        for task, settings in tasks.items():
            _print(task, settings)
        print(f"Page: {self.out}\nFigures and table.csv: {files}")


def best(settings: list[Setting], count: int = figures.MOST_LINES) -> list[Setting]:
    """The highest-scoring settings, in their given order."""
    scores = np.nan_to_num(
        [[setting.estimates[score].value for setting in settings] for score in reversed(SCORES)], nan=-np.inf
    )
    return [settings[index] for index in sorted(np.lexsort(scores)[-count:])]


def _section(task: str, settings: list[Setting], stem: Path) -> dict[str, Any]:
    shown = best(settings)
    images = []
    for name, caption, figure in _figures(task, settings, shown):
        for kind in ("pdf", "png"):
            path = stem.with_name(f"{stem.name}-{safe_name(name)}.{kind}")
            with replacing(path) as file:
                figure.savefig(file, format=kind)
        images.append({"caption": caption, "png": base64.b64encode(path.read_bytes()).decode()})
    beats = {}
    for score in SCORES:
        rivals = [(setting, setting.values(score)) for setting in shown if len(setting.values(score))]
        if len(rivals) > 1:
            beats[score] = [
                (setting, [probability_of_improvement(own, other) for _, other in rivals]) for setting, own in rivals
            ]
    return {"task": task, "settings": settings, "shown": shown, "images": images, "beats": beats}


def _figures(task: str, settings: list[Setting], shown: list[Setting]) -> Iterator[tuple[str, str, Figure]]:
    if len(settings) == len(settings[0].runs) == 1:
        yield "run", "The run's metrics over training.", figures.one_run(settings[0].runs[0])
        return
    yield (
        "curves",
        "Training return: the interquartile mean over seeds, with its 95% interval.",
        figures.learning_curves(task, shown),
    )
    for flag, figure in figures.against_flags(task, settings):
        yield flag, f"The interquartile mean and its 95% interval against {flag}.", figure
    yield (
        "intervals",
        "The interquartile mean (line), its 95% interval (bar) and each seed (dot).",
        figures.intervals(task, shown),
    )


def _show(estimate: Estimate) -> str:
    if np.isnan(estimate.value):
        return "–"
    value, low, high = (f"{number:,.{1 if abs(estimate.value) >= 10 else 3}f}" for number in estimate)
    return value if np.isnan(estimate.low) else f"{value} [{low}, {high}]"


def _table(tasks: dict[str, list[Setting]]) -> str:
    rows = []
    for task, settings in tasks.items():
        for setting in settings:
            row = {
                "environment": task,
                "script": setting.script,
                "total_timesteps": setting.runs[0].flags["total_timesteps"],
            }
            row |= {"seeds": len(setting.runs)} | {status: setting.count(status) for status in STATUSES}
            for score, estimate in setting.estimates.items():
                mean = setting.values(score).mean() if len(setting.values(score)) else np.nan
                columns = zip(("iqm", "low", "high", "mean"), (*estimate, mean), strict=True)
                row |= {f"{score} {name}": float(value) for name, value in columns if not np.isnan(value)}
            rows.append({_cell(name): _cell(value) for name, value in (row | setting.varied).items()})
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")) else value


def _print(task: str, settings: list[Setting]) -> None:
    shown = best(settings, 20)
    rows = [[task, "seeds", "failed", "unfinished", *SCORES]]
    for setting in shown:
        counts = len(setting.runs), setting.count("failed"), setting.count("unfinished")
        rows.append([setting.label, *map(str, counts), *map(_show, setting.estimates.values())])
    rows = [["".join(filter(str.isprintable, cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *cells in rows:
        print("  ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]))
    print(f"(the best {len(shown)} of {len(settings):,} settings)\n" if len(shown) < len(settings) else "")
