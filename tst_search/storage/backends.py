"""A file tree in a local directory, or under a URI such as `s3://bucket/runs/yelp`."""

import os
import posixpath
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import quote, urlsplit

from tst_search.errors import StorageOutageError, StorageUnavailableError, UserError
from tst_search.storage.atomic_io import make_partial_name, parse_versioned_json, write_atomically
from tst_search.storage.retry import RetryPolicy

if TYPE_CHECKING:
    from tst_search.storage.s3_conditional import ConditionalWriter

# In Arrow's messages, the errors of S3 and GCS that a retry cannot cure.
_PERMANENT_ERROR = re.compile(
    "ACCESS_DENIED|INVALID_ACCESS_KEY_ID|NO_SUCH_BUCKET|SIGNATURE_DOES_NOT_MATCH|PERMISSION_DENIED"
)


class FileInfo(NamedTuple):
    """A file's size and modification time."""

    size: int  # in bytes
    modified_ns: int  # Unix time, in nanoseconds


class Storage(ABC):
    """Names are relative POSIX paths, as in `trials/0001.json`. Writes create directories."""

    @abstractmethod
    def read(self, name: str) -> bytes:
        """Return the content of the file `name`, or raise `FileNotFoundError`."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """Replace the file `name` atomically with `content`."""

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Return whether `name` is a file or a directory."""

    @abstractmethod
    def list_files(self, directory: str) -> dict[str, FileInfo]:
        """List the files under `directory` recursively, by their names relative to it."""

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete `name` if it is a file or an empty directory."""

    @abstractmethod
    def format_path(self, name: str = "") -> str:
        """Return the path or URI of `name`, in the form in which the user gave the root."""

    def read_head(self, name: str, byte_count: int) -> bytes:
        """Read at most the first `byte_count` bytes of the file `name`."""
        return self.read(name)[:byte_count]

    def write_copies(self, names: Sequence[str], content: bytes) -> None:
        """Write `content` under each of `names`, stored once where there are hard links."""
        for name in names:
            self.write(name, content)

    def copy(self, source: str, target: str) -> None:
        """Replace the file `target` atomically with the content of `source`."""
        self.write(target, self.read(source))

    def compare_and_swap(self, name: str, expected: bytes, content: bytes) -> bool:
        """Write `content` to `name` if it holds `expected`, and return whether it now holds it.

        An absent file equals an empty `expected`. This is atomic only with S3's conditional writes.
        """
        current = self.read_or_empty(name)
        if current == expected:
            self.write(name, content)
        return current in (expected, content)

    def read_or_empty(self, name: str) -> bytes:
        """Return the content of the file `name`, which is empty if the file is absent."""
        with suppress(FileNotFoundError):
            return self.read(name)
        return b""

    def enable_retries(self) -> None:  # noqa: B027
        """Retry requests again after a `StorageOutageError`, if the backend retries any."""

    def touch(self, name: str) -> None:  # noqa: B027
        """Set the modification time of the file `name` to now, if the backend supports that."""

    def read_json(self, name: str, newest_format: int) -> dict[str, Any]:
        """Return the JSON object in the file `name`, checked as by `parse_versioned_json`."""
        return parse_versioned_json(lambda: self.read(name), self.format_path(name), newest_format)

    @contextmanager
    def upload_directory(self, directory: str, *, marker: str) -> Iterator[Path]:
        """Yield a local path whose files are stored in `directory` on exit, with `marker` last."""
        with TemporaryDirectory(prefix="tst-search-") as temp_directory:
            yield Path(temp_directory)
            for path in sorted(
                Path(temp_directory).iterdir(), key=lambda path: path.name == marker
            ):
                self.write(f"{directory}/{path.name}", path.read_bytes())

    @contextmanager
    def download_directory(self, directory: str) -> Iterator[Path]:
        """Yield a local path that holds the top-level files of `directory`."""
        with TemporaryDirectory(prefix="tst-search-") as temp_directory:
            for name in self.list_files(directory):
                if "/" not in name:  # an object's name may hold `..`
                    Path(temp_directory, name).write_bytes(
                        self.read(posixpath.join(directory, name))
                    )
            yield Path(temp_directory)


def open_storage(location: str | os.PathLike[str]) -> Storage:
    """Return the storage at the path or URI `location`. Raise `UserError` for an invalid URI."""
    return (
        ObjectStorage(location)
        if isinstance(location, str) and "://" in location
        else LocalStorage(location)
    )


class LocalStorage(Storage):
    """A directory on this machine."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.user_path = Path(directory).expanduser()
        self.path = self.user_path.resolve()

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self.path / name, content)

    def exists(self, name: str) -> bool:
        return (self.path / name).exists()

    def list_files(self, directory: str) -> dict[str, FileInfo]:
        file_infos, root = {}, self.path / directory
        for parent, _, names in os.walk(root):
            for path in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):  # other processes delete files too
                    stat = path.stat()
                    file_infos[path.relative_to(root).as_posix()] = FileInfo(
                        stat.st_size, stat.st_mtime_ns
                    )
        return file_infos

    def delete(self, name: str) -> None:
        if (path := self.path / name).is_dir():
            with suppress(OSError):  # it is not empty
                path.rmdir()
        else:
            path.unlink(missing_ok=True)

    def format_path(self, name: str = "") -> str:
        return str(self.user_path / name)

    def read_head(self, name: str, byte_count: int) -> bytes:
        with (self.path / name).open("rb") as file:
            return file.read(byte_count)

    def write_copies(self, names: Sequence[str], content: bytes) -> None:
        self.write(names[0], content)
        for name in names[1:]:
            self.copy(names[0], name)

    def copy(self, source: str, target: str) -> None:
        path = self.path / target
        path.parent.mkdir(parents=True, exist_ok=True)
        link = path.with_name(make_partial_name(path.name))
        try:
            link.hardlink_to(self.path / source)
            link.replace(path)
        except OSError:  # the file system has no hard links
            super().copy(source, target)
        finally:
            link.unlink(missing_ok=True)

    def touch(self, name: str) -> None:
        os.utime(self.path / name)

    @contextmanager
    def upload_directory(self, directory: str, *, marker: str) -> Iterator[Path]:
        yield self.path / directory

    @contextmanager
    def download_directory(self, directory: str) -> Iterator[Path]:
        yield self.user_path / directory


class ObjectStorage(Storage):
    """An S3 or GCS prefix. A failed request raises `StorageUnavailableError`.

    Once the store has responded, or if `is_verified`, requests are retried through an outage.
    """

    def __init__(self, uri: str, is_verified: bool = False) -> None:
        parts = urlsplit(uri, allow_fragments=False)
        if parts.scheme not in ("s3", "gs"):
            raise UserError(f"{parts.scheme}:// is unknown: expected a directory, s3:// or gs://.")
        if "@" in uri.partition("://")[2].partition("?")[0]:
            raise UserError(
                "Keep credentials out of the URI, which is printed and logged. "
                "Give them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        from pyarrow import fs  # a slow import that local storage does not need

        self._fs, self._parts = fs, parts._replace(path=parts.path.rstrip("/"))
        self._retry_policy = RetryPolicy(is_enabled=is_verified)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle no client, so that each machine uses its own credentials."""
        return ObjectStorage, (self.format_path(), self._retry_policy.is_enabled)

    def enable_retries(self) -> None:
        self._retry_policy.is_enabled = True

    def read(self, name: str) -> bytes:
        def download() -> bytes:
            with self._filesystem.open_input_stream(self._get_object_key(name), None) as stream:
                return bytes(stream.read())

        return self._request(download)

    def read_head(self, name: str, byte_count: int) -> bytes:
        def download() -> bytes:
            with self._filesystem.open_input_file(self._get_object_key(name)) as file:
                return bytes(file.read(byte_count))

        return self._request(download)

    def write(self, name: str, content: bytes) -> None:
        def upload() -> None:
            with self._filesystem.open_output_stream(self._get_object_key(name), None) as stream:
                stream.write(content)

        # Arrow cannot abort an upload: a stream commits what it holds when it is closed or
        # destroyed. Signal handlers raise only in the main thread, so another thread uploads.
        def upload_on_thread() -> None:
            with ThreadPoolExecutor(1, "upload") as executor:
                executor.submit(upload).result()

        is_main_thread = threading.current_thread() is threading.main_thread()
        self._request(upload_on_thread if is_main_thread else upload)

    def compare_and_swap(self, name: str, expected: bytes, content: bytes) -> bool:
        if self._parts.scheme == "s3":
            writer = self._request(lambda: self._conditional_writer)
            is_written = writer.compare_and_swap(self._get_object_key(name), expected, content)
            if is_written is not None:
                return is_written
        return super().compare_and_swap(name, expected, content)

    def exists(self, name: str) -> bool:
        return bool(self._get_file_type(name) != self._fs.FileType.NotFound)

    def list_files(self, directory: str) -> dict[str, FileInfo]:
        root = self._get_object_key(directory)
        selector = self._fs.FileSelector(root, allow_not_found=True, recursive=True)
        return {
            f.path[len(root) + 1 :]: FileInfo(f.size, f.mtime_ns)
            for f in self._request(lambda: self._filesystem.get_file_info(selector))
            if f.is_file
        }

    def delete(self, name: str) -> None:
        key, file_type = self._get_object_key(name), self._get_file_type(name)
        with suppress(FileNotFoundError):
            if file_type == self._fs.FileType.File:
                self._request(lambda: self._filesystem.delete_file(key))
            elif file_type == self._fs.FileType.Directory and not self.list_files(name):
                self._request(lambda: self._filesystem.delete_dir(key))

    def format_path(self, name: str = "") -> str:
        return self._parts._replace(path=f"{self._parts.path}/{name}".rstrip("/")).geturl()

    @cached_property
    def _filesystem(self) -> Any:
        """Arrow's client. Creating it may itself be a request, for the bucket's region."""
        quoted = self._parts._replace(path=quote(self._parts.path))
        return self._fs.FileSystem.from_uri(quoted.geturl())[0]

    @cached_property
    def _conditional_writer(self) -> ConditionalWriter:
        from tst_search.storage.s3_conditional import ConditionalWriter

        return ConditionalWriter(self._filesystem.region, self._parts.query)

    def _get_object_key(self, name: str) -> str:
        """The path is literal, not percent-encoded, as in the AWS command line."""
        return f"{self._parts.netloc}{self._parts.path}/{name}".rstrip("/")

    def _get_file_type(self, name: str) -> Any:
        key = self._get_object_key(name)
        return self._request(lambda: self._filesystem.get_file_info(key)).type

    def _request[T](self, operation: Callable[[], T]) -> T:
        """Return the result of `operation`, with retries, and translate Arrow's errors."""

        def run_operation() -> T:
            try:
                return operation()
            except FileNotFoundError:
                raise
            except (OSError, ValueError) as error:
                is_permanent = isinstance(error, ValueError) or _PERMANENT_ERROR.search(str(error))
                error_type = StorageUnavailableError if is_permanent else StorageOutageError
                raise error_type(f"Cannot use {self.format_path()}: {error}") from None

        return self._retry_policy.call(run_operation)
