"""The autoregressive encoder-decoder base class of both papers' generators."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tst_search.corpus.batching import Batch, TokenizedDataset
from tst_search.corpus.sentences import Sentences, SoftSentences, group_by_length
from tst_search.corpus.vocabulary import BOS, EOS, PAD, UNK, Vocabulary
from tst_search.modeling.generator import Generator
from tst_search.modeling.settings import Settings, make_bounded_field

from .deferred_gradients import defer_weight_gradients

Relaxation = Literal["soft", "gumbel", "sampled"]
# (B, T, D) embeddings of the next inputs -> (B, T, V) logits. Each call extends the cache.
DecodeStep = Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class AutoregressiveSettings(Settings):
    """The settings that both generators share. See docs/generators.md."""

    word_dropout: float = make_bounded_field(0.1, minimum=0, maximum=0.9)
    relaxation: Relaxation = "soft"
    temperature: float = make_bounded_field(1.0, exclusive_minimum=0)
    final_temperature: float | None = make_bounded_field(None, exclusive_minimum=0)
    temperature_steps: int = make_bounded_field(10_000, minimum=1)
    extra_words: int = make_bounded_field(2, minimum=0, maximum=250)

    def get_temperature(self, step: int) -> float:
        """Return the temperature at `step`, annealed linearly over `temperature_steps`."""
        final_temperature = self.final_temperature or self.temperature
        progress = min(1.0, step / self.temperature_steps)
        return self.temperature + progress * (final_temperature - self.temperature)

    def get_unused_keys(self) -> set[str]:
        """Return the annealing keys if the temperature is constant."""
        is_constant = self.final_temperature in (None, self.temperature)
        return {"final_temperature", "temperature_steps"} if is_constant else set()


class Autoregressive(Generator):
    """A subclass defines `init_decoder` and the attributes that are annotated below."""

    settings: AutoregressiveSettings
    words: nn.Parameter  # (V, D) embeddings, shared by the encoder and the decoder
    decoder: nn.Module
    output: nn.Linear  # (D) -> (V)
    longest: Tensor  # the maximum training sentence length, set by `prepare`

    def __init__(
        self, settings: AutoregressiveSettings, vocabulary: Vocabulary, style_count: int
    ) -> None:
        super().__init__(settings, vocabulary, style_count)
        self.register_buffer("longest", torch.tensor(1))
        self._temperature: float | Tensor = settings.temperature

    @abstractmethod
    def init_decoder(
        self, embeddings: Tensor, mask: Tensor, styles: Sequence[Tensor]
    ) -> DecodeStep:
        """Encode a source batch, and return the function that decodes it incrementally.

        Args:
            embeddings: The (B, L, D) source embeddings.
            mask: The (B, L) mask, true at tokens.
            styles: N tensors of (B,) target styles, decoded as one batch of N x B rows.
        """

    def prepare(self, text: TokenizedDataset) -> None:
        """Record the maximum sentence length of `text`, and suppress PAD and BOS outputs."""
        self.longest.fill_(int(text.lengths.max()))
        if self.settings.get_temperature(1) != self.settings.temperature:
            # A CUDA graph would hold a Python float constant.
            self._temperature = torch.tensor(self.settings.temperature, device=self.device)
        with torch.no_grad():
            self.output.bias[[PAD, BOS]] = -1e4

    def begin_step(self, step: int) -> None:
        """Set the annealed temperature for `step`."""
        if isinstance(self._temperature, Tensor):
            self._temperature.fill_(self.settings.get_temperature(step))

    def corrupt(self, batch: Batch) -> Sentences:
        """Return `batch` after word dropout, with the remaining words shifted left."""
        ids = batch.sentences.ids
        is_dropped = torch.rand(ids.shape, device=ids.device) < self.settings.word_dropout
        order = is_dropped.byte().argsort(dim=1, stable=True)
        return Sentences(ids.masked_fill(is_dropped, PAD).gather(1, order))

    def nll(self, source: Sentences, styles: Tensor, target: Sentences) -> Tensor:
        """Return the (B,) NLL of `target` with teacher forcing: Style Transformer equation 3."""
        inputs = F.embedding(F.pad(target.ids, (1, 0), value=BOS), self.words)
        labels = target.with_end()
        logits = self.encode_source(source, [styles])(inputs).flatten(0, 1)
        chunk_size = 128 if logits.is_cpu else len(logits)  # a chunk stays in the CPU cache
        chunks = zip(logits.split(chunk_size), labels.flatten().split(chunk_size), strict=True)
        nll = [F.cross_entropy(*chunk, ignore_index=PAD, reduction="none") for chunk in chunks]
        return torch.cat(nll).view_as(labels).sum(1)

    def generate(self, source: Sentences, styles: Tensor) -> Sentences:
        """Return the soft transfer of `source` to `styles`."""
        return self.generate_each(source, [styles])[0]

    def generate_each(self, source: Sentences, styles: Sequence[Tensor]) -> list[Sentences]:
        """Transfer `source` to each of `styles` in one batch, by continuous decoding.

        Each step's input is the expected embedding under the previous step's distribution.
        """
        probabilities: list[Tensor] = []
        with defer_weight_gradients(self.decoder, self.output) as multiply:

            def select_next(logits: Tensor) -> tuple[Tensor, Tensor]:
                distribution = sample_relaxed(logits, self.settings.relaxation, self._temperature)
                probabilities.append(distribution)
                return distribution.detach().max(-1).indices, multiply(distribution, self.words)

            ids = self._decode(source, styles, select_next)
        batch_size = len(source.ids)
        steps_by_style = zip(*(step.split(batch_size) for step in probabilities), strict=True)
        return [
            SoftSentences(rows, torch.cat(style_steps, 1))
            for rows, style_steps in zip(ids.split(batch_size), steps_by_style, strict=True)
        ]

    def rewrite(self, sentences: Sequence[str], style: int) -> list[str]:
        """Return each of `sentences` in the target `style`, by greedy decoding.

        A sentence longer than `longest` is split evenly, and its segments are rewritten separately.
        """
        max_length = int(self.longest)
        segments = [
            (i, segment)
            for i, line in enumerate(sentences)
            for segment in _split_evenly(line.split(), max_length)
        ]

        def select_next(logits: Tensor) -> tuple[Tensor, Tensor]:
            ids = logits.argmax(-1)
            return ids, F.embedding(ids, self.words)

        outputs: dict[int, list[str]] = {}
        for group in group_by_length([words for _, words in segments], max_tokens=2048):
            rows = [self.vocabulary.encode(" ".join(segments[index][1])) for index in group]
            styles = torch.full((len(group),), style, device=self.device)
            results = self._decode(Sentences.of(rows, self.device), [styles], select_next).tolist()
            for index, row, result in zip(group, rows, results, strict=True):
                outputs[index] = self._decode_words(result, row, segments[index][1])
        rewrites: list[list[str]] = [[] for _ in sentences]
        for segment_index, (i, _) in enumerate(segments):
            rewrites[i] += filter(None, outputs[segment_index])
        return [" ".join(words) for words in rewrites]

    def encode_source(self, source: Sentences, styles: Sequence[Tensor]) -> DecodeStep:
        """Append EOS to `source`, and return the result of `init_decoder` for `styles`."""
        positions = torch.arange(source.ids.shape[1] + 1, device=source.ids.device)
        lengths = source.mask.sum(1, keepdim=True)
        embeddings = F.pad(source.embed(self.words), (0, 0, 0, 1))
        embeddings = torch.where((positions == lengths)[..., None], self.words[EOS], embeddings)
        return self.init_decoder(embeddings, positions <= lengths, styles)

    def _decode_words(
        self, output_ids: list[int], source_ids: list[int], source_words: list[str]
    ) -> list[str]:
        """Return the words of `output_ids`. Each UNK becomes the next unknown source word."""
        unknown_words = (word for word, i in zip(source_words, source_ids, strict=True) if i == UNK)
        words = self.vocabulary.words
        return [next(unknown_words, "") if i == UNK else words[i] for i in output_ids if i != PAD]

    def _decode(
        self,
        source: Sentences,
        styles: Sequence[Tensor],
        select_next: Callable[[Tensor], tuple[Tensor, Tensor]],
    ) -> Tensor:
        """Return (N x B, T) ids. `select_next` maps a step's logits to ids and the next input."""
        decode_step, extra_words = self.encode_source(source, styles), self.settings.extra_words
        max_lengths = source.mask.sum(1, keepdim=True).repeat(len(styles), 1) + extra_words
        inputs = self.words[BOS].expand(len(max_lengths), 1, -1)
        is_finished, steps = max_lengths == 0, []
        for step in range(1, source.ids.shape[1] + extra_words + 1):
            ids, inputs = select_next(decode_step(inputs))
            is_finished = is_finished | (ids == EOS)
            steps.append(ids.masked_fill(is_finished, PAD))
            is_finished = is_finished | (max_lengths == step)
            # On a GPU, this check would synchronize the host.
            if is_finished.is_cpu and is_finished.all():
                break
        return torch.cat(steps, 1)


def sample_relaxed(logits: Tensor, relaxation: Relaxation, temperature: float | Tensor) -> Tensor:
    """Return a differentiable distribution over the next word, in the shape of `logits`.

    Args:
        logits: The (..., V) decoder output.
        relaxation: `soft` for the softmax, `gumbel` for the Gumbel-softmax, or `sampled` for the
            straight-through Gumbel-softmax.
        temperature: The softmax temperature.
    """
    if relaxation != "soft":
        uniform = torch.rand(logits.shape, device=logits.device).clamp_min_(1e-10)
        logits = logits - uniform.log_().neg_().log_()  # Gumbel noise
    is_scaled = isinstance(temperature, Tensor) or temperature != 1
    probabilities = (logits / temperature if is_scaled else logits).softmax(-1)
    if relaxation != "sampled":
        return probabilities
    one_hot = torch.zeros_like(probabilities).scatter(-1, logits.argmax(-1, keepdim=True), 1.0)
    return one_hot + (probabilities - probabilities.detach())


def _split_evenly(words: list[str], max_length: int) -> list[list[str]]:
    count = math.ceil(len(words) / max_length)
    return [words[len(words) * k // count : len(words) * (k + 1) // count] for k in range(count)]
