"""Digests a function or class of a script or notebook, with the global values that it reads.

A notebook has no source file, and a script's constants may come from its arguments, so this reads
bytecode and live values.
"""

import dis
import hashlib
import re
from argparse import Namespace
from bisect import bisect_left
from contextlib import suppress
from dataclasses import is_dataclass
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from tst_search.fingerprints.sources import ALL_NAMES, SourceWalker
from tst_search.hashing import compute_hash

SCRIPT = "__main__"
# These depend on a function's layout, or on the notebook cell that holds the imports.
_LAYOUT_OPCODES = {"NOP", "NOT_TAKEN", "EXTENDED_ARG", "PUSH_NULL"}
_CONSTANT_OPCODES = {"LOAD_CONST", "LOAD_SMALL_INT"}
_MUTATING_METHODS = {"add", "append", "clear", "extend", "pop", "popitem", "setdefault", "update"}


class ObjectWalker:
    """Describes the script's objects as JSON, and passes those of other modules to `sources`."""

    def __init__(self, sources: SourceWalker) -> None:
        self._sources = sources
        self._ancestors: set[int] = set()  # the ids of the values being described
        self._globals: dict[tuple[str, ...], object] = {}  # by name, attributes and keys
        self._mutated_names: set[str] = set()

    def compute_digest(self, value: object) -> str:
        """Digest `value`. A global that its own code mutates is state, such as a cache."""
        description = self._describe(value)
        inputs = [item for item in self._globals.items() if item[0][0] not in self._mutated_names]
        return compute_hash(description, sorted(inputs, key=lambda item: item[0]))

    def _describe(self, value: Any) -> object:
        if id(value) in self._ancestors:
            return "cycle"
        self._ancestors.add(id(value))
        try:
            return self._describe_by_type(value)
        finally:
            self._ancestors.remove(id(value))

    def _describe_by_type(self, value: Any) -> object:
        match value:
            case None | Number() | str() | bytes() | range() | slice() | Enum() | torch.dtype():
                return repr(value)
            case PurePath():
                return value.name  # a search may resume on another machine
            case re.Pattern():
                return repr((value.pattern, value.flags))
            case tuple() | list():
                return [*map(self._describe, value)]
            case set() | frozenset():
                return sorted(map(compute_hash, map(self._describe, value)))
            case dict():
                return {
                    "items": sorted(compute_hash(self._describe(item)) for item in value.items())
                }
            case torch.Tensor():
                return self._describe(value.detach().cpu().double().numpy())
            case np.ndarray() if value.dtype == object:
                return self._describe(value.tolist())
            case np.ndarray():
                return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
            case ModuleType():
                self._sources.visit(value.__name__, [ALL_NAMES])
                return value.__name__
            case partial():
                return self._describe((value.func, value.args, value.keywords))
            case MethodType():
                return self._describe((value.__func__, value.__self__))
            case property():
                return self._describe((value.fget, value.fset))
            case cached_property():
                return self._describe(value.func)
            case staticmethod() | classmethod():
                return self._describe(value.__func__)
            case FunctionType() if value.__globals__.get("__name__") == SCRIPT:
                code = self._describe_code(value.__code__, value.__globals__)
                defaults = value.__defaults__, value.__kwdefaults__
                return [code, self._describe(defaults), self._describe_closure(value)]
            case type() if value.__module__ == SCRIPT:
                members = {
                    name: member
                    for name, member in vars(value).items()
                    if not name.startswith("__")
                    or (isinstance(member, FunctionType) and "annotate" not in name)
                }
                return self._describe((value.__bases__, members))
        if isinstance(getattr(value, "__qualname__", None), str):
            return self._describe_imported(value)
        is_record = is_dataclass(value) or isinstance(value, Namespace | SimpleNamespace)
        if isinstance(value, torch.nn.Module):
            attributes = {k: v for k, v in vars(value).items() if not k.startswith("_")}
            state = attributes, value.state_dict(), [*value.children()]
            return self._describe((type(value), state))
        has_state = is_record or self._sources.is_user_module(type(value).__module__)
        return self._describe((type(value), getattr(value, "__dict__", None) if has_state else ()))

    def _describe_imported(self, value: Any) -> object:
        """Describe a function or class of another module by its name, and what it wraps."""
        module, closure = getattr(value, "__module__", None) or "", None
        defining_module = getattr(value, "__globals__", {}).get("__name__", "")
        if isinstance(value, FunctionType) and self._sources.is_user_module(defining_module):
            name = value.__code__.co_qualname.partition(".")[0]
            self._sources.visit(defining_module, [name if name.isidentifier() else ALL_NAMES])
            closure = self._describe_closure(value)
        self._sources.visit(module, [value.__qualname__.partition(".")[0]])
        return [value.__qualname__, closure, self._describe(getattr(value, "__wrapped__", None))]

    def _describe_closure(self, function: FunctionType) -> object:
        contents = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # the variable is not bound
                contents.append(cell.cell_contents)
        return self._describe(contents)

    def _describe_code(self, code: CodeType, namespace: dict[str, Any]) -> object:
        instructions = [i for i in dis.get_instructions(code) if i.opname not in _LAYOUT_OPCODES]
        offsets = [instruction.offset for instruction in instructions]
        # In `name[key] = value` and `name.key = value`, the store starts where `name` does.
        store_positions = {
            _get_start(i) for i in instructions if i.opname in ("STORE_SUBSCR", "STORE_ATTR")
        }
        description = []
        for index, instruction in enumerate(instructions):
            opcode, argument = instruction.opname, instruction.argval
            if instruction.jump_target is not None:
                argument = bisect_left(offsets, instruction.jump_target)
            elif opcode == "IMPORT_NAME":
                self._sources.visit(argument, [ALL_NAMES])
                for name in instructions[index - 1].argval or ():
                    self._sources.visit(argument, [name])
            elif opcode == "STORE_GLOBAL":
                self._mutated_names.add(argument)
            elif opcode in ("LOAD_GLOBAL", "LOAD_NAME") and argument in namespace:
                if _get_start(instruction) in store_positions:
                    self._mutated_names.add(argument)
                self._read_global(argument, namespace[argument], instructions[index + 1 :])
            if isinstance(argument, CodeType):
                description.append(self._describe_code(argument, namespace))
            else:
                description.append([opcode, self._describe(argument)])
        return description

    def _read_global(self, name: str, value: Any, next_instructions: list[dis.Instruction]) -> None:
        """Record the part of a global that is read: `args.factor` does not read `args.trials`."""
        path = [name]
        while len(next_instructions) > 1:
            opcode, key = next_instructions[0].opname, next_instructions[0].argval
            if opcode == "LOAD_ATTR" and isinstance(value, dict | list | set):
                if key in _MUTATING_METHODS:
                    self._mutated_names.add(name)
                break
            if opcode == "LOAD_ATTR" and _is_stored_attribute(value, key):
                value, next_instructions = vars(value)[key], next_instructions[1:]
            elif (
                opcode in _CONSTANT_OPCODES
                and next_instructions[1].argrepr == "[]"
                and isinstance(value, dict)
                and key in value
            ):
                value, next_instructions = value[key], next_instructions[2:]
            else:
                break
            path.append(repr(key))
        if not name.startswith("__") and (access := tuple(path)) not in self._globals:
            self._globals[access] = None  # a recursive function reads itself
            ancestors, self._ancestors = self._ancestors, set()
            self._globals[access] = self._describe(value)
            self._ancestors = ancestors


def _is_stored_attribute(value: object, name: str) -> bool:
    attributes = getattr(value, "__dict__", {})
    if isinstance(value, ModuleType):  # any other attribute counts as the module's source
        return isinstance(attributes.get(name), ModuleType)
    return name in attributes and not isinstance(value, type)


def _get_start(instruction: dis.Instruction) -> tuple[int | None, int | None] | None:
    positions = instruction.positions
    return (positions.lineno, positions.col_offset) if positions else None
