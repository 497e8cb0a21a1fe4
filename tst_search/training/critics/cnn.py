"""The frozen TextCNN critic. Its seed, filter sizes and sample differ from the evaluator's."""

from torch import nn

from tst_search.corpus.batching import TokenizedDataset
from tst_search.device import DeviceConfig
from tst_search.modeling.auxiliary_training import AuxiliaryTrainingConfig, load_or_train_model
from tst_search.modeling.text_cnn import TextCNN
from tst_search.training.critics.base import FrozenClassifier

FILTER_SIZES = (2, 3, 4)
TRAINING_CONFIG = AuxiliaryTrainingConfig(
    name="cnn", architecture=FILTER_SIZES, learning_rate=3e-3, max_steps=1500
)


def load_or_train_cnn(dataset: TokenizedDataset, device_config: DeviceConfig) -> nn.Module:
    """Return the TextCNN trained on `dataset`, from the cache if it is there."""
    counts = len(dataset.vocabulary), dataset.style_count
    return load_or_train_model(
        lambda: TextCNN(*counts, FILTER_SIZES), TRAINING_CONFIG, dataset, device_config
    )


def load_cnn_critic(
    dataset: TokenizedDataset, bert_model: str, device_config: DeviceConfig
) -> FrozenClassifier:
    """Return the TextCNN of `dataset` as a critic. It ignores the BERT critic's `bert_model`."""
    return FrozenClassifier(load_or_train_cnn(dataset, device_config))
