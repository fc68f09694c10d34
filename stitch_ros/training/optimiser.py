"""The optimiser, device and precision that all networks are trained with."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

MUON_LEARNING_RATE, ADAM_LEARNING_RATE, WEIGHT_DECAY = 0.02, 3e-3, 0.03
WARM_UP_STEP_COUNT = 50
NEWTON_SCHULZ_ITERATION_COUNT = 4


class Backend(NamedTuple):
    """The device and the floating-point type of training."""

    device: torch.device
    dtype: torch.dtype

    def autocast(self) -> torch.autocast:
        """Return a context for mixed precision, which has no effect if `dtype` is float32."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype is torch.bfloat16)


def select_backend() -> Backend:
    """Return a GPU if one is available, and bfloat16 if the hardware supports it natively."""
    if torch.cuda.is_available():
        device, has_bfloat16 = "cuda", torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        device, has_bfloat16 = "cpu", any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return Backend(torch.device(device), torch.bfloat16 if has_bfloat16 else torch.float32)


class Optimiser:
    """Muon for the weights of `hidden_layers` and Adam for the other parameters of `network`.

    The learning rate warms up, then decays linearly to zero at `step_count`. Muon orthogonalises in `dtype`;
    `torch.optim.Muon` always uses bfloat16, which is very slow on a CPU without native support.
    """

    def __init__(
        self, network: nn.Module, hidden_layers: Iterable[nn.Module], step_count: int, dtype: torch.dtype
    ) -> None:
        self._network, self._step_count, self._dtype, self._step_index = network, step_count, dtype, 0
        self._parameters = list(network.parameters())
        weights = (layer.get_parameter("weight") for layer in hidden_layers)
        self._momenta = {weight: torch.zeros_like(weight) for weight in weights}
        adam_parameters = [parameter for parameter in self._parameters if parameter not in self._momenta]
        self._adam = torch.optim.Adam(adam_parameters, betas=(0.9, 0.98), fused=True)

    def take_step(self, loss: Tensor) -> None:
        """Backpropagate `loss` and update the parameters."""
        self._network.zero_grad()
        loss.backward()
        warm_up_scale = (self._step_index + 1) / WARM_UP_STEP_COUNT
        self._update_parameters(min(warm_up_scale, 1 - self._step_index / self._step_count))
        self._step_index += 1

    @torch.no_grad()
    def _update_parameters(self, learning_rate_scale: float) -> None:
        torch.nn.utils.clip_grad_norm_(self._parameters, 1.0, foreach=True)
        self._adam.param_groups[0]["lr"] = ADAM_LEARNING_RATE * learning_rate_scale
        self._adam.step()
        learning_rate = MUON_LEARNING_RATE * learning_rate_scale
        for weight, momentum in self._momenta.items():
            assert weight.grad is not None
            update = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9).flatten(1)
            update = (update / (update.norm() + 1e-7)).to(self._dtype)
            is_tall = update.shape[0] > update.shape[1]
            update = _orthogonalise_matrix(update.T).T if is_tall else _orthogonalise_matrix(update)
            weight.mul_(1 - learning_rate * WEIGHT_DECAY).add_(update.reshape(weight.shape), alpha=-learning_rate)


def _orthogonalise_matrix(matrix: Tensor) -> Tensor:
    """Approximate the semi-orthogonal matrix nearest to `matrix` by Newton-Schulz iteration."""
    for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445)
    return matrix
