import pytest

from simulation import OBJECTIVE, ONE_SEED
from tst_search.distributed.failure_policy import FailurePolicy
from tst_search.errors import StorageOutageError
from tst_search.search.controller import SearchController
from tst_search.space import load_space


def test_outage_pauses_only_its_trial_and_the_third_stops_the_search():
    space = load_space(ONE_SEED | {"loss_order": "together", "class_weight": [0.1, 0.2]})
    controller = SearchController(space, OBJECTIVE, concurrency=2, get_elapsed=lambda: 0.0)
    policy = FailurePolicy(controller)
    affected, other = (controller.schedule_trial().trial for _ in range(2))
    for _ in range(2):
        policy.handle_storage_outage(affected, "On 10.0.0.2: down")
        assert [*controller.running] == [other] and not controller.records
        assert controller.schedule_trial().trial == affected
    with pytest.raises(StorageOutageError, match=r"On 10\.0\.0\.2: down"):
        policy.handle_storage_outage(affected, "On 10.0.0.2: down")
    assert not controller.records
