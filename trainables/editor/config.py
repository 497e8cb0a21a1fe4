"""The editor's settings."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tst_search.errors import UserError
from tst_search.modeling import pretrained
from tst_search.modeling.settings import Settings, make_bounded_field
from tst_search.modeling.transformer import check_width

_DECODING_DEFAULT: Any = None  # replaced by the value in `_DECODING_DEFAULTS`
_DECODING_DEFAULTS = {  # key -> (with `decoding: polished`, with any other decoding)
    "editor_weight": (0.9, 0.7),
    "style_weight": (9.0, 4.0),
    "edit_cost": (6.0, 3.5),
    "fluency_weight": (1.0, 1.2),
    "critic_weight": (28.0, 4.0),
    "word_bonus": (6.0, 1.5),
}
_RERANKING_KEYS = {"most_edits", "editor_weight", "style_weight", "edit_cost"}
_RESCORING_KEYS = _RERANKING_KEYS | {
    "fluency_steps",
    "fluency_weight",
    "critic_weight",
    "word_bonus",
}
_POLISHING_KEYS = {"polish_model", "polish_weight", "polish_candidates", "piece_bonus"}
_POLISHING_KEYS |= {"novelty_cost", "content_weight", "kinship_weight"}
_KEYS_BY_DECODING: dict[str, set[str]] = {
    "greedy": set(),
    "reranked": _RERANKING_KEYS,
    "rescored": _RESCORING_KEYS | {"phrase_cost"},
    "polished": _RESCORING_KEYS | _POLISHING_KEYS,
}
_GPT2_PATTERN = re.compile(r"((openai-community|distilbert)/)?(distil)?gpt2(-\w+)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class EditorSettings(Settings):
    """The settings of `editor`. See docs/editor.md."""

    width: int = make_bounded_field(64, minimum=8, maximum=4096)
    layers: int = make_bounded_field(2, minimum=1, maximum=48)
    edit_words: int = make_bounded_field(1000, minimum=16, maximum=10_000)

    marker_ratio: float = make_bounded_field(4.0, exclusive_minimum=1)
    swap_rate: float = make_bounded_field(0.9, minimum=0, maximum=1)
    insert_rate: float = make_bounded_field(0.1, minimum=0, maximum=1)
    drop_weight: float = make_bounded_field(0.1, minimum=0)
    stray_rate: float = make_bounded_field(0.01, minimum=0, maximum=1)

    decoding: Literal["reranked", "greedy", "rescored", "polished"] = "reranked"
    most_edits: int = make_bounded_field(4, minimum=1, maximum=64)
    editor_weight: float = make_bounded_field(_DECODING_DEFAULT, exclusive_minimum=0)
    style_weight: float = make_bounded_field(_DECODING_DEFAULT, minimum=0)
    edit_cost: float = make_bounded_field(_DECODING_DEFAULT, minimum=0)

    fluency_steps: int = make_bounded_field(2000, minimum=0)
    fluency_weight: float = make_bounded_field(_DECODING_DEFAULT, minimum=0)
    critic_weight: float = make_bounded_field(_DECODING_DEFAULT, minimum=0)
    word_bonus: float = make_bounded_field(_DECODING_DEFAULT, minimum=0)
    phrase_cost: float = make_bounded_field(1.5, minimum=0)

    novelty_cost: float = make_bounded_field(0.9, minimum=0)
    content_weight: float = make_bounded_field(1.25, minimum=0)
    kinship_weight: float = make_bounded_field(7.0, minimum=0)
    polish_model: str = "HuggingFaceTB/SmolLM2-135M"
    polish_weight: float = make_bounded_field(1.4, minimum=0)
    piece_bonus: float = make_bounded_field(4.4, minimum=0)
    polish_candidates: int = make_bounded_field(20, minimum=2, maximum=48)

    def __post_init__(self) -> None:
        for key, (polished, other) in _DECODING_DEFAULTS.items():
            if getattr(self, key) is _DECODING_DEFAULT:
                object.__setattr__(self, key, polished if self.decoding == "polished" else other)
        super().__post_init__()
        check_width("width", self.width)
        if self.decoding == "polished":  # a stored model must load from any working directory
            resolved_path = pretrained.resolve_path(self.polish_model, Path.cwd())
            object.__setattr__(self, "polish_model", resolved_path)
        if _GPT2_PATTERN.fullmatch(self.polish_model):
            raise UserError(
                f"polish_model: '{self.polish_model}' is GPT-2 or its distillation, which measure "
                "perplexity and so stay out of decoding. Choose another causal language model."
            )

    def get_unused_keys(self) -> set[str]:
        """Return the keys that only the other decodings read."""
        decoding_keys = _KEYS_BY_DECODING["polished"] | _KEYS_BY_DECODING["rescored"]
        return decoding_keys - _KEYS_BY_DECODING[self.decoding]

    def rewriting_only(self) -> set[str]:
        """Return the decoding keys of `rescored` or `polished` that training does not read."""
        return _KEYS_BY_DECODING[self.decoding] - {"fluency_steps"} if self.uses_rescorer else set()

    def get_shared_artifact_key(self) -> object:
        """Return the settings that identify the rescorer's models, or False without a rescorer."""
        return self.uses_rescorer and (self.fluency_steps, self.list_pretrained_models())

    def get_extra_memory_gb(self) -> float:
        """Return the memory of the pretrained language model, if the decoding uses it."""
        return 1.4 if self.decoding == "polished" else 0.0

    def list_pretrained_models(self) -> list[str]:
        """Return `polish_model`, if the decoding uses it."""
        return [self.polish_model] if self.decoding == "polished" else []

    @property
    def uses_rescorer(self) -> bool:
        """Whether the decoding needs the LSTM and the CNN critic."""
        return self.decoding in ("rescored", "polished")
