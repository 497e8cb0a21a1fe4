"""The `seq2seq` generator. Losses and critics pass it `TextSentences`."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from tst_search.corpus.batching import Batch, TokenizedDataset
from tst_search.corpus.corpus import Corpus, sample_evenly
from tst_search.corpus.normalizer import normalize
from tst_search.corpus.raw_text import get_raw_text
from tst_search.corpus.sentences import Sentences, TextSentences
from tst_search.corpus.vocabulary import Vocabulary
from tst_search.heartbeat import record_progress
from tst_search.modeling import pretrained
from tst_search.modeling.generator import Generator
from tst_search.modeling.postprocessing.lexicon import Lexicon

from ..editor.counts import WordCounts
from ..editor.noise import MarkerSwap
from .config import Seq2SeqSettings
from .decoding import Decoder
from .network import get_start_id, load_network
from .sampling import SampledSentences
from .token_statistics import compute_token_statistics
from .tokenization import SubwordTokenizer
from .word_edits import apply_word_edits

_MAX_BATCH_TOKENS = 3072  # of the sources, times the beam size
_MAX_LENGTH = 1024  # in subword tokens, unless the model has fewer positions
_NOISE_WORD_COUNT = 1500  # the most frequent words, which the noise of `rec` can insert


class Seq2Seq(Generator):
    """A pretrained encoder-decoder. A text prefix on the source selects the target style."""

    settings_class = Seq2SeqSettings
    settings: Seq2SeqSettings
    has_tokenizer = True
    memory_gb = 4.5
    loop_defaults: ClassVar = {
        "batch_size": 16,
        "learning_rate": 5e-4,
        "warmup_steps": 20,
        "clip_norm": 1.0,
        "class_weight": 1.0,
    }

    def __init__(
        self,
        settings: Seq2SeqSettings,
        vocabulary: Vocabulary,
        style_count: int,
        blueprint: dict[str, Any] | None = None,
    ) -> None:
        """Load `settings.pretrained`, or with a `blueprint` leave the model to `load_files`."""
        super().__init__(settings, vocabulary, style_count)
        self.lexicon = Lexicon(vocabulary)
        if blueprint is not None:
            self.prefixes = [str(blueprint["prefixes"][style]) for style in range(style_count)]
            self.reads_raw_text = bool(blueprint["reads_raw_text"])
            self._output_ids = torch.tensor(blueprint["output_ids"], dtype=torch.long)
            self._penalties = torch.tensor(blueprint["penalties"]).view(style_count, -1)
            return
        settings.check_pretrained_models()
        self._load_pretrained(settings.pretrained, settings.dropout)
        if settings.lora_rank:
            from peft import LoraConfig, get_peft_model  # slow to import

            rank = settings.lora_rank
            lora_config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
            # It adds the adapters to `network` in place. In a tuple, it is not a second submodule.
            self._peft_model = (get_peft_model(self.network, lora_config),)
        elif not settings.train_embeddings:
            for module in (self.network.get_encoder(), self.network.get_decoder(), self.network):
                module.get_input_embeddings().requires_grad_(False)
            self.network.get_output_embeddings().requires_grad_(False)

    def _load_pretrained(self, name: str, dropout: float | None) -> None:
        self.network = load_network(name, dropout)
        self.tokenizer = SubwordTokenizer(pretrained.load("AutoTokenizer", name))
        self._start_id = get_start_id(self.network, self.tokenizer.end_id)
        position_count = getattr(self.network.config, "max_position_embeddings", None)
        self._max_length = min(position_count or _MAX_LENGTH, _MAX_LENGTH)

    def prepare(self, text: TokenizedDataset) -> None:
        """Choose the style prefixes, and restrict the output layer to the tokens of `text`."""
        self.dataset, corpus = text, text.corpus
        self.reads_raw_text = not _is_normalized(corpus)
        self.prefixes = [f"{style}: " for style in corpus.styles]
        if len({*map(tuple, self.tokenizer.encode(self.prefixes))}) < self.style_count:
            self.prefixes = [f"{style}: " for style in range(self.style_count)]
        self._output_ids, penalties = compute_token_statistics(corpus, self.tokenizer)
        self._penalties = (100 * penalties).round().long()  # in hundredths, to be stored exactly

    def get_constant_names(self) -> set[str]:
        """Return the frozen parameters, which `settings.pretrained` determines."""
        return {name for name, value in self.named_parameters() if not value.requires_grad}

    def count_tokens(self, sentences: Sequence[str]) -> list[int]:
        """Return the subword token count of each of `sentences`."""
        return [*map(len, self.tokenizer.encode([*map(get_raw_text, sentences)]))]

    def blueprint(self) -> dict[str, Any]:
        """Return what `prepare` derived from the corpus."""
        return {
            "prefixes": self.prefixes,
            "reads_raw_text": self.reads_raw_text,
            "output_ids": self._output_ids.tolist(),
            "penalties": self._penalties.tolist(),
        }

    @classmethod
    def rebuilt(
        cls, settings: Any, vocabulary: Vocabulary, style_count: int, blueprint: Any
    ) -> Self:
        """Build a generator from `blueprint`, without loading `settings.pretrained`."""
        return cls(settings, vocabulary, style_count, dict(blueprint))

    def save_files(self, directory: Path) -> None:
        """Write the model and its tokenizer as transformers does, with any adapters merged."""
        from transformers import GenerationConfig

        network = self._merge_adapters()
        # The pretrained model's own settings, such as a minimum length, are for another task.
        network.generation_config = GenerationConfig(
            decoder_start_token_id=self._start_id,
            eos_token_id=self.tokenizer.end_id,
            pad_token_id=self.tokenizer.pad_id,
            num_beams=self.settings.beam_size,
            max_length=self._max_length,
            **({"length_penalty": 0.0} if self.settings.beam_size > 1 else {}),
        )
        network.config.task_specific_params = {
            style: {"prefix": prefix}
            for style, prefix in zip(self.dataset.corpus.styles, self.prefixes, strict=True)
        }
        network.save_pretrained(directory, max_shard_size="1000GB")
        self.tokenizer.tokenizer.save_pretrained(directory)

    def load_files(self, directory: Path) -> None:
        """Load the model and the tokenizer in `directory`."""
        replace(self.settings, pretrained=str(directory)).check_pretrained_models()
        self._load_pretrained(str(directory), None)

    def corrupt(self, batch: Batch) -> Sentences:
        """Return `batch` with the editor's noise: style markers swapped, dropped or inserted."""
        noisy = self._noise(
            batch,
            swap_rate=self.settings.swap_rate,
            insert_rate=0.2,
            drop_weight=1.5,
            stray_rate=0.01,
        )
        texts = [
            apply_word_edits(text, self.vocabulary.decode(row), self.lexicon)
            for text, row in zip(self.get_texts(batch.sentences), noisy.ids.tolist(), strict=True)
        ]
        return TextSentences(noisy.ids, texts)

    @cached_property
    def _noise(self) -> MarkerSwap:
        word_count = len(self.vocabulary)
        counts = WordCounts(self.style_count, word_count, min(_NOISE_WORD_COUNT, word_count))
        counts.to(self.device).fit(self.dataset)
        return MarkerSwap(counts, self.settings.marker_ratio)

    def nll(self, source: Sentences, styles: Tensor, target: Sentences) -> Tensor:
        """Return the (B,) NLL of the subword tokens of `target`, with teacher forcing."""
        return self.compute_text_nll(self.get_texts(source), styles, self.get_texts(target))

    def compute_text_nll(
        self, sources: Sequence[str], styles: Tensor, targets: Sequence[str]
    ) -> Tensor:
        """Return the (B,) NLL of the texts `targets`, given the texts `sources` and `styles`."""
        source_rows, target_rows = (
            [row[: self._max_length] for row in rows]
            for rows in (
                self._encode_sources(sources, styles.tolist()),
                self.tokenizer.encode(targets),
            )
        )
        return self._create_decoder(self.network).compute_nll(source_rows, target_rows)

    def generate(self, source: Sentences, styles: Tensor) -> Sentences:
        """Sample a transfer of `source` to `styles`, without dropout."""
        texts, temperature = self.get_texts(source), self.settings.temperature
        rows = [row[: self._max_length] for row in self._encode_sources(texts, styles.tolist())]
        decoder = self._create_decoder(self.network)
        self.network.eval()
        try:
            samples = decoder.decode(rows, temperature=temperature)
        finally:
            self.network.train(self.training)
        sampled_texts = [*map(self.tokenizer.decode, samples, texts, strict=True)]
        word_ids = [self.vocabulary.encode(normalize(text)) for text in sampled_texts]
        return SampledSentences(
            Sentences.of(word_ids, self.device).ids,
            sampled_texts,
            styles,
            cache(lambda: -decoder.compute_nll(rows, samples, temperature)),
        )

    def rewrite(self, sentences: Sequence[str], style: int) -> list[str]:
        """Return each of `sentences` in the target `style`, by beam search."""
        return self._rewrite(sentences, style, self.settings)

    def draft(self, sentences: Sequence[str], style: int) -> list[str]:
        """Return each of `sentences` in the target `style`, by plain greedy decoding."""
        return self._rewrite(sentences, style, Seq2SeqSettings())

    def skip_reranking(self) -> None:
        """Switch `rewrite` to greedy decoding."""
        self.settings = replace(self.settings, beam_size=1)

    def get_texts(self, sentences: Sentences) -> Sequence[str]:
        """Return the raw text of `sentences`, or their words if a custom loss built them."""
        if isinstance(sentences, TextSentences):
            return sentences.texts
        return [*map(self.vocabulary.decode, sentences.ids.tolist())]

    def _rewrite(
        self, sentences: Sequence[str], style: int, settings: Seq2SeqSettings
    ) -> list[str]:
        """A sentence with more tokens than the model has positions is copied, not truncated."""
        rows = self._encode_sources(sentences, [style] * len(sentences))
        decoder, rewrites = self._create_decoder(self._merge_adapters()), list(sentences)
        beam_size = settings.beam_size
        penalties = settings.style_penalty / 100 * self._penalties[style]
        lengths = {i: len(row) for i, row in enumerate(rows) if len(row) <= self._max_length}
        for indices in _group_by_token_count(lengths, _MAX_BATCH_TOKENS // beam_size):
            outputs = decoder.decode(
                [rows[i] for i in indices], beam_size=beam_size, penalties=penalties
            )
            for i, ids in zip(indices, outputs, strict=True):
                rewrites[i] = self.tokenizer.decode(ids, sentences[i])
            record_progress()
        return rewrites

    def _encode_sources(self, texts: Sequence[str], styles: Sequence[int]) -> list[list[int]]:
        pairs = zip(texts, styles, strict=True)
        return self.tokenizer.encode([self.prefixes[style] + text for text, style in pairs])

    def _create_decoder(self, network: Any) -> Decoder:
        return Decoder(
            network=network,
            tokenizer=self.tokenizer,
            output_ids=self._output_ids.to(self.device),
            start_id=self._start_id,
            max_length=self._max_length,
        )

    def _merge_adapters(self) -> Any:
        """Return the network as it is stored: with LoRA, a copy with the adapters merged."""
        if not hasattr(self, "_peft_model"):
            return self.network
        return copy.deepcopy(self._peft_model[0]).merge_and_unload()


def _is_normalized(corpus: Corpus) -> bool:
    """Return whether `corpus` is lowercased and tokenized, like Yelp, so inputs must be too."""
    lines = [line for lines in corpus.train for line in sample_evenly(lines, 1000)]
    texts = [*map(get_raw_text, lines)]
    changed_count = sum(map(str.__ne__, lines, texts, strict=True))
    return changed_count <= 0.1 * len(lines) and all(text == text.lower() for text in texts)


def _group_by_token_count(lengths: dict[int, int], max_tokens: int) -> Iterator[list[int]]:
    """Yield the keys of `lengths` by length, in groups of one or up to `max_tokens` if padded."""
    group: list[int] = []
    for index in sorted(lengths, key=lengths.__getitem__):
        if group and (len(group) + 1) * lengths[index] > max_tokens:
            yield group
            group = []
        group.append(index)
    if group:
        yield group
