"""A Ray actor on the driver's node that gives workers its storage, work locks and supervisor."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tst_search.distributed.supervisor import Supervisor
from tst_search.errors import StorageUnavailableError
from tst_search.storage.backends import FileInfo, LocalStorage, Storage
from tst_search.training.work_locks import WorkLocks

_ACTOR_THREADS = 8  # so that writing a large checkpoint does not block a lock request


class _DriverActor:
    def __init__(self, trial_timeout: float | None) -> None:
        work_locks = WorkLocks()
        supervisor = Supervisor(work_locks, trial_timeout)
        self._services = {"work_locks": work_locks, "supervisor": supervisor}
        threading.Thread(target=supervisor.run, daemon=True).start()

    def call(self, target: LocalStorage | str, method: str, *arguments: Any) -> Any:
        """Call `method` of `target`: a directory on this machine, or a service's name."""
        receiver = self._services[target] if isinstance(target, str) else target
        return getattr(receiver, method)(*arguments)


@dataclass(frozen=True)
class DriverClient:
    """A picklable handle to the driver's actor, which runs on the node `node_id`."""

    node_id: str
    actor: Any

    @classmethod
    def create(cls, trial_timeout: float | None = None) -> DriverClient:
        """Start the actor on this node, and return a handle. It ends with the last handle.

        `trial_timeout` is the supervisor's, in seconds, or None for no timeout.
        """
        node_id = get_node_id()
        actor_class = ray.remote(_DriverActor).options(
            num_cpus=0,
            max_concurrency=_ACTOR_THREADS,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node_id, soft=False),
        )
        return cls(node_id, actor_class.remote(trial_timeout))

    @property
    def is_local(self) -> bool:
        """Whether this process runs on the driver's node."""
        return self.node_id == get_node_id()

    @property
    def work_locks(self) -> WorkLocks:
        """A proxy for the search's `WorkLocks`."""
        return cast(WorkLocks, _RemoteService(self, "work_locks"))

    @property
    def supervisor(self) -> Supervisor:
        """A proxy for the search's `Supervisor`."""
        return cast(Supervisor, _RemoteService(self, "supervisor"))

    def wrap_storage(self, storage: Storage) -> Storage:
        """Return `storage`, or a proxy if it is a directory of the driver on another node."""
        is_remote = isinstance(storage, LocalStorage) and not self.is_local
        return _RemoteStorage(self, storage) if is_remote else storage

    def call(self, target: Storage | str, method: str, *arguments: Any) -> Any:
        """Call `method` of `target` with `arguments` in the actor, and return its result.

        `target` is a local storage or a service's name. The method's exception is re-raised.

        Raises:
            StorageUnavailableError: If the actor has died.
        """
        try:
            return ray.get(self.actor.call.remote(target, method, *arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayActorError:
            raise StorageUnavailableError(
                "The search's Ray actor on the driver's node has died, or that node's raylet has. "
                "Check the node's free memory and Ray's logs. The same command resumes."
            ) from None


def get_node_id() -> str:
    """Return the ID of the Ray node that runs this process."""
    return str(ray.get_runtime_context().get_node_id())


class _RemoteService:
    """Forwards each method call to the service `name` in the driver's actor."""

    def __init__(self, driver: DriverClient, name: str) -> None:
        self._driver, self._name = driver, name

    def __getattr__(self, method: str) -> Any:
        return partial(self._driver.call, self._name, method)


class _RemoteStorage(Storage):
    """Forwards each operation to a `storage` on the driver's node."""

    def __init__(self, driver: DriverClient, storage: Storage) -> None:
        self._call, self._storage = partial(driver.call, storage), storage

    def read(self, name: str) -> bytes:
        return self._call("read", name)

    def write(self, name: str, content: bytes) -> None:
        self._call("write", name, content)

    def write_copies(self, names: Sequence[str], content: bytes) -> None:
        self._call("write_copies", names, content)

    def exists(self, name: str) -> bool:
        return self._call("exists", name)

    def list_files(self, directory: str) -> dict[str, FileInfo]:
        return self._call("list_files", directory)

    def delete(self, name: str) -> None:
        self._call("delete", name)

    def touch(self, name: str) -> None:
        self._call("touch", name)

    def format_path(self, name: str = "") -> str:
        return self._storage.format_path(name)
