"""Retries an object store's requests through an outage."""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass

from tst_search.errors import StorageOutageError
from tst_search.heartbeat import record_progress

log = logging.getLogger(__name__)

RETRY_SECONDS = 300.0
_MAX_DELAY_SECONDS = 16.0


@dataclass
class RetryPolicy:
    """Exponential backoff with jitter, for up to `RETRY_SECONDS`.

    Attributes:
        is_enabled: Set by each response of the store, so a wrong endpoint fails at once. Cleared
            by a timeout or by Ctrl-C, so that the cleanup after either does not wait again.
    """

    is_enabled: bool = False

    def call[T](self, request: Callable[[], T]) -> T:
        """Return the result of `request`, repeating it while it raises `StorageOutageError`."""
        try:
            result = self._call_with_backoff(request)
        except FileNotFoundError:
            self.is_enabled = True
            raise
        except StorageOutageError, KeyboardInterrupt:
            self.is_enabled = False
            raise
        self.is_enabled = True
        return result

    def _call_with_backoff[T](self, request: Callable[[], T]) -> T:
        deadline, retry_count = time.monotonic() + RETRY_SECONDS, 0
        while True:
            try:
                return request()
            except StorageOutageError as error:
                if not self.is_enabled or time.monotonic() > deadline:
                    raise
                if not retry_count:
                    log.warning("%s\nRetrying for up to %.0f s.", error, RETRY_SECONDS)
            record_progress()  # an outage does not count against trial_timeout
            time.sleep(min(2**retry_count, _MAX_DELAY_SECONDS) * random.uniform(0.5, 1))
            retry_count += 1
