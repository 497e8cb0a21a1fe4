"""Content preservation: the cosine similarity of source and rewrite embeddings."""

from collections.abc import Sequence
from textwrap import shorten

import torch
from torch import Tensor
from torch.nn import functional as F

from tst_search.corpus.sentences import group_by_length
from tst_search.device import DeviceConfig
from tst_search.errors import UserError
from tst_search.modeling import pretrained

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class SemanticSimilarityScorer:
    """Loads the model `name` eagerly, so that an unusable one raises `UserError` before scoring."""

    def __init__(self, name: str, device_config: DeviceConfig) -> None:
        self._device_config = device_config
        self._embeddings: dict[str, Tensor] = {}
        self.digest = pretrained.compute_weights_digest(name)
        try:
            self._tokenizer = pretrained.load("AutoTokenizer", name)
            with device_config.activate():  # a missing pooler is randomly initialized
                self._model = pretrained.load("AutoModel", name, dtype=torch.float32)
            self._model.to(device_config.device)
            self.embed_sentences(["a"])
        except Exception as error:  # transformers, tokenizers and safetensors share no base class
            raise UserError(
                f"meaning_model: '{name}' cannot embed sentences: {shorten(str(error), 200)} "
                f"Name a sentence-transformers model, such as {MINILM}."
            ) from None

    def compute_similarities(self, sources: Sequence[str], rewrites: Sequence[str]) -> list[float]:
        """Return the cosine of each pair of `sources` and `rewrites`, or 0 for an empty rewrite."""
        source_vectors, rewrite_vectors = self.embed_sentences([*sources, *rewrites]).split(
            len(sources)
        )
        cosines = (source_vectors * rewrite_vectors).sum(-1).clamp(-1, 1).tolist()
        return [cosine if line else 0.0 for cosine, line in zip(cosines, rewrites, strict=True)]

    def embed_sentences(self, sentences: Sequence[str]) -> Tensor:
        """Return (B, D) unit vectors, mean-pooled over up to 512 tokens of each of `sentences`."""
        if uncached := sorted(set(sentences) - self._embeddings.keys()):
            limit = min(512, getattr(self._model.config, "max_position_embeddings", 512))
            rows = self._tokenizer(uncached, truncation=True, max_length=limit)["input_ids"]
            rows = [row or [0] for row in rows]
            with self._device_config.activate(), torch.inference_mode():
                for group in group_by_length(rows, max_tokens=1024):
                    ids = torch.tensor([rows[i] for i in group], device=self._device_config.device)
                    means = self._model(ids).last_hidden_state.mean(1)
                    group_sentences = [uncached[i] for i in group]
                    self._embeddings.update(
                        zip(group_sentences, F.normalize(means).cpu(), strict=True)
                    )
        return torch.stack([self._embeddings[sentence] for sentence in sentences])
