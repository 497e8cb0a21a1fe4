"""The `bert` generator of the loss-sequentiality paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.vocabulary import BOS, Vocabulary
from tst_search.errors import UserError
from tst_search.modeling import pretrained
from tst_search.modeling.model_shape import ModelShape, read_pretrained_shape
from tst_search.modeling.settings import make_bounded_field
from tst_search.modeling.transformer import make_causal_bias, make_padding_bias
from tst_search.modeling.word_pieces import WordPieces

from .autoregressive import Autoregressive, AutoregressiveSettings, DecodeStep, Relaxation

BERT_BASE = "google-bert/bert-base-uncased"
# The only config keys that are read from a stored model. Others, such as `attn_implementation`,
# can make transformers download code and run it.
_ARCHITECTURE_KEYS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "intermediate_size",
    "hidden_act",
    "max_position_embeddings",
    "type_vocab_size",
    "layer_norm_eps",
    "pad_token_id",
)


@dataclass(frozen=True, kw_only=True)
class BertSettings(AutoregressiveSettings):
    """The settings of `bert`. See docs/generators.md."""

    pretrained: str = BERT_BASE
    dropout: float = make_bounded_field(0.1, minimum=0, maximum=0.9)
    word_dropout: float = make_bounded_field(0.0, minimum=0, maximum=0.9)
    relaxation: Relaxation = "gumbel"

    def list_pretrained_models(self) -> list[str]:
        """Return the BERT that initializes the encoder and the decoder."""
        return [self.pretrained]


class Bert(Autoregressive):
    """A BERT encoder-decoder over the corpus's words, initialized from their subwords."""

    settings_class = BertSettings
    memory_gb = 8.0
    capturable = True
    # The paper's hyperparameters. It does not give AdamW's weight decay.
    loop_defaults: ClassVar = {
        "epochs": 20,
        "steps_per_epoch": 35_000 // 8,
        "batch_size": 8,
        "learning_rate": 5e-6,
        "warmup_steps": 0,
        "decay": "none",
        "bt_weight": 1.0,
        "class_weight": 1.0,
        "class_on_reconstruction": True,
        "discriminator_learning_rate": 1e-4,
    }

    def __init__(
        self,
        settings: BertSettings,
        vocabulary: Vocabulary,
        style_count: int,
        architecture: dict[str, Any] | None = None,
    ) -> None:
        """Load `settings.pretrained`, or build random weights for the config `architecture`.

        Raises:
            UserError: If the model type is not `bert`.
        """
        from transformers import BertConfig, BertLMHeadModel, BertModel  # slow to import

        super().__init__(settings, vocabulary, style_count)
        name = settings.pretrained
        self._architecture = architecture or pretrained.load("AutoConfig", name).to_dict()
        if self._architecture["model_type"] != "bert":
            raise UserError(f"pretrained: '{name}' is not a BERT.")

        def build_config(*, is_decoder: bool) -> Any:
            dropout_keys = ("hidden_dropout_prob", "attention_probs_dropout_prob")
            overrides: dict[str, Any] = dict.fromkeys(dropout_keys, settings.dropout)
            overrides |= dict.fromkeys(("is_decoder", "add_cross_attention"), is_decoder)
            return BertConfig.from_dict(self._architecture | overrides)

        hidden_size = self._architecture["hidden_size"]
        self.output = nn.Linear(hidden_size, len(vocabulary))
        if architecture:
            encoder = BertModel(build_config(is_decoder=False))
            language_model = BertLMHeadModel(build_config(is_decoder=True))
        else:
            encoder, language_model = (
                pretrained.load(
                    class_name,
                    name,
                    config=build_config(is_decoder=is_decoder),
                    dtype=torch.float32,
                )
                for class_name, is_decoder in (("BertModel", False), ("BertLMHeadModel", True))
            )
            word_pieces, head = WordPieces(vocabulary, name), language_model.get_output_embeddings()
            self.output.weight.data = word_pieces.compute_mean_embeddings(
                encoder.get_input_embeddings().weight
            )
            self.output.bias.data = word_pieces.compute_mean_embeddings(head.bias[:, None])[:, 0]
        self.words = cast(nn.Parameter, self.output.weight)
        self.encoder = encoder
        self.decoder = nn.ModuleDict(
            {"bert": language_model.bert, "head": language_model.cls.predictions.transform}
        )
        for bert in (encoder, language_model.bert):
            bert.set_input_embeddings(None)
            bert.pooler = None
        self.styles = nn.Embedding(style_count, hidden_size)
        self.join = nn.Linear(2 * hidden_size, hidden_size)

    @classmethod
    def get_shape(cls, settings: BertSettings) -> ModelShape:
        """Return the shape of `settings.pretrained`, with its layers counted twice."""
        encoder = read_pretrained_shape(settings.pretrained)
        return ModelShape(encoder.hidden_size, 2 * encoder.layer_count)

    def blueprint(self) -> dict[str, Any]:
        """Return the BERT config, so that a stored model loads without the pretrained one."""
        return {key: value for key, value in self._architecture.items() if key != "_name_or_path"}

    @classmethod
    def rebuilt(
        cls, settings: Any, vocabulary: Vocabulary, style_count: int, blueprint: Any
    ) -> Self:
        """Build an untrained model from the `_ARCHITECTURE_KEYS` of `blueprint`."""
        architecture = {key: blueprint[key] for key in _ARCHITECTURE_KEYS if key in blueprint}
        architecture["model_type"] = blueprint["model_type"]
        return cls(settings, vocabulary, style_count, architecture)

    def init_decoder(
        self, embeddings: Tensor, mask: Tensor, styles: Sequence[Tensor]
    ) -> DecodeStep:
        """Concatenate content and style, and apply one linear layer: section 4 of the paper."""
        from transformers import DynamicCache, EncoderDecoderCache

        embeddings = torch.cat([self.words[BOS].expand(len(embeddings), 1, -1), embeddings], 1)
        bias = make_padding_bias(F.pad(mask, (1, 0), value=True))
        content = self.encoder(inputs_embeds=embeddings, attention_mask=bias).last_hidden_state
        content, bias = content.repeat(len(styles), 1, 1), bias.repeat(len(styles), 1, 1, 1)
        style = self.styles(torch.cat([*styles]))[:, None].expand_as(content)
        source = self.join(torch.cat([content, style], -1))
        cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
        decoder: Any = self.decoder

        def decode_step(inputs: Tensor) -> Tensor:
            states = decoder.bert(
                inputs_embeds=inputs,
                attention_mask=make_causal_bias(inputs, cache.get_seq_length()),
                encoder_hidden_states=source,
                encoder_attention_mask=bias,
                cache=cache,
                use_cache=True,
            )
            return self.output(decoder.head(states.last_hidden_state))

        return decode_step
