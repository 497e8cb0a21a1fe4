"""Step reports as a worker sends them."""

import time

from tst_search.training.step_monitor import StepReport


def make_report(step):
    """Return a report on 5 steps in 2 seconds, whose `rec` loss is 100 / `step`."""
    return StepReport(
        step=step,
        step_count=5,
        seconds=2.0,
        timestamp=time.time(),
        losses={"rec": 100 / step},
        learning_rate=0.01,
        gradient_norm=3.0,
        resource_usage={"process_memory_megabytes": 500.0},
    )
