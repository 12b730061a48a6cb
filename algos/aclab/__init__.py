"""The harness that every algorithm shares: flags, environments, speed, logging and checkpoints."""

from .demos import demonstrations
from .envs import Transitions
from .errors import UserError, command, say
from .flags import Count, Depth, Flags, Fraction, Positive, Rate, Size, Steps, Weight, Whole
from .loading import TrainedAgent, load
from .metrics import explained_variance
from .normalize import Normalizer, ReturnScale
from .optim import Adam
from .parsing import parse
from .replay import Batch
from .rollout import Window, minibatches, values
from .run import Run
from .spaces import Array, Spaces, SplitLogits
from .workers import Worker, Workers

__all__ = [
    "Adam",
    "Array",
    "Batch",
    "Count",
    "Depth",
    "Flags",
    "Fraction",
    "Normalizer",
    "Positive",
    "Rate",
    "ReturnScale",
    "Run",
    "Size",
    "Spaces",
    "SplitLogits",
    "Steps",
    "TrainedAgent",
    "Transitions",
    "UserError",
    "Weight",
    "Whole",
    "Window",
    "Worker",
    "Workers",
    "command",
    "demonstrations",
    "explained_variance",
    "load",
    "minibatches",
    "parse",
    "say",
    "values",
]
