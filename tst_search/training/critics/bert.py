"""The frozen BERT critic, fine-tuned on the corpus in the generator's vocabulary."""

import math
from textwrap import shorten

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.batching import TokenizedDataset
from tst_search.corpus.sentences import Sentences
from tst_search.corpus.vocabulary import BOS, EOS, UNK
from tst_search.device import DeviceConfig
from tst_search.errors import UserError
from tst_search.modeling import pretrained
from tst_search.modeling.auxiliary_training import AuxiliaryTrainingConfig, load_or_train_model
from tst_search.modeling.transformer import make_padding_bias
from tst_search.modeling.word_pieces import WordPieces
from tst_search.training.critics.base import FrozenClassifier

# These accept an additive mask. Any other encoder gets a mask of ones and zeros, which
# transformers may read on the host.
ADDITIVE_MASK_TYPES = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")


class BertClassifier(nn.Module):
    """The encoder `name` with word-level embeddings, initialized as means of subword embeddings."""

    def __init__(self, dataset: TokenizedDataset, name: str) -> None:
        super().__init__()
        word_pieces = WordPieces(dataset.vocabulary, name)
        self.bert = pretrained.load("AutoModel", name, dtype=torch.float32)
        self.uses_additive_mask = self.bert.config.model_type in ADDITIVE_MASK_TYPES
        try:
            self.words = nn.Parameter(
                word_pieces.compute_mean_embeddings(self.bert.get_input_embeddings().weight)
            )
            self.bert.set_input_embeddings(None)
            self.bert.pooler = None
            self.output = nn.Linear(self.bert.config.hidden_size, dataset.style_count)
            self._check_padding_invariance()
        except Exception as error:  # an unknown architecture can raise anything
            raise _make_unsupported_error(name, error) from None

    @torch.no_grad()
    def _check_padding_invariance(self) -> None:
        """Raise ValueError unless the logits are finite, follow the words and ignore padding."""
        device, row = self.words.device, [UNK, EOS]
        with torch.random.fork_rng(devices=[]):
            unpadded = self(Sentences.of([row], device))[0]
            padded, other = self(Sentences.of([row, [BOS] * 9], device))
        if not torch.allclose(unpadded, padded, atol=1e-4):
            raise ValueError("padding changes its output, or the output is not finite.")
        if torch.equal(padded, other):
            raise ValueError("its first position does not attend to the sentence.")

    def forward(self, sentences: Sentences) -> Tensor:
        """Return the (B, styles) logits of `sentences`."""
        words = sentences.embed(self.words)
        inputs = torch.cat([self.words[BOS].expand(len(words), 1, -1), words], 1)
        mask = F.pad(sentences.mask, (1, 0), value=True)
        max_length = self.bert.config.max_position_embeddings - 2
        mask = mask[:, :max_length]
        attention_mask = make_padding_bias(mask) if self.uses_additive_mask else mask.long()
        states = self.bert(inputs_embeds=inputs[:, :max_length], attention_mask=attention_mask)
        return self.output(states.last_hidden_state[:, 0])


def _make_unsupported_error(name: str, cause: Exception) -> UserError:
    return UserError(
        f"bert_model: '{name}' cannot be used as the BERT classifier: {shorten(str(cause), 200)} "
        "Name a text encoder such as BERT, RoBERTa or DeBERTa."
    )


def load_bert_critic(
    dataset: TokenizedDataset, name: str, device_config: DeviceConfig
) -> FrozenClassifier:
    """Return the encoder `name` fine-tuned on `dataset`, from the cache if it is there.

    Raises:
        UserError: The model cannot be loaded, or is not a bidirectional text encoder.
    """
    config = pretrained.load("AutoConfig", name)
    try:  # 4.4e-4 for the two-layer BERT, and 3e-5 for bert-base
        learning_rate = 0.08 / config.hidden_size / math.sqrt(config.num_hidden_layers)
    except AttributeError as error:
        raise _make_unsupported_error(name, error) from None
    training_config = AuxiliaryTrainingConfig(
        name="bert",
        architecture=pretrained.compute_weights_digest(name),
        learning_rate=learning_rate,
        batch_size=64,
        max_steps=600,
    )
    return FrozenClassifier(
        load_or_train_model(
            lambda: BertClassifier(dataset, name), training_config, dataset, device_config
        )
    )
