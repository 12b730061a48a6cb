"""`breakdown.py SCRIPT FLAGS...` trains, and prints the microseconds a step that each part took in the second half."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import aclab
from aclab.acting import Acting
from aclab.envs import Envs
from aclab.scripts import import_script

SECONDS = {"environment": 0.0, "acting": 0.0, "logging": 0.0}


def timed(owner: type, method: str, part: str) -> None:
    inner = getattr(owner, method)

    def outer(*args: Any) -> Any:
        began, before = time.perf_counter(), SECONDS["acting"]
        result = inner(*args)
        SECONDS["acting"] = before  # logging asks the critic for values, and that is not acting
        SECONDS[part] += time.perf_counter() - began
        return result

    setattr(owner, method, outer)


def main() -> None:
    timed(Envs, "step", "environment")
    timed(Acting, "__call__", "acting")
    timed(aclab.Run, "log", "logging")
    timed(aclab.Run, "continues", "logging")
    continues, marks = aclab.Run.continues, []

    def marked(run: aclab.Run[Any]) -> bool:
        if run.step >= run.args.total_timesteps / 2:
            marks.append({"steps": run.step, "all": time.perf_counter(), **SECONDS})
        return continues(run)

    aclab.Run.continues = marked  # type: ignore[method-assign, assignment]
    source = import_script(Path(sys.argv[1]))
    source.train(aclab.parse(source.Args, sys.argv[2:]))
    spent = {name: marks[-1][name] - marks[0][name] for name in marks[0]}
    spent["update"] = spent["all"] - sum(spent[part] for part in SECONDS)
    print(json.dumps({part: round(1e6 * spent[part] / spent["steps"], 1) for part in (*SECONDS, "update")}))


if __name__ == "__main__":
    main()
