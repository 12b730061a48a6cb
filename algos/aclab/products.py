"""Faster ways to compute a linear layer, which take effect only inside an update."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn


class TunedLinear(nn.Linear):
    updating = False
    reduced = False

    def forward(self, x: Tensor) -> Tensor:
        if self.reduced and TunedLinear.updating:
            return nn.functional.linear(x.bfloat16(), self.weight.bfloat16()).float() + self.bias
        if not (torch.compiler.is_compiling() and x.is_cpu):
            return super().forward(x)
        # BLAS is slow on thin matrices, and the compiler fuses a plain sum, or a bias, with the layers around it.
        if self.out_features <= 8:
            return (x.unsqueeze(-2) * self.weight).sum(-1) + self.bias
        if self.in_features < self.out_features:  # the weight's gradient is then computed with its long side last
            return x @ self.weight.t().contiguous() + self.bias
        return x @ self.weight.t() + self.bias


def tune(modules: Iterable[nn.Module], bfloat16: bool) -> None:
    """With `bfloat16`, products between hidden layers use it. Weights, inputs, heads, losses and acting stay fp32."""
    for network in (part for module in modules for part in module.modules() if isinstance(part, nn.Sequential)):
        layers = [layer for layer in network if type(layer) is nn.Linear and layer.bias is not None]
        for layer in layers:
            layer.__class__ = TunedLinear
            vars(layer)["reduced"] = bfloat16 and layer in layers[1:-1]


def updating[T](update: Callable[..., T]) -> Callable[..., T]:
    def step(*args: object) -> T:
        TunedLinear.updating = True
        try:
            return update(*args)
        finally:
            TunedLinear.updating = False

    return step
