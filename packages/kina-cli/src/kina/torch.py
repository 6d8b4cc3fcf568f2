"""Kina functions as differentiable PyTorch functions. Importing this module imports PyTorch."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from kina.entry import Entry, bind
from kina.pullbacks import Pullback
from kina_runtime import element_of

__all__ = ["wrap"]


def wrap(function: Entry) -> Callable[..., Any]:
    """The function on PyTorch's tensors, which it shares without copies. Its backward pass is Kina's `vjp`.

    Arguments are passed as to `function` itself. The result has a tensor wherever that gives an array.
    """
    if not isinstance(function, Entry):
        raise TypeError(f"kina.torch.wrap takes a function of a kina.Module, not {type(function).__name__}")
    pullback = Pullback(function)

    @functools.wraps(function, updated=())
    def wrapped(*args: object, **kwargs: object) -> Any:
        mesh = function.function.mesh
        devices = {mesh.name: kwargs.pop(mesh.name)} if mesh and mesh.name in kwargs else {}
        arguments, generics = bind(function.function, args, kwargs)
        if function.is_random and "seed" not in generics:
            # Both passes must draw the same numbers, and `torch.manual_seed` should decide which.
            generics["seed"] = int(torch.randint(2**62, ()))
        call = _Call(function, pullback, arguments | generics | devices)
        tensors = _Function.apply(call, *call.take_tensors())
        return _filled(call.result, dict(zip(call.outputs, tensors, strict=True)))

    return wrapped


class _Call:
    """The nests of one call, without their tensors: PyTorch must be the only one that keeps those."""

    def __init__(self, function: Entry, pullback: Pullback, arguments: Mapping[str, object]) -> None:
        self.function, self.pullback = function, pullback
        self.arguments: Any = arguments
        self.result: Any = None
        self.inputs: list[str] = []
        self.outputs: list[str] = []

    def take_tensors(self) -> list[Any]:
        self.arguments, tensors = _emptied(self.arguments, torch.Tensor)
        self.inputs = list(tensors)
        if torch.is_grad_enabled():
            self.pullback.admit({_parameter(path) for path, each in tensors.items() if each.requires_grad})
        return list(tensors.values())

    def arguments_with(self, tensors: tuple[Any, ...]) -> Any:
        detached = (each.detach() for each in tensors)
        return _filled(self.arguments, dict(zip(self.inputs, detached, strict=True)))


def _forward(context: Any, call: _Call, *tensors: Any) -> tuple[Any, ...]:
    call.result, arrays = _emptied(call.function(**call.arguments_with(tensors)), object)
    call.outputs = list(arrays)
    results = {path: _tensor(array) for path, array in arrays.items()}
    context.call = call
    context.save_for_backward(*tensors)
    context.mark_non_differentiable(
        *(each for path, each in results.items() if not call.pullback.gives(path))
    )
    return tuple(results.values())


def _backward(context: Any, *cotangents: Any) -> tuple[Any, ...]:
    call: _Call = context.call
    needs = dict(zip(call.inputs, context.needs_input_grad[1:], strict=True))
    detached = (each if each is None else each.detach() for each in cotangents)
    gradients = call.pullback(
        call.arguments_with(context.saved_tensors),
        _filled(call.result, dict(zip(call.outputs, detached, strict=True))),
        {_parameter(path) for path, is_needed in needs.items() if is_needed},
    )
    # A spare key of a struct has no gradient.
    return None, *(_tensor(gradients[path]) if needs[path] and path in gradients else None for path in needs)


class _Function(torch.autograd.Function):  # type: ignore[misc]
    forward = staticmethod(_forward)
    backward = staticmethod(torch.autograd.function.once_differentiable(_backward))


def _parameter(path: str) -> str:
    return path.partition(".")[0]


def _tensor(array: Any) -> Any:
    if isinstance(array, torch.Tensor):
        return array
    if not isinstance(array, np.ndarray):
        raise TypeError(
            f"PyTorch cannot share a {type(array).__name__}; give a dense tensor, with `dense(x)`"
        )
    if element_of(array.dtype) == "bf16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _mapped(nest: Any, change: Callable[[str, Any], Any], path: str = "") -> Any:
    """The nest with each leaf changed, given its dotted path."""
    prefix = path and f"{path}."
    if isinstance(nest, Mapping | torch.nn.ParameterDict):
        return {key: _mapped(part, change, f"{prefix}{key}") for key, part in nest.items()}
    if isinstance(nest, list | tuple | torch.nn.ParameterList):
        parts = [_mapped(part, change, f"{prefix}{n}") for n, part in enumerate(nest)]
        return tuple(parts) if isinstance(nest, tuple) else parts
    return change(path, nest)


def _emptied(nest: Any, kind: type) -> tuple[Any, dict[str, Any]]:
    """The nest with None for each leaf of this kind, and those leaves."""
    taken: dict[str, Any] = {}

    def take(path: str, leaf: Any) -> Any:
        if not isinstance(leaf, kind):
            return leaf
        taken[path] = leaf
        return None

    return _mapped(nest, take), taken


def _filled(nest: Any, leaves: Mapping[str, Any]) -> Any:
    return _mapped(nest, leaves.get)
