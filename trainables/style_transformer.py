"""The `style_transformer` generator of Dai et al. (2019)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.vocabulary import Vocabulary
from tst_search.modeling.model_shape import ModelShape
from tst_search.modeling.settings import make_bounded_field
from tst_search.modeling.transformer import Decoder, Encoder, check_width

from .autoregressive import Autoregressive, AutoregressiveSettings, DecodeStep

_MAX_POSITIONS = 512  # covers the longest training sentence plus the maximum `extra_words`


@dataclass(frozen=True, kw_only=True)
class StyleTransformerSettings(AutoregressiveSettings):
    """The settings of `style_transformer`. See docs/generators.md."""

    width: int = make_bounded_field(256, minimum=8, maximum=4096)
    layers: int = make_bounded_field(4, minimum=1, maximum=48)
    tie_output: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_width("width", self.width)


class StyleTransformer(Autoregressive):
    """A Transformer encoder-decoder with learned positions, conditioned on a style token."""

    settings_class = StyleTransformerSettings
    decoder: Decoder
    memory_gb = 3.0
    capturable = True
    # The defaults of the authors' code.
    loop_defaults: ClassVar = {
        "epochs": 40,
        "steps_per_epoch": 500,
        "patience": 10,
        "batch_size": 128,
        "learning_rate": 1e-4,
        "warmup_steps": 0,
        "decay": "none",
        "weight_decay": 0.0,
        "rec_weight": 0.25,
        "bt_weight": 0.5,
        "class_weight": 1.0,
        "n_d": 10,
        "n_f": 5,
        "discriminator_width": 256,
        "discriminator_layers": 4,
        "discriminator_learning_rate": 1e-4,
    }

    def __init__(
        self, settings: StyleTransformerSettings, vocabulary: Vocabulary, style_count: int
    ) -> None:
        super().__init__(settings, vocabulary, style_count)
        hidden_size = settings.width

        def create_embeddings(row_count: int) -> nn.Parameter:
            return nn.Parameter(torch.randn(row_count, hidden_size) * hidden_size**-0.5)

        self.words, self.styles = create_embeddings(len(vocabulary)), create_embeddings(style_count)
        self.positions = create_embeddings(_MAX_POSITIONS)
        self.encoder = Encoder(hidden_size, settings.layers)
        self.decoder = Decoder(hidden_size, settings.layers)
        self.output = nn.Linear(hidden_size, len(vocabulary))
        if settings.tie_output:
            self.output.weight = self.words

    @classmethod
    def get_shape(cls, settings: StyleTransformerSettings) -> ModelShape:
        """Return the hidden size and the total layer count of `settings`."""
        return ModelShape(settings.width, 2 * settings.layers)

    def init_decoder(
        self, embeddings: Tensor, mask: Tensor, styles: Sequence[Tensor]
    ) -> DecodeStep:
        """Prepend the style to the source as a token without a position: section 4.3."""
        embeddings = (embeddings + self.positions[: embeddings.shape[1]]).repeat(len(styles), 1, 1)
        mask = F.pad(mask, (1, 0), value=True).repeat(len(styles), 1)
        style = F.embedding(torch.cat([*styles]), self.styles)[:, None]
        cache = self.decoder.init_cache(self.encoder(torch.cat([style, embeddings], 1), mask), mask)

        def decode_step(inputs: Tensor) -> Tensor:
            inputs = inputs + self.positions[cache.position : cache.position + inputs.shape[1]]
            return self.output(self.decoder(inputs, cache))

        return decode_step
