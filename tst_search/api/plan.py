"""`plan`: a search's size and resource requirements, without training or downloading a model."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tst_search.api.inputs import Inputs
from tst_search.corpus import CorpusSource, locate_data
from tst_search.corpus.datasets.download import needs_download
from tst_search.distributed.gpu_sharing import estimate_trial_gpu_bytes
from tst_search.evaluation.model_selection import is_auto
from tst_search.evaluation.semantic_similarity import MINILM
from tst_search.space import SpaceSource

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The result of `plan`. Its attributes are the keys of `plan --json`.

    Attributes:
        configurations: The number of configurations, with each of `ranges` counted as one value.
        ranges: The keys that have a continuous range.
        searched: The values of each key that varies.
        models: The pretrained models. Without a corpus, those for an English one.
        cpus: The CPUs of each trial.
        gpus: The GPUs of each trial, or None if the GPU's memory determines the fraction.
        memory_gb: The host memory of each trial.
        gpu_memory_gb: The estimated GPU memory of each trial, or None if there is no estimate.
        trials: The trial limit, if the space sets one.
        time: The time limit, if the space sets one.
        objective: The metrics to optimize, or None without a corpus.
    """

    configurations: int
    ranges: list[str]
    searched: dict[str, object]
    models: list[str]
    cpus: int
    gpus: float | None
    memory_gb: float
    gpu_memory_gb: float | None
    trials: int | None
    time: str | None
    objective: str | None


def plan(
    space: SpaceSource,
    *,
    data: CorpusSource | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Plan:
    """Validate a search space and its corpus, and describe the search without running it.

    Args:
        space: The name of a bundled search space, the path of a YAML file, or a mapping.
        data: The corpus: a directory, a table, `"demo"`, `"yelp"` or the result of `load_corpus`.
            Defaults to the space's `data`. If there is neither, or the space's is a public corpus
            that is not downloaded yet, only the space is validated.
        overrides: Values that replace keys of the space.

    Returns:
        The number of configurations, the pretrained models and each trial's resources.

    Raises:
        UserError: If the space or the corpus is invalid, or a generator's pretrained model is of
            the wrong kind.
    """
    inputs = Inputs.load(space, data, overrides)
    has_corpus = inputs.data is not None
    if data is None and needs_download(name := locate_data(str(inputs.data), Path.cwd())):
        log.info("The corpus %s is not downloaded yet. Pass --data %s to check it too.", name, name)
        has_corpus = False
    corpus = inputs.load_corpus() if has_corpus else None
    loaded_space = (inputs.resolve_models(corpus) if corpus else inputs).space
    options = loaded_space.options
    meaning_model = MINILM if is_auto(options.meaning_model) else options.meaning_model
    joint_models = [
        meaning_model,
        meaning_model and options.evaluator_config.get_fluency_model(corpus),
    ]
    gpu_bytes = estimate_trial_gpu_bytes(loaded_space, corpus)
    return Plan(
        configurations=loaded_space.count_configurations(),
        ranges=loaded_space.continuous_keys,
        searched={key: d.to_json() for key, d in loaded_space.searched_dimensions.items()},
        models=[
            *dict.fromkeys([*loaded_space.list_pretrained_models(), *filter(None, joint_models)])
        ],
        cpus=options.cpus,
        gpus=options.gpus,
        memory_gb=(loaded_space.add_corpus_memory(corpus) if corpus else loaded_space).memory_gb,
        gpu_memory_gb=gpu_bytes and round(gpu_bytes / 1e9, 1),
        trials=options.trials,
        time=options.time,
        objective=", ".join(options.build_objective(corpus).objectives) if corpus else None,
    )
