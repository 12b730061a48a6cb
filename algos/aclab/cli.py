"""The `aclab` command."""

import importlib
import sys
from dataclasses import fields

from .errors import UserError, command
from .flags import suggest
from .parsing import flag_name, parse, parse_dataclass
from .scripts import ALGORITHMS, import_script, shipped

# Each is imported only when it is used: name → module, class, summary.
TOOLS = {
    "eval": ("use", "Eval", "score a trained agent, or film it"),
    "record": ("use", "Record", "write its episodes as a Minari dataset"),
    "export": ("use", "Export", "write its policy as an ONNX model"),
    "sweep": ("sweep", "Sweep", "run a W&B sweep file with no server"),
    "report": ("report", "Report", "compare runs, with confidence intervals"),
    "bias-variance": ("bias_variance", "BiasVariance", "measure the advantage estimators against the exact answer"),
}


@command()
def main() -> None:
    name, *argv = sys.argv[1:] or ["--help"]
    if name.startswith("--"):  # `wandb agent` passes only flags, so a sweep over algorithms says --algorithm=NAME
        chosen, others = _split([name, *argv], {"algorithm"})
        name, argv = (chosen[-1].rpartition("=")[2], others) if chosen else (name, argv)
    if (algorithm := name.replace("-", "_")) in ALGORITHMS:
        script = import_script(shipped(algorithm))
        script.train(parse(script.Args, argv, f"aclab {name}"))
    elif name in TOOLS:
        module, title, _ = TOOLS[name]
        tool = getattr(importlib.import_module(f"aclab.tools.{module}"), title)
        if name == "sweep":
            own, others = _split(argv, {item.name for item in fields(tool)} | {"help"})
            parse_dataclass(tool, own, "aclab sweep").run(others)
        else:
            parse_dataclass(tool, argv, f"aclab {name}").run()
    elif name in ("-h", "--help"):
        print(f"usage: aclab COMMAND [--help]\n\n  {', '.join(ALGORITHMS)}\n  {'':15}train that algorithm")
        print("\n".join(f"  {tool:15}{summary}" for tool, (_, _, summary) in TOOLS.items()))
    else:
        raise UserError(f"there is no command {name!r}.{suggest(name, [*ALGORITHMS, *TOOLS])} See aclab --help.")


def _split(argv: list[str], names: set[str]) -> tuple[list[str], list[str]]:
    """The words that belong to these flags, and the others."""
    own, others = list[str](), list[str]()
    current = own
    for word in argv:
        if word.startswith("--"):
            current = own if flag_name(word) in names else others
        current.append(word)
    return own, others
