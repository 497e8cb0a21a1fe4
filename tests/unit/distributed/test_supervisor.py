"""The rules for killing a worker, releasing its locks and handling SIGTERM."""

import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tst_search.distributed.signals import interrupt_on_sigterm
from tst_search.distributed.supervisor import (
    OVERTIME_SECONDS,
    KillReason,
    Phase,
    TrialStatus,
    find_kill_reason,
)
from tst_search.training.work_locks import WorkLocks


@pytest.mark.parametrize("handler", [signal.SIG_DFL, signal.SIG_IGN, lambda *_: None])
def test_custom_sigterm_handler_is_preserved(handler):
    original = signal.signal(signal.SIGTERM, handler)
    try:
        with interrupt_on_sigterm():
            expected = signal.default_int_handler if handler is signal.SIG_DFL else handler
            assert signal.getsignal(signal.SIGTERM) is expected
        assert signal.getsignal(signal.SIGTERM) is handler
    finally:
        signal.signal(signal.SIGTERM, original)


@given(st.sampled_from(Phase), st.floats(0, 1e6), st.floats(max_value=0))
def test_no_worker_is_killed_before_the_time_limit_without_a_timeout(phase, stalled, overtime):
    status = TrialStatus(phase=phase, stalled_seconds=stalled)
    assert find_kill_reason(status, None, overtime) is None


@pytest.mark.parametrize("phase", Phase)
def test_only_final_scoring_may_make_progress_long_after_the_time_limit(phase):
    status = TrialStatus(phase=phase)
    assert find_kill_reason(status, 60, OVERTIME_SECONDS - 1) is None
    expected = None if phase is Phase.FINISHING else KillReason.OVERTIME
    assert find_kill_reason(status, 60, OVERTIME_SECONDS + 1) is expected


def test_released_lock_is_reacquired_only_by_a_trial_that_needs_it():
    work_locks = WorkLocks()
    assert work_locks.acquire_if_unattempted("critic", 0)
    work_locks.release(0)
    assert not work_locks.acquire_if_unattempted("critic", 1)
    assert work_locks.acquire("critic", 2)
