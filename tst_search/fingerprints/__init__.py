"""Digests of the code that determines a result: this package's, and the user's."""

import hashlib
import sys
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from pathlib import Path

from tst_search.fingerprints.objects import SCRIPT, ObjectWalker
from tst_search.fingerprints.sources import SourceWalker
from tst_search.hashing import compute_hash
from tst_search.imports import import_object

Fingerprint = dict[str, str]  # the digest of the code that is used from each module
# On a worker: the fingerprints that the driver computed, by `module:name`.
DRIVER_FINGERPRINTS: dict[str, Fingerprint] = {}


@cache
def fingerprint_package() -> str:
    """Return a digest of all source files of this package, any of which may affect training."""
    roots = Path(__file__).parents[1], Path(str(files("tst_search.trainables")))
    paths = {path.resolve() for root in roots for path in root.rglob("*.py")}
    return compute_hash(sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths))


def fingerprint_reference(reference: str) -> Fingerprint:
    """Return the fingerprint of `module:name`: the driver's on a worker, otherwise a new one."""
    return (
        DRIVER_FINGERPRINTS[reference]
        if reference in DRIVER_FINGERPRINTS
        else compute_fingerprint(reference)
    )


def compute_fingerprint(reference: str) -> Fingerprint:
    """Digest the user's code that `module:name` can reach, without comments and docstrings.

    Workers import a module from its file, so its source counts. They receive the objects of a
    script or notebook by value, so there the live objects count.
    """
    value, (module, _, name) = import_object("", reference), reference.partition(":")
    sources = SourceWalker(root_package=module.partition(".")[0])
    if module != SCRIPT:
        sources.visit(module, [name])
        return sources.compute_digests()
    # Bytecode is comparable only within one version of Python.
    script_digest = f"{sys.implementation.cache_tag}:{ObjectWalker(sources).compute_digest(value)}"
    return sources.compute_digests() | {SCRIPT: script_digest}


def find_changed_modules(
    stored: Mapping[str, Fingerprint], current: Mapping[str, Fingerprint]
) -> list[str]:
    """List the modules that differ, over the references that both arguments have."""
    return sorted(
        {
            module
            for reference in stored.keys() & current.keys()
            for module in stored[reference].keys() | current[reference].keys()
            if _is_changed(stored[reference].get(module, ""), current[reference].get(module, ""))
        }
    )


def _is_changed(stored: str, current: str) -> bool:
    is_comparable = stored.rpartition(":")[0] == current.rpartition(":")[0]
    return is_comparable and stored != current
