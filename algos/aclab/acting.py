"""An agent's method as a function of NumPy arrays.

On the few rows that acting takes, torch spends far longer dispatching an operation than computing it. So the method
is traced once and run by NumPy, on views of the very same weights or, if they are on a GPU, on fresh copies. A method
that does anything not listed here runs in torch instead.
"""

import operator
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.distributions import Categorical, Independent, Normal

from .mirror import Mirror
from .products import TunedLinear
from .spaces import Array


class Acting:
    """`method` is a method of a module that takes tensors of [batch, features]. This takes arrays instead."""

    def __init__(self, method: Callable[..., Any], rng: np.random.Generator) -> None:
        self._method, self._rng = method, rng
        self._module: nn.Module = method.__self__  # type: ignore[attr-defined]
        self._device = next(self._module.parameters()).device
        self._viewed: list[Tensor] = []
        self._addresses: list[int] = []
        self._settings: list[tuple[dict[str, Any], str, Any]] = []
        self._untraced = True
        self._mirror: Mirror | None = None
        self.translated: Callable[..., Any] | None = None

    def __call__(self, *arrays: Array) -> Any:
        for attributes, name, value in self._settings:  # the trace took this Python value for a constant
            if attributes[name] is not value:
                self.translated = None
        moved = list(map(Tensor.data_ptr, self._viewed)) != self._addresses  # as after `weight.data = ...`
        if self._untraced or moved:
            self._translate(arrays)
        if self.translated and (not self._mirror or self._mirror.suits(len(arrays[0]))):
            if self._mirror:
                self._mirror.refresh()
            return self.translated(*arrays)
        with torch.no_grad():
            result = self._method(*(torch.as_tensor(array, device=self._device) for array in arrays))
        return tuple(part.cpu().numpy() for part in result) if isinstance(result, tuple) else result.cpu().numpy()

    def _translate(self, example: tuple[Array, ...]) -> None:
        self._untraced, self._viewed, self.translated = False, [], None
        self._mirror = Mirror() if self._device.type == "cuda" else None
        self._settings = [
            (vars(module), name, value)
            for module in self._module.modules()
            for name, value in vars(module).items()
            if not name.startswith("_") and name != "training" and not type(module).__module__.startswith("torch.")
            if type(module) is not TunedLinear
        ]
        state, before = self._rng.bit_generator.state, _global_randomness()
        try:
            function = self._generate()
            if before == _global_randomness():  # a number drawn while tracing would never be drawn again
                function(*example)
                self.translated = function
        except Exception:  # whatever cannot be traced or translated, torch runs
            self._viewed = []
        self._addresses = list(map(Tensor.data_ptr, self._viewed))
        self._rng.bit_generator.state = state

    def _generate(self) -> Callable[..., Any]:
        tracer = _Tracer(autowrap_functions=(Normal, Categorical, Independent))
        tracer.traced_func_name = self._method.__name__
        inputs, lines, scope = [], [], dict[str, Any]()
        for node in tracer.trace(self._module).nodes:
            if node.op == "placeholder":
                inputs.append(node.name)
            elif node.op == "get_attr":
                known: dict[Any, Tensor] = dict(self._module.named_parameters(remove_duplicate=False))
                known |= dict(self._module.named_buffers(remove_duplicate=False))
                scope[node.name] = self._view(known[node.target])
            elif node.op == "output":
                lines.append(f"return {node.args[0]!r}")
            else:
                scope[f"_{node.name}"] = self._operation(node)
                arguments = [*map(repr, node.args), *(f"{key}={value!r}" for key, value in node.kwargs.items())]
                lines.append(f"{node.name} = _{node.name}({', '.join(arguments)})")
        exec(f"def translated({', '.join(inputs)}):\n    " + "\n    ".join(lines), scope)
        function: Callable[..., Any] = scope["translated"]
        return function

    def _view(self, tensor: Tensor) -> Array:
        self._viewed.append(tensor)
        return self._mirror.view(tensor) if self._mirror else tensor.detach().numpy()

    def _operation(self, node: fx.Node) -> Callable[..., Any]:
        if node.op == "call_module":
            return self._layer(self._module.get_submodule(str(node.target)))
        if node.target == "sample":
            return lambda distribution: distribution.sample(self._rng)
        if node.target is torch.randn_like:
            return lambda x: self._rng.standard_normal(x.shape, np.float32)
        if node.target == "clamp" and not node.kwargs:
            low, high = np.array(node.args[1], np.float32), np.array(node.args[2], np.float32)
            if not np.isnan(low + high):  # None became NaN
                return lambda x, *_: np.minimum(np.maximum(x, low), high)
        if node.target is getattr and node.args[1] == "mode":
            return getattr
        return _OPERATIONS[getattr(node.target, "__wrapped__", node.target)]

    def _layer(self, layer: nn.Module) -> Callable[..., Any]:
        if layer._forward_hooks or layer._forward_pre_hooks:
            raise NotImplementedError
        if type(layer) is nn.Linear or type(layer) is TunedLinear:
            weight, bias = self._view(layer.weight).T, self._view(layer.bias)[None]
            return lambda x: x.dot(weight) + bias
        if type(layer) is nn.LayerNorm:
            (size,), eps = layer.normalized_shape, np.array(layer.eps, np.float32)
            average = np.full((size, 1), 1 / size, np.float32)

            def standardize(x: Array) -> Any:
                x = x - x.dot(average)
                return x / np.sqrt((x * x).dot(average) + eps)

            if not layer.elementwise_affine:
                return standardize
            gain, shift = self._view(layer.weight), self._view(layer.bias)
            return lambda x: standardize(x) * gain + shift
        return _OPERATIONS[type(layer)]


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True  # running statistics are read on every call

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return type(module) is TunedLinear or super().is_leaf_module(module, name)

    def create_arg(self, value: Any) -> Any:
        if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
            raise NotImplementedError("a tensor computed while tracing would become a constant")
        return super().create_arg(value)


class _Normal:
    def __init__(self, loc: Array, scale: Array) -> None:
        self.mode, self.scale = loc, scale

    def sample(self, rng: np.random.Generator) -> Any:
        return self.mode + self.scale * rng.standard_normal(self.mode.shape, np.float32)


class _Categorical:
    def __init__(self, *, logits: Array) -> None:
        self.logits = logits

    @property
    def mode(self) -> Any:
        return self.logits.argmax(-1)

    def sample(self, rng: np.random.Generator) -> Any:
        """The largest of the logits plus Gumbel noise is an exact draw from their softmax."""
        return (self.logits + rng.gumbel(size=self.logits.shape).astype(np.float32)).argmax(-1)


def _global_randomness() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state()[2], torch.get_rng_state().numpy().tobytes()


_ZERO = np.zeros((), np.float32)  # NumPy would convert a Python number on every call
_OPERATIONS: dict[Any, Callable[..., Any]] = {
    **{op: op for op in (operator.add, operator.sub, operator.mul, operator.truediv, operator.neg, operator.getitem)},
    nn.Identity: lambda x: x,
    nn.Tanh: np.tanh,
    nn.ReLU: lambda x: np.maximum(x, _ZERO),
    "tanh": np.tanh,
    "exp": np.exp,
    "reshape": np.ndarray.reshape,
    "squeeze": np.ndarray.squeeze,
    "chunk": np.split,
    torch.cat: np.concatenate,
    torch.minimum: np.minimum,
    torch.zeros_like: np.zeros_like,
    Normal: _Normal,
    Categorical: _Categorical,
    Independent: lambda distribution, dimensions: distribution,
}
