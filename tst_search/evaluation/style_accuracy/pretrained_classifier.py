"""A Hugging Face sequence classifier as the judge. Its labels are matched to the styles."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from tst_search.corpus.corpus import Corpus, sample_evenly
from tst_search.corpus.sentences import group_by_length
from tst_search.device import DeviceConfig
from tst_search.errors import UserError
from tst_search.evaluation.detokenization import detokenize
from tst_search.hashing import compute_hash
from tst_search.modeling import pretrained

_SAMPLE_SIZE = 200  # training sentences of each style: half match the labels, half validate them
_MAX_TOKENS = 512


class PretrainedStyleClassifier:
    """The classifier `name`, which is loaded on first use and never trained."""

    def __init__(self, name: str, corpus: Corpus, device_config: DeviceConfig) -> None:
        self._name, self._device_config = name, device_config
        self._samples = [sample_evenly(lines, _SAMPLE_SIZE) for lines in corpus.train]
        self._probabilities: dict[str, Tensor] = {}
        self.digest = compute_hash(pretrained.compute_weights_digest(name), corpus.train_digest)

    def get_validation_lines(self) -> list[list[str]]:
        """Return, for each style, training sentences that were not used to match the labels."""
        return [lines[1::2] for lines in self._samples]

    def predict_styles(self, sentences: Sequence[str]) -> list[int | None]:
        """Return the style index of each of the normalized `sentences`, or None if it is empty."""
        if not sentences:
            return []
        labels = self._compute_probabilities(sentences).argmax(-1)
        styles = self._style_by_label[labels].tolist()
        return [style if line else None for style, line in zip(styles, sentences, strict=True)]

    @cached_property
    def _style_by_label(self) -> Tensor:
        """For each label, the style on whose sentences its mean probability is highest."""
        means = [self._compute_probabilities(lines[::2]).mean(0) for lines in self._samples]
        return torch.stack(means).argmax(0)

    def _compute_probabilities(self, sentences: Sequence[str]) -> Tensor:
        """Return the (B, labels) probabilities of `sentences`."""
        if uncached := sorted(set(sentences) - self._probabilities.keys()):
            tokenizer, model = self._loaded
            max_length = min(_MAX_TOKENS, tokenizer.model_max_length)
            texts = [detokenize(line) or "." for line in uncached]
            rows = tokenizer(texts, truncation=True, max_length=max_length)["input_ids"]
            with self._device_config.activate(), torch.inference_mode():
                for group in group_by_length(rows, max_tokens=1024):
                    ids = torch.tensor([rows[i] for i in group], device=self._device_config.device)
                    logits = model(ids).logits.cpu()
                    if logits.shape[1] == 1:  # a binary classifier with one logit
                        logits = torch.cat([torch.zeros_like(logits), logits], 1)
                    lines = [uncached[i] for i in group]
                    self._probabilities.update(zip(lines, logits.softmax(-1), strict=True))
        return torch.stack([self._probabilities[line] for line in sentences])

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        config = pretrained.load("AutoConfig", self._name)
        architectures = config.architectures or []
        if not any(name.endswith("ForSequenceClassification") for name in architectures):
            raise UserError(
                f"judge: '{self._name}' is not a sequence classifier: its architectures are "
                f"{architectures}. Name a model that is fine-tuned to classify the styles."
            )
        if config.problem_type == "multi_label_classification":
            raise UserError(
                f"judge: '{self._name}' is a multi-label classifier: expected one label for each "
                "sentence."
            )
        with self._device_config.activate():
            model = pretrained.load(
                "AutoModelForSequenceClassification", self._name, dtype=torch.float32
            )
        return pretrained.load("AutoTokenizer", self._name), model.to(self._device_config.device)
