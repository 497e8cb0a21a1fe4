"""The configuration that the driver sends to every worker of a search."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from tst_search.corpus.corpus import Corpus
from tst_search.device import DeviceConfig
from tst_search.distributed.driver_service import DriverClient
from tst_search.distributed.file_sync import FileBundle, WorkerDependencies
from tst_search.distributed.resources import ResourceRequest
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.objective import Objective
from tst_search.space.space import Space
from tst_search.storage.backends import Storage
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.gpu_memory import CUDA_CONTEXT_BYTES

# An artifact is a frozen critic's name or GENERATOR, with settings that produce it. For the
# evaluator's style classifier, both are empty.
GENERATOR = "generator"
ArtifactSpec = tuple[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class WorkerConfig:
    """The inputs and services that all the trials of one search share."""

    corpus: Corpus
    evaluator_config: EvaluatorConfig
    objective: Objective
    gpus: float  # per trial; may be a fraction
    threads: int
    storage: Storage  # the search's output directory
    checkpoint_bytes: float
    model_metadata: dict[str, object]  # for each model's config.yaml
    artifacts: dict[str, ArtifactSpec]  # trained once for all the trials
    common_artifact_keys: frozenset[str]  # those that every configuration needs
    driver: DriverClient
    dependencies: WorkerDependencies
    ngram_bundle: FileBundle | None  # a custom KenLM file

    def create_training_context(self) -> TrainingContext:
        """Install the dependencies and return a training context. Call it once in each worker.

        Raises:
            UserError: If the requested GPU is unusable, or the user's code was edited.
        """
        self.dependencies.install(self.driver)
        evaluator_config = self.evaluator_config
        if self.ngram_bundle:
            ngram_path = (
                self.ngram_bundle.download(self.driver) / Path(evaluator_config.language_model).name
            )
            evaluator_config = replace(evaluator_config, language_model=str(ngram_path))
        device_config = DeviceConfig.detect(gpu=self.gpus > 0, threads=self.threads)
        if 0 < self.gpus < 1:  # a trial that needs more uses microbatches, and starves no other
            context_fraction = CUDA_CONTEXT_BYTES / torch.cuda.get_device_properties().total_memory
            torch.cuda.set_per_process_memory_fraction(max(0.0, self.gpus - context_fraction))
        return TrainingContext(self.corpus, evaluator_config, device_config, self.objective)


def list_artifacts(config: Config) -> dict[str, ArtifactSpec]:
    """Return the shared artifacts that a trial with `config` needs, by work lock key."""
    trainer_config, artifacts = config.trainer, dict[str, ArtifactSpec](judge=("", {}))
    if artifact_key := config.model.get_shared_artifact_key():  # the slowest, so it starts early
        dataset_key = (
            trainer_config.min_count,
            trainer_config.max_words,
            trainer_config.train_sentences,
        )
        artifacts[f"{trainer_config.generator} {dataset_key} {artifact_key}"] = (
            GENERATOR,
            config.to_dict(),
        )
    for name in trainer_config.classifier_names:
        model = trainer_config.bert_model if name == "bert" else ""
        artifacts[f"{name} {trainer_config.min_count} {model}"] = name, config.to_dict()
    return artifacts


def build_worker_config(
    space: Space,
    corpus: Corpus,
    objective: Objective,
    request: ResourceRequest,
    storage: Storage,
    *,
    evaluator_config: EvaluatorConfig,
    model_metadata: dict[str, object],
) -> WorkerConfig:
    """Start the driver's actor, and return the workers' configuration. Ray must be running.

    Args:
        space: The search space, whose configurations determine the models and code to ship.
        corpus: The corpus to train on.
        objective: The objective, with any custom metrics.
        request: The resources of one trial.
        storage: The search's output directory.
        evaluator_config: The models that score each epoch.
        model_metadata: Extra keys for each saved model's config.yaml.
    """
    options = space.options
    configs = space.representative_configs
    references = {reference for config in configs for reference in config.trainer.references}
    ngram_path = Path(options.language_model)
    is_ngram_file = ngram_path.is_absolute() and ngram_path.is_file()
    artifacts_by_config = [list_artifacts(config) for config in configs]
    return WorkerConfig(
        corpus=corpus,
        evaluator_config=evaluator_config,
        objective=objective,
        gpus=request.gpus,
        threads=request.cpus,
        storage=storage,
        checkpoint_bytes=1e9 * options.checkpoint_gb,
        model_metadata=model_metadata,
        artifacts={
            key: value for artifacts in artifacts_by_config for key, value in artifacts.items()
        },
        common_artifact_keys=frozenset(artifacts_by_config[0]).intersection(*artifacts_by_config),
        driver=DriverClient.create(options.trial_timeout_seconds),
        dependencies=WorkerDependencies.collect(
            space.list_pretrained_models(), [*references, *objective.custom_metrics]
        ),
        ngram_bundle=FileBundle.from_paths(ngram_path.parent, [ngram_path])
        if is_ngram_file
        else None,
    )
