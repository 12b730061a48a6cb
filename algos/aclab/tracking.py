"""Weights & Biases. It never prompts, and no failure of it reaches the run."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .errors import first_line, say
from .flags import Flags
from .folder import RunFolder


class Tracker:
    def __init__(self, args: Flags, folder: RunFolder, config: dict[str, Any]) -> None:
        self._run: Any = None
        self.location = ""  # where to see the results
        if args.wandb_mode == "disabled":
            return
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # or W&B sends its analytics even from an offline run
        with self._optional():
            import wandb

            wandb.setup().settings.silent = True  # this also keeps `login` off the network
            mode = wandb.setup().settings.mode if args.wandb_mode == "auto" else args.wandb_mode
            if mode == "disabled":
                return
            if mode not in ("offline", "dryrun"):
                try:
                    if wandb.login(prompt=False, verify=False):
                        self._start(args, folder, config, "online")
                    elif args.wandb_mode == "online":
                        say("W&B stays offline until you run `wandb login`.")
                except Exception as error:
                    say(f"W&B could not go online ({first_line(error)}), so it logs offline.")
            if self._run is None:
                self._start(args, folder, config, "offline")

    def _start(self, args: Flags, folder: RunFolder, config: dict[str, Any], mode: Any) -> None:
        import wandb

        settings = wandb.Settings(
            silent=True, console="off", init_timeout=20, finish_timeout=60, x_save_requirements=False
        )
        run = wandb.init(
            project=args.wandb_project or wandb.setup().settings.project or "aclab",
            entity=args.wandb_entity,
            group=args.wandb_group,
            name=folder.path.resolve().name,
            id=config["wandb_id"],
            resume="allow" if args.resume and mode == "online" else None,
            config={"algorithm": config["algorithm"], **config["args"]},
            allow_val_change=True,
            dir=folder.path.resolve(),  # a W&B service started elsewhere may be the one that writes
            mode=mode,
            reinit="finish_previous",
            settings=settings,
        )
        self._run = run
        run.define_metric("*", step_metric="global_step")
        self.location = (
            str(run.url)
            if mode == "online"
            else f"offline; upload with: wandb sync {shlex.quote(os.path.relpath(Path(run.dir).parent))}"
        )
        # A resumed run sends the rows that W&B lacks. Offline that is all of them, so the newest folder is whole.
        first = run.step if args.resume else 0
        for row in folder.rows():
            if row["global_step"] >= first:
                self.log(row)

    def log(self, row: dict[str, float], video: Path | None = None) -> None:
        if self._run:
            with self._optional():
                import wandb

                media = {"eval/video": wandb.Video(str(video), format="mp4")} if video else {}
                self._run.log({**row, **media}, step=int(row["global_step"]), commit=True)

    def close(self, failed: bool) -> None:
        if self._run:
            with self._optional():
                self._run.finish(exit_code=int(failed))
            self._run = None

    @contextmanager
    def _optional(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            say(f"W&B failed ({first_line(error)}). The run goes on, and metrics.jsonl has every row.")
            run, self._run, self.location = self._run, None, ""
            with suppress(Exception):
                run.finish(exit_code=1)
