"""The `editor` generator: a non-autoregressive edit model that copies unedited words."""

from .distillation import distil
from .model import Editor

__all__ = ["Editor", "distil"]
