"""The settings of `seq2seq`."""

from dataclasses import dataclass

from tst_search.errors import UserError
from tst_search.modeling import pretrained
from tst_search.modeling.settings import Settings, make_bounded_field


@dataclass(frozen=True, kw_only=True)
class Seq2SeqSettings(Settings):
    """The settings of `seq2seq`. See docs/generators.md."""

    pretrained: str = "google/flan-t5-small"
    lora_rank: int = make_bounded_field(0, minimum=0, maximum=1024)
    train_embeddings: bool = False
    dropout: float = make_bounded_field(0.0, minimum=0, maximum=0.9)
    marker_ratio: float = make_bounded_field(2.5, exclusive_minimum=1)
    swap_rate: float = make_bounded_field(0.9, minimum=0, maximum=1)
    reverse_rate: float = make_bounded_field(0.5, minimum=0, maximum=1)
    temperature: float = make_bounded_field(0.7, exclusive_minimum=0)
    beam_size: int = make_bounded_field(1, minimum=1, maximum=16)
    style_penalty: float = make_bounded_field(0.0, minimum=0)

    def get_unused_keys(self) -> set[str]:
        """Return `train_embeddings` with LoRA, which trains only its adapters."""
        return {"train_embeddings"} if self.lora_rank else set()

    def rewriting_only(self) -> set[str]:
        """Return the decoding keys for beam search, so that epochs are validated greedily."""
        return {"beam_size", "style_penalty"} if self.beam_size > 1 else set()

    def list_pretrained_models(self) -> list[str]:
        """Return the encoder-decoder that is fine-tuned."""
        return [self.pretrained]

    def check_pretrained_models(self) -> None:
        """Raise `UserError` unless `AutoModelForSeq2SeqLM` can load `pretrained`, unquantized."""
        if (config := pretrained.read_config(self.pretrained)) is None:
            return
        from transformers.models.auto.modeling_auto import (  # slow to import
            MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES as SEQ2SEQ_TYPES,
        )

        model_type = str(config.get("model_type"))
        if model_type not in SEQ2SEQ_TYPES or not config.get("is_encoder_decoder", True):
            raise UserError(
                f"pretrained: '{self.pretrained}' has the type {model_type}, but generator seq2seq "
                "needs a text encoder-decoder, such as google/flan-t5-small or facebook/bart-base."
            )
        if "quantization_config" in config:
            raise UserError(
                f"pretrained: '{self.pretrained}' is quantized. Name its unquantized version."
            )
