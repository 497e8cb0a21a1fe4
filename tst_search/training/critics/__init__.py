"""The critics that the `class` loss sums over, by name."""

from tst_search.training.critics.bert import load_bert_critic
from tst_search.training.critics.cnn import load_cnn_critic
from tst_search.training.critics.discriminators import (
    ConditionalDiscriminator,
    Discriminator,
    MulticlassDiscriminator,
)

CLASSIFIERS = {"cnn": load_cnn_critic, "bert": load_bert_critic}
DISCRIMINATORS: dict[str, type[Discriminator]] = {
    "conditional": ConditionalDiscriminator,
    "multiclass": MulticlassDiscriminator,
}
