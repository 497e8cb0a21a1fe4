"""The loss `pseudo`: sequence-level distillation from an editor, for a corpus without pairs."""

from weakref import WeakKeyDictionary

import torch
from safetensors.torch import load, save
from torch import Tensor

from tst_search.corpus.batching import TokenizedDataset
from tst_search.corpus.normalizer import normalize
from tst_search.device import DeviceConfig
from tst_search.errors import UserError
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.hashing import compute_hash
from tst_search.modeling.auxiliary_training import load_or_train_weights
from tst_search.modeling.generator import Generator
from tst_search.training.config import Config
from tst_search.training.context import TrainingContext
from tst_search.training.corpus_defaults import get_corpus_defaults
from tst_search.training.losses import LossContext
from tst_search.training.state import ModelState
from tst_search.training.trainer import Trainer, build_generator

from .model import Seq2Seq
from .word_edits import apply_word_edits

_TEACHER_SETTINGS = {
    "generator": "editor",
    "loss_order": "rec-class-bt",
    "epochs": 7,
    "batch_size": 48,
    "learning_rate": 8e-3,
    "warmup_steps": 15,
    "decoding": "rescored",
    "edit_words": 1500,
    "marker_ratio": 2.5,
    "drop_weight": 1.5,
    "insert_rate": 0.2,
}
_TEACHERS: WeakKeyDictionary[TokenizedDataset, Generator] = WeakKeyDictionary()


def pseudo(step: LossContext) -> Tensor:
    """Return the mean NLL of the pairs of each sentence of the batch and an editor's rewrite.

    With probability `reverse_rate`, the rewrite is the input and the sentence is the target.

    Raises:
        UserError: The generator is not `seq2seq`.
    """
    generator, batch = step.generator, step.batch
    if not isinstance(generator, Seq2Seq):
        raise UserError("extra_losses: the loss pseudo needs generator: seq2seq.")
    sources = generator.get_texts(batch.sentences)
    rewrites = list(sources)
    # The teacher trains and decodes as it would alone, whatever this trial's precision is.
    with torch.autocast(generator.device.type, enabled=False):
        if (dataset := generator.dataset) not in _TEACHERS:
            _TEACHERS.clear()
            _TEACHERS[dataset] = _load_or_train_teacher(dataset, generator.device)
        for style in batch.target_styles.unique().tolist():
            indices = (batch.target_styles == style).nonzero().flatten().tolist()
            with torch.no_grad():
                lines = _TEACHERS[dataset].rewrite([normalize(sources[i]) for i in indices], style)
            for i, line in zip(indices, lines, strict=True):
                rewrites[i] = apply_word_edits(sources[i], line, generator.lexicon)
    is_reversed = torch.rand(len(sources)) < generator.settings.reverse_rate
    pairs = [
        (rewrite, source) if reverses else (source, rewrite)
        for source, rewrite, reverses in zip(sources, rewrites, is_reversed.tolist(), strict=True)
    ]
    inputs, targets = zip(*pairs, strict=True)
    styles = torch.where(is_reversed.to(generator.device), batch.styles, batch.target_styles)
    return generator.compute_text_nll(inputs, styles, targets).mean()


def _load_or_train_teacher(dataset: TokenizedDataset, device: torch.device) -> Generator:
    """Return the editor of the corpus of `dataset`, which is trained once and cached."""
    corpus, device_config = dataset.corpus, DeviceConfig.detect(gpu=device.type == "cuda")
    config = Config.from_dict(get_corpus_defaults(corpus) | _TEACHER_SETTINGS)
    context = TrainingContext(corpus, EvaluatorConfig(), device_config)

    def train_teacher() -> bytes:
        trainer = Trainer(config, 0, context)
        trainer.train(config.trainer.epochs * config.trainer.steps_per_epoch)
        return save({k: v.clone() for k, v in trainer.model_state.get_changed_tensors().items()})

    key = compute_hash(config.key, corpus.train_digest, corpus.direction)
    weights = load_or_train_weights(
        f"teacher-{key}.safetensors",
        train_teacher,
        cache_name=f"teacher-{compute_hash(key, str(device_config))}.safetensors",
    )
    teacher = build_generator(config, 0, context)
    ModelState(teacher).load(load(weights))
    return teacher.eval()
