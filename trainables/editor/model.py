"""The editor's network: for each slot, an edit probability and a softmax over new tokens."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.batching import Batch, TokenizedDataset
from tst_search.corpus.sentences import Sentences, group_by_length
from tst_search.corpus.vocabulary import NUMBER_TOKEN, PAD, SPECIAL_TOKENS, Vocabulary
from tst_search.device import DeviceConfig
from tst_search.modeling.causal_lm import LanguageModel
from tst_search.modeling.generator import Generator
from tst_search.modeling.model_shape import ModelShape
from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.protection import find_protected_spans
from tst_search.modeling.transformer import Encoder, compute_position_encodings

from .beam_search import EditDistribution, Reranker, decode_greedy, select_best
from .config import EditorSettings
from .counts import WordCounts
from .lm_reranking import PretrainedLMReranker, load_language_model
from .ngram_lm import NgramLanguageModel
from .noise import MarkerSwap, sample_index
from .rescoring import Rescorer
from .slots import EditedSentences, align, compact_slots, decode_slots, to_slots

SlotIndices = tuple[Tensor, ...]  # (sentence indices, slot indices)
_MAX_BATCH_TOKENS = {"greedy": 1024, "polished": 128}  # lower where a sentence has more candidates


class Editor(Generator):
    """A generator that predicts an edit for every slot of the source in parallel.

    In shapes, S is the slot count, C the output vocabulary size, and E the edits per sentence.
    Module attribute names are the tensor names of stored models, and must not change.
    """

    settings_class = EditorSettings
    settings: EditorSettings

    def __init__(self, settings: EditorSettings, vocabulary: Vocabulary, style_count: int) -> None:
        super().__init__(settings, vocabulary, style_count)
        hidden_size = settings.width
        self.output_size = min(settings.edit_words, len(vocabulary))
        self.words = nn.Parameter(0.1 * torch.randn(len(vocabulary), hidden_size))
        self.styles = nn.Parameter(0.1 * torch.randn(style_count, hidden_size))
        self.counts = WordCounts(style_count, len(vocabulary), self.output_size)
        self.ngrams = NgramLanguageModel(len(vocabulary))
        self.leaning = nn.Parameter(0.1 * torch.randn(hidden_size))  # embeds the style log-ratio
        self.trust = nn.Parameter(torch.tensor(0.7))  # the weight of the bigram scores
        self.convolution = nn.Linear(3 * hidden_size, hidden_size)
        self.encoder = Encoder(hidden_size, settings.layers, expansion=2)
        self.to_slots = nn.Linear(hidden_size, 2 * hidden_size)
        self.gate = nn.Linear(hidden_size, 1)
        self.writer = nn.Linear(hidden_size, self.output_size)  # the output layer; PAD deletes
        with torch.no_grad():
            self.gate.bias.fill_(-3.0)  # most slots are not edited
            self.writer.bias[PAD + 1 : len(SPECIAL_TOKENS)] = -1e4  # suppress the special tokens
        if settings.uses_rescorer:
            self.rescorer = Rescorer(settings, len(vocabulary), style_count)
        self._number_id = (
            vocabulary.words.index(NUMBER_TOKEN) if NUMBER_TOKEN in vocabulary.words else -1
        )
        self.dataset: TokenizedDataset | None = None  # a stored model has none

    @classmethod
    def get_shape(cls, settings: EditorSettings) -> ModelShape:
        """Return the hidden size, layer count and output vocabulary size of `settings`."""
        return ModelShape(settings.width, settings.layers, settings.edit_words)

    def prepare(self, text: TokenizedDataset) -> None:
        """Fit the count tables to `text`, and load or train the models that decoding needs."""
        self.counts.fit(text)
        if self.settings.decoding != "greedy":
            self.ngrams.fit(text)
        if self.settings.uses_rescorer:
            self.rescorer.fit(text, DeviceConfig.detect(gpu=self.device.type == "cuda"))
        self.dataset = text
        if self.settings.decoding == "polished":  # an invalid `polish_model` fails before training
            self._language_model.embed_words(["a"])
        self._noise = MarkerSwap(self.counts, self.settings.marker_ratio)

    @property
    def _language_model(self) -> LanguageModel:
        device_config = DeviceConfig(self.device, "fp32", threads=0)
        return load_language_model(
            self.settings.polish_model, device_config, cached=self.dataset is not None
        )

    def corrupt(self, batch: Batch) -> Sentences:
        """Return `batch` with its style markers swapped, dropped or inserted."""
        settings = self.settings
        return self._noise(
            batch,
            swap_rate=settings.swap_rate,
            insert_rate=settings.insert_rate,
            drop_weight=settings.drop_weight,
            stray_rate=settings.stray_rate,
        )

    def forward(self, source: Sentences, styles: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, S, D) slot states and (B, S) edit logits of `source` for `styles`."""
        mask = F.pad(source.mask, (1, 0), value=True)
        # An empty first position represents the gap before the first word.
        style_bias = self.counts.get_style_log_ratio(source.ids, styles)[..., None] * self.leaning
        embeddings = (source.embed(self.words) + style_bias) * source.mask[..., None]
        embeddings = F.pad(embeddings, (0, 0, 2, 1))
        windows = torch.cat([embeddings[:, :-2], embeddings[:, 1:-1], embeddings[:, 2:]], -1)
        states = embeddings[:, 1:-1] + F.embedding(styles, self.styles)[:, None]
        states = states + self.convolution(windows).relu()
        states = states + 0.1 * compute_position_encodings(states)
        # Each position yields two slots: its word, and the gap after it.
        slot_states = self.to_slots(self.encoder(states, mask)).relu()
        slot_states = slot_states.unflatten(-1, (2, -1)).flatten(1, 2)[:, 1:]
        return slot_states, self.gate(slot_states).squeeze(-1).float()

    def compute_token_logits(
        self, source: Sentences, styles: Tensor, states: Tensor, indices: SlotIndices
    ) -> Tensor:
        """Return (..., C) new-token logits at `indices`, given the `states` from `forward`."""
        left, right = self.counts.get_neighbors(source)
        bigram_scores = self.counts.get_bigram_scores(
            styles[indices[0]], left[indices], right[indices]
        )
        return self.writer(states[indices]).float() + self.trust * bigram_scores

    def compute_token_log_probs(
        self, source: Sentences, styles: Tensor, states: Tensor, slot_mask: Tensor
    ) -> Tensor:
        """Return the (M, C) decoding log-probabilities of the M slots in the (B, S) `slot_mask`."""
        indices = slot_mask.nonzero(as_tuple=True)
        token_log_probs = self.compute_token_logits(source, styles, states, indices).log_softmax(-1)
        if 0 <= self._number_id < self.output_size:  # never invent a number
            token_log_probs[:, self._number_id] = -1e4
        return token_log_probs

    def nll(self, source: Sentences, styles: Tensor, target: Sentences) -> Tensor:
        """Return the (B,) NLL of the shortest edit script from `source` to `target`."""
        states, edit_logits = self(source, styles)
        source_slots, slot_mask = to_slots(source)
        target_slots = align(source, target)
        is_edited = target_slots != source_slots
        nll = F.binary_cross_entropy_with_logits(edit_logits, is_edited.float(), reduction="none")
        nll = nll * slot_mask
        # A target word outside the output vocabulary trains only the edit logit.
        is_output_word = (target_slots >= len(SPECIAL_TOKENS)) & (target_slots < self.output_size)
        indices = (is_edited & ((target_slots == PAD) | is_output_word)).nonzero(as_tuple=True)
        token_logits = self.compute_token_logits(source, styles, states, indices)
        token_nll = F.cross_entropy(token_logits, target_slots[indices], reduction="none")
        return nll.index_put(indices, token_nll, accumulate=True).sum(1)

    def generate(self, source: Sentences, styles: Tensor) -> Sentences:
        """Sample edits of `source` for `styles`, in the E slots with the highest noisy logits."""
        states, edit_logits = self(source, styles)
        source_slots, slot_mask = to_slots(source)
        noisy_logits = edit_logits.detach() + torch.rand_like(edit_logits).logit(1e-6)
        noisy_logits = noisy_logits.masked_fill(~slot_mask, -math.inf)
        slot_count = source_slots.shape[1]
        noisy_logits, indices = noisy_logits.topk(min(slot_count, 2 + slot_count // 12))  # (B, E)
        is_edited = noisy_logits > 0
        rows = torch.arange(len(indices), device=indices.device)[:, None]
        token_probs = self.compute_token_logits(source, styles, states, (rows, indices)).softmax(-1)
        old_ids, new_ids = source_slots.gather(1, indices), sample_index(token_probs.detach())
        slots = source_slots.scatter(1, indices, torch.where(is_edited, new_ids, old_ids))
        ids, positions = compact_slots(slots)
        edit_probs = edit_logits.gather(1, indices).sigmoid() * slot_mask.gather(1, indices)
        return EditedSentences(
            ids,
            positions=positions.gather(1, indices),
            old_ids=old_ids,
            new_ids=new_ids,
            edit_surrogates=edit_probs - edit_probs.detach(),
            token_surrogates=(token_probs - token_probs.detach()) * is_edited[..., None],
        )

    def rewrite(self, sentences: Sequence[str], style: int) -> list[str]:
        """Return each of `sentences` in the target `style`, by `settings.decoding`."""
        return self._rewrite(sentences, style, self.settings.decoding)

    def draft(self, sentences: Sequence[str], style: int) -> list[str]:
        """Return each of `sentences` in the target `style`, by greedy decoding."""
        return self._rewrite(sentences, style, "greedy")

    def skip_reranking(self) -> None:
        """Switch `rewrite` to greedy decoding."""
        self.settings = replace(self.settings, decoding="greedy")

    def rewrites_on_threads(self) -> bool:
        """Return True for beam search, which releases the GIL. A subclass may hold state."""
        return type(self) is Editor and self.settings.decoding == "reranked"

    def _rewrite(self, sentences: Sequence[str], style: int, decoding: str) -> list[str]:
        encoded = [self.vocabulary.encode(sentence) for sentence in sentences]
        rewrites = list(sentences)
        for group in group_by_length(encoded, max_tokens=_MAX_BATCH_TOKENS.get(decoding, 512)):
            if not encoded[group[0]]:
                continue
            source = Sentences.of([encoded[i] for i in group], self.device)
            styles = torch.full((len(group),), style, device=self.device)
            states, edit_logits = self(source, styles)
            source_slots, slot_mask = to_slots(source)
            source_words = [sentences[i].split() for i in group]
            self._mask_protected_slots(edit_logits, source_words)
            if decoding == "greedy":
                is_edited = edit_logits > 0  # the output layer is the main cost: skip other slots
                log_probs = self.compute_token_log_probs(source, styles, states, is_edited)
                slots = source_slots.index_put((is_edited,), decode_greedy(log_probs))
            else:
                all_slots = torch.ones_like(slot_mask)
                log_probs = self.compute_token_log_probs(source, styles, states, all_slots)
                log_probs = log_probs.unflatten(0, source_slots.shape)
                edits = EditDistribution(source_slots, edit_logits, log_probs)
                slots = self._rerank(edits, source_words, style)
            for i, words, source_row, edited_row in zip(
                group, source_words, source_slots.tolist(), slots.tolist(), strict=True
            ):
                rewrites[i] = decode_slots(self.vocabulary.words, words, source_row, edited_row)
        return rewrites

    @cached_property
    def _lexicon(self) -> Lexicon:
        return Lexicon(self.vocabulary)

    def _mask_protected_slots(self, edit_logits: Tensor, source_words: list[list[str]]) -> None:
        """Set the (B, S) `edit_logits` of each protected span's words and inner gaps to -inf."""
        for row, tokens in enumerate(source_words):
            for span in find_protected_spans(tokens, self._lexicon):
                edit_logits[row, 2 * span.start + 1 : 2 * span.stop] = -math.inf

    def _rerank(self, edits: EditDistribution, source_words: list[list[str]], style: int) -> Tensor:
        """Return the (B, S) slots of each sentence's best-scoring candidate."""
        reranker = Reranker(self.settings, self.ngrams, self.counts.rates, style)
        if self.settings.decoding == "polished":
            lm_reranker = PretrainedLMReranker(
                reranker, self.rescorer, self._language_model, self.vocabulary.words
            )
            return select_best(*lm_reranker(edits, source_words))
        if self.settings.decoding == "rescored":
            return select_best(*self.rescorer(reranker, edits))
        return select_best(*reranker(edits))
