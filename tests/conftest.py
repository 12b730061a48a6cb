import os
from pathlib import Path

import pytest

os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["PYTHONPATH"] = os.pathsep.join(str(Path(__file__).parent.parent / part) for part in ("algos", "tests"))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test works in a folder of its own, with no W&B account and no datasets."""
    monkeypatch.chdir(tmp_path)
    for name in [
        name
        for name in os.environ
        if name.startswith("WANDB_") and name not in ("WANDB_ERROR_REPORTING", "WANDB_SERVICE")
    ]:
        monkeypatch.delenv(name)
    for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "MINARI_DATASETS_PATH"):
        monkeypatch.setenv(name, str(tmp_path / ".home" / name))
