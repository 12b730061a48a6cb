"""The wheel works outside the checkout."""

import shutil
import sysconfig
import venv
from pathlib import Path
from subprocess import run

from helpers import ROOT, read, small


def test_the_wheel_trains_reports_and_serves_a_copied_script(monkeypatch):
    shutil.copytree(ROOT / "algos", "source/algos", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "requirements.txt", "README.md"):
        shutil.copy(ROOT / name, "source")
    # A new environment that borrows this one's dependencies, but not its editable aclab: that is a .pth file there.
    venv.create("env", symlinks=True)
    (next(Path("env").glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    monkeypatch.delenv("PYTHONPATH")
    python = Path("env/bin/python").absolute()
    run([python, "-m", "pip", "wheel", "-q", "--no-deps", "--no-index", "--no-build-isolation", "./source"], check=True)
    run(
        [python, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--ignore-installed", *Path().glob("*.whl")],
        check=True,
    )
    shutil.move("source/algos/ppo.py", "mine.py")
    shutil.rmtree("source")
    where = run(
        [python, "-c", "import importlib.util as u; print(u.find_spec('aclab').origin)"], capture_output=True, text=True
    )
    assert Path(where.stdout.strip()).is_relative_to(Path("env").absolute())

    run(["env/bin/aclab", "ppo", *small("ppo", "CartPole-v1", run_dir="runs/command", preset=...)], check=True)
    run([python, "mine.py", *small("ppo", "CartPole-v1", run_dir="runs/copy", preset=...)], check=True)
    run(["env/bin/aclab", "report", "runs"], check=True)
    assert read("runs/command", "summary.json")["eval/return"] == read("runs/copy", "summary.json")["eval/return"]
    assert not read("runs/copy", "config.json")["edited"] and Path("report.html").exists()
