"""The optimiser call, in a form that compiles into one graph with its loss."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

BETAS = 0.9, 0.999


class Adam:
    """Adam behind `minimize(loss)`, on all the parameters as one vector.

    It takes the steps of `torch.optim.Adam`, whose work for each separate tensor outweighs a small network's own, and
    whose constructor spends a second importing the compiler.
    """

    def __init__(
        self, parameters: Iterable[nn.Parameter], rate: float, max_grad_norm: float | None = None, eps: float = 1e-8
    ) -> None:
        self.parameters: list[Tensor] = list(parameters)
        self._sizes = [parameter.numel() for parameter in self.parameters]
        self._initial_rate, device = rate, self.parameters[0].device
        # Tensors, because a number that changed would compile the update again.
        self.rate, self._eps = torch.tensor(rate, device=device), torch.tensor(eps, device=device)
        self.max_grad_norm = None if max_grad_norm is None else torch.tensor(max_grad_norm, device=device)
        self.mean, self.square = (torch.zeros(sum(self._sizes), device=device) for _ in range(2))
        self.mean_weight, self.square_weight = (torch.zeros((), device=device) for _ in range(2))  # 1 - β^t

    def scale_rate(self, factor: float) -> None:
        """Set the learning rate to this multiple of the initial one."""
        self.rate.fill_(self._initial_rate * factor)

    def minimize(self, loss: Tensor) -> None:
        """One step down the gradient of `loss` with respect to these parameters. No other gradient is computed."""
        self.descend(torch.autograd.grad(loss, self.parameters, materialize_grads=True))

    @torch.no_grad()
    def descend(self, parts: Sequence[Tensor]) -> None:
        gradient = torch.cat([part.flatten() for part in parts])
        if self.max_grad_norm is not None:
            gradient *= (self.max_grad_norm / (gradient.norm() + 1e-6)).clamp(max=1)
        self.mean.lerp_(gradient, 1 - BETAS[0])
        self.square.lerp_(gradient.square_(), 1 - BETAS[1])
        self.mean_weight.mul_(BETAS[0]).add_(1 - BETAS[0])
        self.square_weight.mul_(BETAS[1]).add_(1 - BETAS[1])
        root = self.square_weight.sqrt()
        step = (self.mean * (self.rate * root / self.mean_weight)).div_(self.square.sqrt().add_(self._eps * root))
        for parameter, part in zip(self.parameters, step.split(self._sizes), strict=True):
            parameter.sub_(part.view_as(parameter))

    def share_memory(self) -> None:
        """Let forked processes step with the same moments. Each keeps a learning rate of its own."""
        for tensor in (self.mean, self.square, self.mean_weight, self.square_weight):
            tensor.share_memory_()

    def state_dict(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("rate", "mean", "square", "mean_weight", "square_weight")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, tensor in self.state_dict().items():
            tensor.copy_(state[name])
