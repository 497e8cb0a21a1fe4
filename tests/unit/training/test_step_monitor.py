"""Step reports: their values, and that they neither change training nor read between reports."""

import math

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from small_models import flatten_weights, make_small_config
from tst_search.training import step_monitor
from tst_search.training.trial_runner import TrialRunner


class ForbidOperators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        raise AssertionError(f"{function} was called")


def test_reports_agree_with_the_epoch_and_change_no_weight(context, monkeypatch):
    monkeypatch.setattr(step_monitor, "REPORT_INTERVAL_SECONDS", 0.0)
    config = make_small_config(
        "editor", loss_order="together", discriminator="multiclass", steps_per_epoch=3, epochs=2
    )
    monitored, plain = (TrialRunner(config, 0, context) for _ in range(2))
    reports = []
    for _ in range(2):
        epoch = monitored.train_epoch(reports.append)
        assert epoch.losses == plain.train_epoch().losses
    assert torch.equal(flatten_weights(monitored), flatten_weights(plain))
    assert [report.step for report in reports] == [1, 2, 3, 4, 5, 6]
    assert sum(r.losses["rec"] for r in reports[3:]) / 3 == pytest.approx(epoch.losses["rec"])
    assert "discriminator" in reports[0].losses
    assert reports[-1].learning_rate == monitored.trainer._optimizer.param_groups[0]["lr"]
    gradients = [p.grad for p in monitored.generator.parameters() if p.grad is not None]
    assert min(reports[-1].gradient_norm, config.trainer.clip_norm) == pytest.approx(
        float(torch.nn.utils.get_total_norm(gradients)), rel=1e-3
    )
    assert reports[-1].resource_usage["process_memory_megabytes"] > 100


def test_no_tensor_is_used_until_a_report_is_due(monkeypatch):
    monkeypatch.setattr(step_monitor, "REPORT_INTERVAL_SECONDS", math.inf)
    reports, (one, four) = [], torch.tensor([1.0, 4.0])
    monitor = step_monitor.StepMonitor(reports.append, one.device, range(30, 33))
    with ForbidOperators():
        for _ in range(2):
            monitor([("rec", one)], one, one)
    assert not reports
    monitor([("rec", four)], one, four)
    [report] = reports
    assert (report.step, report.step_count, report.losses) == (33, 3, {"rec": 2.0})
    assert (report.learning_rate, report.gradient_norm) == (1.0, 4.0)
