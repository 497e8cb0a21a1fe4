"""Ships pretrained models and the user's code from the driver to the workers."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ray import cloudpickle

from tst_search import fingerprints, imports
from tst_search.distributed.driver_service import DriverClient
from tst_search.errors import UserError
from tst_search.fingerprints.sources import is_installed
from tst_search.hashing import compute_hash
from tst_search.modeling import pretrained
from tst_search.storage.backends import LocalStorage
from tst_search.storage.cache import get_cache_directory, get_cached_file


@dataclass(frozen=True)
class FileBundle:
    """Files in one directory of the driver. Each node downloads them once, into its cache."""

    directory: LocalStorage
    names: tuple[str, ...]
    digest: str

    @classmethod
    def from_paths(cls, directory: Path, paths: Iterable[Path]) -> FileBundle:
        """Bundle `paths` under `directory`. The digest covers names, sizes and mtimes."""
        stats = {path.relative_to(directory).as_posix(): path.stat() for path in sorted(paths)}
        versions = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
        return cls(
            LocalStorage(directory), tuple(stats), compute_hash(str(directory.resolve()), versions)
        )

    def download(self, driver: DriverClient) -> Path:
        """Return a local directory with the files, fetching missing ones through `driver`."""
        if driver.is_local:
            return self.directory.path
        for name in self.names:
            get_cached_file(
                f"parcels/{self.digest}/{name}",
                partial(driver.wrap_storage(self.directory).read, name),
            )
        return get_cache_directory() / "parcels" / self.digest


@dataclass(frozen=True)
class WorkerDependencies:
    """The models and code that a worker needs beyond the installed packages."""

    models: dict[str, tuple[FileBundle, str]]  # by name, each with the digest of its weights
    modules: list[FileBundle]
    pickled_objects: bytes  # those defined in `__main__`, which a worker cannot import
    code_fingerprints: dict[str, fingerprints.Fingerprint]  # by reference

    @classmethod
    def collect(cls, models: Iterable[str], references: Iterable[str]) -> WorkerDependencies:
        """Collect the dependencies on the driver.

        Args:
            models: The names or paths of the pretrained models.
            references: The `module:name` of each custom generator, loss and metric.
        """
        model_bundles = {}
        for name in models:
            directory = pretrained.locate(name)
            model_bundles[name] = (
                FileBundle.from_paths(directory, pretrained.list_model_files(directory)),
                pretrained.compute_weights_digest(name),
            )
        modules = {reference: reference.partition(":")[0] for reference in references}
        objects = {r: imports.import_object("", r) for r in modules if modules[r] == "__main__"}
        directories = {_find_import_root(module) for module in modules.values()}
        code_bundles = [
            _bundle_imported_code(directory) for directory in sorted(filter(None, directories))
        ]
        code_fingerprints = {r: fingerprints.compute_fingerprint(r) for r in modules}
        return cls(model_bundles, code_bundles, cloudpickle.dumps(objects), code_fingerprints)

    def install(self, driver: DriverClient) -> None:
        """Make the dependencies loadable in this process. `driver` sends a model on first use.

        Raises:
            UserError: If the user's code was edited after the search started.
        """
        for name, (bundle, weights_digest) in self.models.items():
            pretrained.DRIVER_MODELS[name] = partial(bundle.download, driver), weights_digest
        for bundle in self.modules:
            # A downloaded copy takes precedence over a stale one on this node. The user's original
            # directory goes last, because its other files could shadow installed modules.
            sys.path.insert(len(sys.path) if driver.is_local else 0, str(bundle.download(driver)))
        imports.DRIVER_OBJECTS.update(cloudpickle.loads(self.pickled_objects))
        fingerprints.DRIVER_FINGERPRINTS.update(self.code_fingerprints)
        if driver.is_local:  # this worker imports the original files, which may have changed
            references = self.code_fingerprints.keys() - imports.DRIVER_OBJECTS.keys()
            current_fingerprints = {r: fingerprints.compute_fingerprint(r) for r in references}
            if changed_modules := fingerprints.find_changed_modules(
                self.code_fingerprints, current_fingerprints
            ):
                raise UserError(
                    f"The code in {', '.join(changed_modules)} was edited while the search ran. "
                    "Undo the edit and run the same command again, or choose another --out."
                )


def _find_import_root(module: str) -> Path | None:
    """Return the directory that `module` was imported from, or None if it is installed."""
    module_file = getattr(sys.modules.get(module), "__file__", None)
    if not (
        isinstance(module_file, str) and module_file.endswith(".py") and Path(module_file).is_file()
    ):
        return Path.cwd() if module == "__main__" else None  # a notebook
    path = Path(module_file).absolute()
    if is_installed(path) or module.partition(".")[0] == "tst_search":
        return None
    return path.parents[module.count(".") + (path.name == "__init__.py")]


def _bundle_imported_code(directory: Path) -> FileBundle:
    """Bundle the source of each module and package that was imported from `directory`."""
    names = {
        name.partition(".")[0] for name in [*sys.modules] if _find_import_root(name) == directory
    }
    paths = [path for name in names for path in (directory / name).rglob("*.py")]
    return FileBundle.from_paths(
        directory, filter(Path.is_file, paths + [directory / f"{n}.py" for n in names])
    )
