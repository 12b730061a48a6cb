"""Device, threads and compilation: what makes the update fast and does not change what it says."""

import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from .errors import UserError, first_line, say
from .flags import Flags
from .optim import Adam

CORES = torch.get_num_threads()  # before any run changes it; respects OMP_NUM_THREADS and CPU affinity
WORTH_COMPILING = 10_000  # updates; each saves a millisecond or two, and a cold compilation costs 10-40 s
WORTH_ONEDNN = 2_000_000  # multiplications in one product; it draws level with MKL at about half of this
CPU_OPTIONS = {
    "cpp_wrapper": True,
    "cpp.use_decompose_tanh": True,
    "cpp.min_chunk_size": 8192,  # sharing less work than this between threads costs more than it saves
    "pattern_matcher": False,
}
CUDA_OPTIONS = {"triton.cudagraphs": True, "online_softmax": False}  # that softmax is for thousands of classes

Metrics = dict[str, Tensor]


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    count = torch.cuda.device_count()  # unlike `is_available`, this leaves CUDA usable in a forked process
    devices = ["cpu", *["cuda"] * (count > 0), *(f"cuda:{index}" for index in range(count))]
    if name not in devices:
        raise UserError(f"--device {name} is not available here. Choose from: {', '.join(devices)}.")
    return torch.device(name)


def is_wide(args: Flags) -> bool:
    """Whether the time goes into matrix products. On narrow networks, whatever speeds those up costs more to start."""
    return getattr(args, "hidden_size", 0) >= 256


def choose_threads(args: Flags) -> int:
    return args.threads or (min(CORES, 4) if is_wide(args) else 1)


def choose_precision(args: Flags, device: torch.device) -> str:
    """`auto` takes bf16 only where it is known to be faster: wide networks on x86 processors that have it."""
    precision: str = getattr(args, "precision", "fp32")
    if precision == "auto":
        return "bf16" if is_wide(args) and device.type == "cpu" and cpu_has("avx512_bf16") else "fp32"
    if precision == "bf16" and device.type == "cpu" and not cpu_has("bf16"):
        say("This CPU has no bf16 instructions, so --precision bf16 is many times slower than fp32.")
    return precision


def configure(threads: int, device: torch.device) -> None:
    threadpool_limits({"libscipy_openblas": 1, "libopenblas": 1})  # NumPy's idle threads spin on the cores torch needs
    torch.set_num_threads(threads)
    torch.distributions.Distribution.set_default_validate_args(False)
    if device.index is not None:
        torch.cuda.set_device(device)


def suits_onednn(args: Flags, obs_size: int, device: torch.device) -> bool:
    """Whether an update's largest matrix product repays oneDNN's few microseconds more for each call."""
    flag = vars(args).get
    rows = flag("batch_size", flag("num_envs", 1) * flag("num_steps", 1) // flag("num_minibatches", 1))
    width = flag("hidden_size", 0)
    return rows * width * max(width, obs_size) >= WORTH_ONEDNN and device.type == "cpu" and cpu_has("avx512_bf16")


def use_onednn(wanted: bool) -> None:
    """Compute fp32 products with oneDNN, which on AMD's AVX-512 processors takes half of MKL's time.

    torch calls oneDNN only when it is allowed to round to bf16. Where it would really round, MKL is kept.
    """
    products = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    products.fp32_precision = "bf16" if wanted else "ieee"
    if wanted:
        probe = torch.full((256, 256), 1 + 2**-20)
        if not torch.equal(probe @ torch.eye(256), probe):
            products.fp32_precision = "ieee"


def cpu_has(instructions: str) -> bool:
    return any(has for name, has in torch.cpu.get_capabilities().items() if name.endswith(instructions))


def will_compile(mode: str, calls: float, device: torch.device) -> bool:
    """Decided by the flags and never by a clock, so that a seed always gives the same run."""
    if mode == "off" or (mode == "auto" and calls < WORTH_COMPILING):
        return False
    compiler = os.environ.get("CXX", {"darwin": "clang++", "win32": "cl"}.get(sys.platform, "g++"))
    if device.type == "cpu" and not shutil.which(compiler):
        say(f"No C++ compiler ({compiler}) was found, so the update runs eagerly, which is slower.")
        return False
    return True


def detached(update: Callable[..., Metrics]) -> Callable[..., Metrics]:
    """`update`, returning plain values: a metric that kept its history would keep the whole graph alive."""

    def step(*args: Any) -> Metrics:
        return {name: value.detach() for name, value in update(*args).items()}

    return step


class Compiled:
    """An update as one graph: losses, gradients and optimiser steps. On CUDA it is replayed as a CUDA graph."""

    def __init__(self, update: Callable[..., Metrics], device: torch.device, usual_shape: Callable[[], bool]) -> None:
        torch._dynamo.config.trace_autograd_ops = True
        # A sweep's worker holds one graph for each shape that its trials use.
        torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4096
        warnings.filterwarnings("ignore", "TensorFloat32")  # torch advises rounding, but fp32 is to mean fp32
        self._cuda = device.type == "cuda"
        options: dict[str, Any] = {"fallback_random": True, "size_asserts": False, "guard_filter_fn": _worth_checking}
        options |= CUDA_OPTIONS if self._cuda else CPU_OPTIONS
        self._eager, self._usual_shape = update, usual_shape
        self._graph = torch.compile(update, fullgraph=True, dynamic=False, options=options)
        self.failed = False

    def __call__(self, *args: Any) -> Metrics:
        if self.failed or not self._usual_shape():  # a run's last, odd batch would not repay a graph of its own
            return self._eager(*args)
        try:
            if not self._cuda:
                return self._graph(*args)
            torch.compiler.cudagraph_mark_step_begin()
            metrics = self._graph(*args)
            copies = torch.stack(list(metrics.values()))  # the next replay overwrites the originals
            return dict(zip(metrics, copies, strict=True))
        except torch._dynamo.exc.TorchDynamoException as error:
            say(f"The update could not be compiled ({first_line(error)}), so it runs eagerly, which is slower.")
            self.failed = True
            return self._eager(*args)


def _worth_checking(guards: Sequence[Any]) -> list[bool]:
    """Before each call, check the tensors and Python values that the graph depends on.

    Checking too that no layer has gained a hook and no import has been rebound costs as much as a small update.
    """
    unchanging = {"EMPTY_NN_MODULE_HOOKS_DICT", "NOT_PRESENT_IN_GENERIC_DICT", "AUTOGRAD_SAVED_TENSORS_HOOKS"}
    imports = {"MODULE_MATCH", "BUILTIN_MATCH", "CLASS_MATCH", "DUPLICATE_INPUT"}
    return [
        guard.guard_type not in unchanging and not (guard.is_global and guard.guard_type in imports) for guard in guards
    ]


def pin_addresses(optimizers: Iterable[Adam]) -> None:
    """A CUDA graph may write only to tensors that are declared never to move. Those of modules already are."""
    for optimizer in optimizers:
        for tensor in optimizer.state_dict().values():
            torch._dynamo.mark_static_address(tensor)
