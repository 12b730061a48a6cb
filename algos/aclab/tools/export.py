"""A policy as one ONNX graph: observation encoding, normaliser, actor and action scaling."""

import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, MultiBinary
from torch import Tensor, nn

from ..errors import UserError, first_line, require
from ..folder import replacing
from ..loading import TrainedAgent
from ..spaces import leaves


class _Policy(nn.Module):
    """`Spaces.flatten` and `Spaces.decode` in torch, around the agent's `act`."""

    def __init__(self, agent: TrainedAgent) -> None:
        super().__init__()
        self.agent: Any = agent.module
        self.spaces = agent.spaces

    def forward(self, *parts: Tensor) -> Tensor:
        spaces = self.spaces
        encoded = map(_encode, leaves(spaces.observation).values(), parts, strict=True)
        action: Tensor = self.agent.act(torch.cat(list(encoded), 1))
        if spaces.continuous:
            center, radius, low, high = (
                torch.tensor(v.astype("f")) for v in (spaces.center, spaces.radius, spaces.low, spaces.high)
            )
            action = torch.minimum(torch.maximum(center + radius * action, low), high)
            action = action.round() if spaces.whole else action
        else:
            action = action + torch.tensor(spaces.start)
        return action.reshape(-1, *(spaces.action.shape or ())).to(getattr(torch, np.dtype(spaces.action.dtype).name))


def _encode(space: Any, part: Tensor) -> Tensor:
    part = part.reshape(-1, int(np.prod(space.shape)))
    if isinstance(space, Box | MultiBinary):
        return part.float()
    counts, starts = np.ravel(space.nvec if space.shape else space.n).tolist(), np.ravel(space.start).tolist()
    hot = [
        part[:, i, None] == torch.arange(start, start + n)
        for i, (n, start) in enumerate(zip(counts, starts, strict=True))
    ]
    return torch.cat(hot, 1).float()


def export(agent: TrainedAgent, path: Path) -> list[str]:
    """Write the model and name its inputs: one for each simple space in the observation, of that space's dtype."""
    require("onnxscript", "export")
    inputs = leaves(agent.spaces.observation)
    example = tuple(torch.from_numpy(np.array([space.sample(), space.sample()])) for space in inputs.values())
    batch = (tuple({0: "batch"} for _ in example),)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    torch.distributions.Distribution.set_default_validate_args(False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter's own deprecations
        try:
            program: Any = torch.onnx.export(
                _Policy(agent).eval(),
                example,
                input_names=list(inputs),
                output_names=["action"],
                dynamic_shapes=batch,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise UserError(f"the policy cannot be written as ONNX: {first_line(error.__cause__ or error)}") from error
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with this machine's paths
    with replacing(path) as file:
        file.write(program.model_proto.SerializeToString())
    return list(inputs)
