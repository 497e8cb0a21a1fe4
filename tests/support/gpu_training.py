"""Markers, parameters and functions that the GPU tests share."""

import pytest
import torch

from tst_search.training.critics import CLASSIFIERS, DISCRIMINATORS

GPU_MARKS = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
CRITICS = [{"classifiers": name} for name in [*CLASSIFIERS, "cnn+bert"]]
CRITICS += [{"classifiers": "none", "discriminator": name} for name in DISCRIMINATORS]


def flatten_weights(model):
    """Return all parameters of `model` as one vector on the CPU."""
    return torch.cat([parameter.detach().flatten().cpu() for parameter in model.parameters()])
