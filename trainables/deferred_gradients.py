"""Linear layers that a decoder calls at every step, with one weight gradient for all steps.

Autograd would allocate a weight-sized gradient at each step and sum them, which dominates the cost
for small batches and large weights. Here each step only records its input and its output gradient,
and the weight gradient is one matrix product after the backward pass of the last step.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def defer_weight_gradients(*modules: nn.Module) -> Iterator[Callable[[Tensor, Tensor], Tensor]]:
    """Defer the weight gradients of the linear layers in `modules`, within the `with` block.

    Yields:
        A function for `probabilities @ table` that defers the gradient of `table` likewise.
    """
    layers = [m for module in modules for m in module.modules() if isinstance(m, nn.Linear)]
    layers_by_table: dict[Tensor, _DeferredGradLinear] = {}

    def multiply(probabilities: Tensor, table: Tensor) -> Tensor:
        if table not in layers_by_table:
            layers_by_table[table] = _DeferredGradLinear(table.T, None)
        return layers_by_table[table](probabilities)

    for layer in layers:
        vars(layer)["forward"] = _DeferredGradLinear(layer.weight, layer.bias)
    try:
        yield multiply
    finally:
        for layer in layers:
            del layer.forward


class _DeferredGradLinear:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        device_type = weight.device.type
        if torch.is_autocast_enabled(device_type):
            dtype = torch.get_autocast_dtype(device_type)
            weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
        self._weight, self._bias = weight.detach(), None if bias is None else bias.detach()
        self._transposed_weight = self._weight.T
        self._records: list[tuple[Tensor, Tensor]] = []
        # Every step takes this tensor as an input, so autograd reaches it after all the steps.
        self._dependency = _ComputeWeightGradient.apply(weight, bias, self._records)

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.ndim > 2:
            return self(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])
        inputs = inputs.to(self._weight.dtype)
        operands = self._transposed_weight, self._bias
        if not self._dependency.requires_grad:
            return _apply_linear(inputs, *operands)
        output: Tensor = _RecordStep.apply(
            inputs, self._dependency, self._weight, *operands, self._records
        )
        return output


def _apply_linear(inputs: Tensor, matrix: Tensor, bias: Tensor | None) -> Tensor:
    return inputs @ matrix if bias is None else torch.addmm(bias, inputs, matrix)


class _RecordStep(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        dependency: Tensor,
        weight: Tensor,
        transposed_weight: Tensor,
        bias: Tensor | None,
        records: Any,
    ) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.notes = records
        return _apply_linear(inputs, transposed_weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), (gradient,) = ctx.saved_tensors, gradients
        # Detached, or a backward pass that runs out of memory would leave a cycle with the graph.
        ctx.notes.append((inputs.detach(), gradient))
        return gradient @ weight, None, None, None, None, None


class _ComputeWeightGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor | None, records: Any) -> Tensor:
        ctx.notes = records
        ctx.set_materialize_grads(False)
        return weight.new_empty(0)

    @staticmethod
    def backward(ctx: Any, *_: Tensor | None) -> tuple[Tensor | None, ...]:
        if not ctx.notes:
            return None, None, None
        inputs, gradients = (torch.cat(column) for column in zip(*ctx.notes, strict=True))
        ctx.notes.clear()
        return gradients.T @ inputs, gradients.sum(0) if ctx.needs_input_grad[1] else None, None
