"""Sentence negative log-likelihoods (NLL) under a pretrained causal language model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from tst_search.corpus.sentences import group_by_length
from tst_search.device import DeviceConfig
from tst_search.errors import UserError
from tst_search.modeling import pretrained
from tst_search.modeling.prefix_tree import compute_tree_nll

SentenceNll = tuple[float, int]  # a sentence's NLL and its subword token count

# These model types take token positions from `position_ids` alone, and their logits are the plain
# product of the hidden states and the output embeddings, so they can run on a prefix tree.
TREE_TYPES = ("llama", "gpt_neox")
_MAX_TREE_NODES = 320  # attention is quadratic in a tree's node count
_MAX_CACHED_EMBEDDINGS = 30_000


class LanguageModel:
    """The causal language model `name`, which is loaded on first use."""

    def __init__(self, name: str, device_config: DeviceConfig) -> None:
        self._name, self._device_config = name, device_config
        self._embeddings: dict[str, Tensor] = {}

    def compute_sentence_nll(self, sentences: Sequence[str]) -> list[SentenceNll]:
        """Return the NLL, given a BOS token, and the token count of each of `sentences`.

        Raises:
            UserError: If the model cannot be located, or is not a causal language model.
        """
        model = self._loaded
        encoded = model.encode(list(sentences))
        # A sentence longer than `context_length` is scored in consecutive windows.
        windows = [
            (i, [model.bos_token_id, *ids][offset : offset + model.context_length + 1])
            for i, ids in enumerate(encoded)
            for offset in range(0, len(ids), model.context_length)
        ]
        with self._device_config.activate(), torch.inference_mode():
            window_nll = model.compute_nll([ids for _, ids in windows])
        totals = [0.0] * len(sentences)
        for (i, _), nll in zip(windows, window_nll, strict=True):
            totals[i] += nll
        return [(total, len(ids)) for total, ids in zip(totals, encoded, strict=True)]

    def embed_words(self, words: Sequence[str]) -> Tensor:
        """Return the (len(words), D) mean subword embeddings of `words`, on the CPU.

        Each word is tokenized after a space, as it would be inside a sentence.
        """
        if len(self._embeddings) > _MAX_CACHED_EMBEDDINGS:
            self._embeddings.clear()
        if uncached_words := [*set(words) - self._embeddings.keys()]:
            rows = self._loaded.encode([f" {word}" for word in uncached_words])
            table = self._loaded.embedding_table
            for word, ids in zip(uncached_words, rows, strict=True):
                self._embeddings[word] = table[ids].sum(0).float().cpu() / max(1, len(ids))
        return torch.stack([self._embeddings[word] for word in words])

    @cached_property
    def _loaded(self) -> CausalModel:
        return CausalModel(self._name, self._device_config)


class CausalModel:
    """A transformers model and its tokenizer. It runs on prefix trees or on unpadded batches."""

    def __init__(self, name: str, device_config: DeviceConfig) -> None:
        config = pretrained.load("AutoConfig", name)
        if not any(n.endswith(("CausalLM", "LMHeadModel")) for n in config.architectures or []):
            raise UserError(f"The model '{name}' is not a causal language model.")
        if getattr(config, "activation_function", None) == "gelu_new":
            config.activation_function = "gelu_pytorch_tanh"  # the same function, in one kernel
        is_gpt2, is_tree_type = config.model_type == "gpt2", config.model_type in TREE_TYPES
        model = pretrained.load(
            "AutoModelForCausalLM",
            name,
            config=config,
            dtype=torch.float32,
            # Explicit, since a model's config can name an attention kernel to download.
            attn_implementation="sdpa" if is_gpt2 or is_tree_type else "eager",
        )
        if is_gpt2 and device_config.precision == "bf16":
            _convert_gpt2_to_bf16(model)
        self._model = model.to(device_config.device).requires_grad_(False)
        # GPT-2 qualifies too, but the tree's log-sum-exp needs fp32, and it synchronizes a GPU
        # once per sentence.
        is_cpu_fp32 = (device_config.device.type, device_config.precision) == ("cpu", "fp32")
        self._uses_prefix_tree = is_tree_type or (is_gpt2 and is_cpu_fp32)
        self.embedding_table: Tensor = model.get_input_embeddings().weight
        self._tokenizer = pretrained.load("AutoTokenizer", name)
        bos, eos = self._tokenizer.bos_token_id, self._tokenizer.eos_token_id
        self.bos_token_id: int = eos if bos is None else bos
        self.context_length: int = getattr(config, "max_position_embeddings", 1024)

    def encode(self, sentences: list[str]) -> list[list[int]]:
        """Return the token ids of each of `sentences`, without special tokens."""
        return list(self._tokenizer(sentences, add_special_tokens=False)["input_ids"])

    def compute_nll(self, rows: Sequence[list[int]]) -> list[float]:
        """Return the NLL of all tokens after the first, for each of the id lists in `rows`."""
        if self._uses_prefix_tree:
            output_embeddings = self._model.get_output_embeddings().weight
            return compute_tree_nll(rows, self._encode_tree, output_embeddings, _MAX_TREE_NODES)
        totals: dict[int, float] = {}
        for group in group_by_length(rows, max_tokens=512):
            ids = torch.tensor([rows[i] for i in group], device=self._model.device)
            logits = self._model(ids[:, :-1], use_cache=False).logits  # (B, L, V)
            # One sentence at a time, so that its fp32 logits stay in the CPU cache.
            nll = [
                nn.functional.cross_entropy(row.float(), targets, reduction="sum")
                for row, targets in zip(logits, ids[:, 1:], strict=True)
            ]
            totals.update(zip(group, torch.stack(nll).tolist(), strict=True))
        return [totals[i] for i in range(len(rows))]

    def _encode_tree(self, tokens: Tensor, attention_mask: Tensor) -> Tensor:
        device = self._model.device
        tokens, attention_mask = tokens.to(device), attention_mask.to(device)
        return self._model.base_model(
            input_ids=tokens[None],
            position_ids=attention_mask.sum(1)[None] - 1,
            attention_mask=torch.where(attention_mask, 0.0, -torch.inf)[None, None],
            use_cache=False,
        ).last_hidden_state[0]


def _convert_gpt2_to_bf16(model: Any) -> None:
    """Cast `model` to bf16 in place, after centering its output embeddings.

    GPT-2's logits are near -100, where bf16 has a resolution of 0.5, which shifts perplexity by
    1%. Subtracting the mean output embedding moves them near zero and preserves the softmax.
    """
    weight = model.lm_head.weight.detach()
    model.lm_head.weight = nn.Parameter((weight - weight.mean(0)).bfloat16())
    model.to(torch.bfloat16)
