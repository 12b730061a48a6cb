"""`aclab sweep`: the trials of a sweep file, on this machine's cores or on Slurm."""

import multiprocessing
import os
import shlex
import signal
import threading
import traceback
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pebble
import tyro

from ..envs import START_METHOD
from ..errors import Interrupted, UserError, first_line, require, say
from ..flags import OPERATIONAL, Count, Flags, Size, spell
from ..folder import RunFolder
from ..hardware import CORES, choose_device, choose_threads
from ..parsing import flag_name, parse
from ..progress import Progress
from ..provenance import Provenance
from ..registry import make_env, spaces_for
from ..scripts import import_script
from ..signals import StopRequest
from .sweep_file import SweepFile, Trial


@dataclass(frozen=True)
class Sweep:
    """Run a grid or random W&B sweep file with no server. Any other flag goes to every trial, over the file's value."""

    file: tyro.conf.Positional[Path]  # the sweep file
    out: Path  # the folder for the trials; run again with the same one to finish them
    jobs: Size | None = None  # trials at a time; None fills the cores, or on Slurm sets no limit
    count: Count | None = None  # the number of trials, in place of the file's run_cap
    slurm: bool = False  # submit the trials as a Slurm job array
    slurm_options: dict[str, Any] = field(
        default_factory=dict
    )  # for submitit, as in "{'partition': 'cpu', 'time': 120}"

    def run(self, overrides: Sequence[str]) -> None:
        if self.slurm_options and not self.slurm:
            raise UserError("--slurm-options has no effect without --slurm.")
        file = SweepFile(self.file)
        if file.method == "bayes":
            raise UserError(
                f"a Bayesian search needs W&B's server: "
                f"run `wandb sweep {shlex.quote(str(self.file))}`, then `wandb agent`."
            )
        trials = _checked(file.trials(_by_flag(overrides), self.count), file, self.out, here=not self.slurm)
        waiting = [job for job in trials if not job.finished()]
        say(f"{len(trials):,} trials in {self.out}: {len(trials) - len(waiting):,} finished, {len(waiting):,} to run.")
        if waiting:
            with RunFolder(self.out).locked():
                (self.out / "logs").mkdir(exist_ok=True)
                if self.slurm:
                    return self._submit(waiting)
                self._run_here(waiting)
        print(
            f"All {len(trials):,} trials are finished. "
            f"Next: aclab report {shlex.quote(str(self.out))} --out report.html"
        )

    def _run_here(self, jobs: list[Job]) -> None:
        workers = min(len(jobs), self.jobs or max(1, CORES // max(job.cores for job in jobs)))
        # A worker keeps its compiled graphs from one trial to the next.
        context: Any = multiprocessing.get_context(START_METHOD)
        # Where there is a GPU, torch cannot learn in the fork of a process that has learned. So those trials go first.
        queue = iter(sorted(jobs, key=lambda job: not job.forks))
        progress, failed = Progress(len(jobs), 0, "trials"), 0
        running: dict[Any, Job] = {}
        with StopRequest() as stop, pebble.ProcessPool(workers, initializer=_follow_parent, context=context) as pool:
            try:
                for done in range(len(jobs)):
                    while len(running) < workers and not stop.signal and (job := next(queue, None)):
                        running[pool.schedule(job)] = job
                    while not stop.signal and not (ready := wait(running, 0.2, FIRST_COMPLETED).done):
                        progress.show(done, f"{failed} failed")
                    if stop.signal:
                        progress.say("Saving the running trials; Ctrl-C again stops at once.")
                        while wait(running, 0.2).not_done:
                            for process in multiprocessing.active_children():
                                process.terminate()
                        raise Interrupted("Stopped. Run the same command again to go on.", stop.signal)
                    future = ready.pop()
                    job, error = running.pop(future), future.exception()
                    if message := job.note_failure(f"its process died ({error})") if error else future.result():
                        failed += 1
                        progress.say(f"{job.folder.name} failed: {message} See {job.log}")
                    progress.show(done + 1, f"{failed} failed")
            except BaseException:
                pool.stop()
                for process in multiprocessing.active_children():
                    process.kill()
                raise
            finally:
                progress.close()
        if failed:
            raise UserError(
                f"{failed:,} of {len(jobs):,} trials failed. Running the same command again retries only those."
            )

    def _submit(self, jobs: list[Job]) -> None:
        submitit = require("submitit", "slurm")
        options = {"job_name": self.file.stem, "time": 240, "cpus_per_task": max(job.cores for job in jobs)}
        try:
            executor = submitit.SlurmExecutor(self.out.resolve() / "slurm", max_num_timeout=100)
            executor.update_parameters(**options | {"array_parallelism": self.jobs or len(jobs)} | self.slurm_options)
            submitted = executor.submit_array([replace(job, raises=True) for job in jobs])
        except (RuntimeError, ValueError, submitit.core.utils.FailedJobError) as error:
            raise UserError(f"cannot submit to Slurm: {first_line(error)}") from error
        print(
            f"Submitted {len(jobs):,} trials as Slurm job {submitted[0].job_id.partition('_')[0]}. "
            f"Logs go to {self.out / 'logs'}."
        )


@dataclass(frozen=True)
class Job:
    """One trial, which starts or resumes when called. It returns why it failed, or an empty string."""

    script: Path
    argv: tuple[str, ...]
    folder: Path
    steps: int
    cores: int
    forks: bool  # whether it learns in processes of its own
    raises: bool = False  # Slurm tells failure by an exception

    @property
    def log(self) -> Path:
        return self.folder.parent / "logs" / f"{self.folder.name}.log"

    def finished(self) -> bool:
        return bool((RunFolder(self.folder).read("summary.json") or {}).get("global_step", 0) >= self.steps)

    def note_failure(self, message: str) -> str:
        if (self.folder / "config.json").exists():
            RunFolder(self.folder).write("failure.json", {"error": message})
        return f"{message}."

    def __call__(self) -> str:
        with self.log.open("a", encoding="utf-8", buffering=1) as log, redirect_stdout(log), redirect_stderr(log):
            try:
                script = import_script(self.script)
                where = "--resume" if (self.folder / "config.json").exists() else "--run-dir"
                script.train(parse(script.Args, [*self.argv, f"{where}={self.folder}"]))
            except Exception as error:
                log.write(f"{error}\n" if isinstance(error, UserError) else traceback.format_exc())
                if self.raises:
                    raise
                return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {first_line(error)}."
        return ""

    def checkpoint(self) -> Any:
        """submitit requeues this when Slurm pre-empts the job or its time runs out."""
        return require("submitit", "slurm").helpers.DelayedSubmission(self)


def _by_flag(words: Sequence[str]) -> dict[str, list[str]]:
    flags: dict[str, list[str]] = {}
    for word in words:
        if word.startswith("--"):
            current = flags.setdefault(flag_name(word).removeprefix("no_"), [])
        elif not flags:
            raise UserError(f"aclab sweep takes one file, and was also given {word!r}.")
        current.append(word)
    return flags


def _checked(trials: list[Trial], file: SweepFile, out: Path, here: bool) -> list[Job]:
    """Parse every trial, make every environment and compare every existing folder, before any trial starts."""
    jobs: dict[str, Job] = {}
    made = set()
    for trial in trials:
        kind, folder = import_script(trial.script).Args, RunFolder(out / trial.name)
        try:
            args: Flags = parse(kind, trial.argv)
            args.check()
            if args.run_dir or args.resume:
                raise UserError("the sweep chooses the folder, so --run-dir and --resume have no effect.")
            if (environment := (args.env_id, repr(args.env_kwargs))) not in made:
                made.add(environment)
                with make_env(args.env_id, args.env_kwargs) as env:
                    spaces_for(args, env)
            if args.device != "auto" and here:
                choose_device(args.device)
            if folder.read("config.json"):
                Provenance(args).check_continues(folder, args)
        except SystemExit:  # tyro has said what is wrong
            raise UserError(f"in the trial {shlex.join(trial.argv)}") from None
        except UserError as error:
            raise UserError(f"in the trial {shlex.join(trial.argv)}: {error}") from error
        tracking = {"wandb_project": file.content.get("project"), "wandb_entity": file.content.get("entity")}
        tracking["wandb_group"] = file.content.get("name") or file.path.stem
        extra = [
            f"{spell(name)}={v}"
            for name, v in tracking.items()
            if v and not getattr(args, name) and args.wandb_mode != "disabled"
        ]
        cores = choose_threads(args) * getattr(args, "num_workers", 1)
        identity = repr(
            {name: value for name, value in asdict(args).items() if name in file.parameters or name not in OPERATIONAL}
        )
        # Trials with the same flags would be the same run, which a report would count as two seeds.
        job = Job(trial.script, (*trial.argv, *extra), folder.path, args.total_timesteps, cores, args.cpu_only)
        jobs.setdefault(identity, job)
    if len(jobs) < len(trials):
        say(f"{len(trials) - len(jobs):,} trials repeat the flags of another, and are left out.")
    return list(jobs.values())


def _follow_parent() -> None:
    """A worker leaves Ctrl-C to the sweep, and saves its trial and exits if the sweep is killed."""

    def watch(parent: Any) -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(10)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=(multiprocessing.parent_process(),), daemon=True).start()
