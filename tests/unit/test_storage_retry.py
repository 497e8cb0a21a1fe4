"""The retries of an object store's requests, on a simulated clock."""

import pickle
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tst_search.errors import StorageOutageError
from tst_search.heartbeat import consume_progress
from tst_search.storage import retry
from tst_search.storage.backends import ObjectStorage
from tst_search.storage.retry import RETRY_SECONDS, RetryPolicy


def simulate_outage(policy, outage_seconds):
    """Return whether a request succeeded, and the simulated seconds that it took."""
    delays = []

    def request():
        if sum(delays) < outage_seconds:
            raise StorageOutageError("down")

    with pytest.MonkeyPatch.context() as patch:
        clock = SimpleNamespace(monotonic=lambda: sum(delays), sleep=delays.append)
        patch.setattr(retry, "time", clock)
        try:
            policy.call(request)
        except StorageOutageError:
            return False, sum(delays)
    return True, sum(delays)


@given(st.floats(1, RETRY_SECONDS))
def test_retries_outlast_an_outage_by_at_most_one_delay_and_record_progress(outage_seconds):
    consume_progress()
    has_succeeded, seconds = simulate_outage(RetryPolicy(is_enabled=True), outage_seconds)
    assert has_succeeded and seconds <= outage_seconds + 16 and consume_progress()


def test_retries_start_with_the_first_response_and_end_with_a_timeout():
    policy = RetryPolicy()
    assert simulate_outage(policy, 1) == (False, 0)
    assert simulate_outage(policy, 0) == (True, 0)
    has_succeeded, seconds = simulate_outage(policy, 2 * RETRY_SECONDS)
    assert not has_succeeded and RETRY_SECONDS < seconds <= RETRY_SECONDS + 16
    assert simulate_outage(policy, 1) == (False, 0)


def test_cleanup_after_ctrl_c_is_not_retried():
    def raise_interrupt():
        raise KeyboardInterrupt

    policy = RetryPolicy(is_enabled=True)
    with pytest.raises(KeyboardInterrupt):
        policy.call(raise_interrupt)
    assert simulate_outage(policy, 1) == (False, 0)


def test_a_worker_retries_from_its_first_request():
    storage = pickle.loads(pickle.dumps(ObjectStorage("s3://runs/a", is_verified=True)))
    assert simulate_outage(storage._retry_policy, 60)[0]
