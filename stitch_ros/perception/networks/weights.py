"""Conversion between a network's state and the named arrays of a model file."""

import torch
from torch import nn

from stitch_ros.io.tensor_file import Tensors


def get_stored_weights(module: nn.Module) -> Tensors:
    """Return the state of `module` in its stored precision: float16 for weight matrices, float32 for vectors."""
    state = module.state_dict()
    return {name: (value.half() if value.ndim > 1 else value).cpu().numpy() for name, value in state.items()}


def export_weights(network: nn.Module, prefix: str) -> Tensors:
    """Return the state of `network` as arrays named `prefix`.NAME."""
    return {f"{prefix}.{name}": value for name, value in get_stored_weights(network).items()}


def import_weights[Network: nn.Module](network: Network, prefix: str, tensors: Tensors) -> Network:
    """Load the `tensors` named `prefix`.NAME into `network`, and return it in evaluation mode."""
    network.load_state_dict({name: torch.from_numpy(tensors[f"{prefix}.{name}"]) for name in network.state_dict()})
    return network.eval()
