"""Imports of a user's `module:name` references and of optional dependencies."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from tst_search.errors import UserError

# On a worker: the objects that the driver's script or notebook defined, by their references.
DRIVER_OBJECTS: dict[str, Any] = {}


def import_object(key: str, reference: str) -> Any:
    """Import the object `module:name` from `sys.path` or the working directory.

    Args:
        key: The setting that holds `reference`, for the error message.
        reference: The object's `module:name`.

    Raises:
        UserError: The module or the attribute cannot be imported.
    """
    if reference in DRIVER_OBJECTS:
        return DRIVER_OBJECTS[reference]
    module, _, attribute = reference.partition(":")
    try:
        package = module.partition(".")[0]
        # Appended, and only if needed, so that no file in the working directory shadows a library.
        if package not in sys.modules and not find_spec(package):
            sys.path.append(str(Path.cwd()))
        return getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{key}: cannot load '{reference}': {error}.") from None


def import_extra(name: str) -> ModuleType:
    """Import the module `name` of the `kenlm` extra, or raise `UserError` if it is absent."""
    try:
        return import_module(name)
    except ImportError:
        raise UserError(
            f"{name} is not installed. Install tst-search with its kenlm extra: "
            'in a checkout, pip install ".[kenlm]".'
        ) from None
