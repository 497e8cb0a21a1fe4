"""Model and optimizer state as flat dicts of tensors, which safetensors can store."""

from collections import defaultdict
from collections.abc import Collection

import torch
from torch import Tensor, nn

Tensors = dict[str, Tensor]


def add_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return `tensors` with `prefix` and a slash before each key."""
    return {f"{prefix}/{key}": value for key, value in tensors.items()}


def select_prefix(name: str, tensors: Tensors) -> Tensors:
    """Return the entries of `tensors` under the prefix `name`, without it. Inverts `add_prefix`."""
    prefix = f"{name}/"
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


class ModelState:
    """A model's parameters and buffers, with tied tensors listed once.

    Buffers that are unchanged since construction are omitted: the editor's corpus counts are
    larger than all its parameters. So are the parameters in `constant_names`.
    """

    def __init__(self, model: nn.Module, constant_names: Collection[str] = ()) -> None:
        self._model, self._constant_names = model, constant_names
        self._initial_buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}

    def get_changed_tensors(self) -> Tensors:
        """Return the parameters and the changed buffers by name. They are not copies."""
        buffers = {
            name: buffer
            for name, buffer in self._model.named_buffers()
            if name not in self._initial_buffers
            or not torch.equal(buffer, self._initial_buffers[name])
        }
        return {
            name: value.detach()
            for name, value in self._model.named_parameters()
            if name not in self._constant_names
        } | buffers

    def load(self, tensors: Tensors) -> None:
        """Load `tensors`, and reset each buffer that they omit to its initial value."""
        parameters = dict(self._model.named_parameters())
        device = next(iter(parameters.values())).device
        for name, value in (self._initial_buffers | tensors).items():
            if name in parameters:
                parameters[name].detach().copy_(value)
            else:  # replaced, since a buffer may change its shape
                module_name, _, attribute = name.rpartition(".")
                setattr(
                    self._model.get_submodule(module_name), attribute, value.to(device, copy=True)
                )


class StateSnapshot:
    """A copy of a model's parameters and buffers and of its optimizer's state.

    It is restored in place, since a CUDA graph holds the addresses of those tensors.
    """

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self._optimizer, self._initialized_parameters = optimizer, set(optimizer.state)
        self._tensors = [parameter.detach() for parameter in model.parameters()]
        self._tensors += model.buffers()
        self._tensors += [value for state in optimizer.state.values() for value in state.values()]
        self._copies = [tensor.clone() for tensor in self._tensors]
        # Allocated now, so that running out of memory cannot interrupt a swap or a comparison.
        byte_count = max(tensor.nbytes for tensor in self._tensors)
        self._buffer = self._tensors[0].new_empty(byte_count, dtype=torch.uint8)

    def swap(self) -> None:
        """Restore the copied state, and keep the state that it replaces as the copy."""
        for tensor, copy in zip(self._tensors, self._copies, strict=True):
            replaced = self._view_buffer(tensor.shape, tensor.dtype).copy_(tensor)
            tensor.copy_(copy)
            copy.copy_(replaced)
        for parameter in self._optimizer.state.keys() - self._initialized_parameters:
            del self._optimizer.state[parameter]

    def is_current(self) -> bool:
        """Return whether the copy equals the live state, bit for bit."""
        matches = [
            torch.eq(tensor, copy, out=self._view_buffer(tensor.shape, torch.bool)).all()
            for tensor, copy in zip(self._tensors, self._copies, strict=True)
        ]
        return bool(torch.stack(matches).all())

    def _view_buffer(self, shape: torch.Size, dtype: torch.dtype) -> Tensor:
        return self._buffer[: shape.numel() * dtype.itemsize].view(dtype).view(shape)


def get_optimizer_state(optimizer: torch.optim.Optimizer) -> Tensors:
    """Return the state tensors of `optimizer`, keyed as `parameter index/name`."""
    state = optimizer.state_dict()["state"]
    return {
        f"{i}/{key}": value
        for i, parameter_state in state.items()
        for key, value in parameter_state.items()
    }


def load_optimizer_state(optimizer: torch.optim.Optimizer, tensors: Tensors) -> None:
    """Replace the state of `optimizer` with copies of `tensors`, from `get_optimizer_state`."""
    state: dict[int, Tensors] = defaultdict(dict)
    for name, value in tensors.items():
        index, _, key = name.partition("/")
        state[int(index)][key] = value.clone()
    optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
