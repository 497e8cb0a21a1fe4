"""The `transfer` API: style transfer of raw text with a stored model."""

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain
from typing import overload

import torch

from tst_search.device import DeviceConfig
from tst_search.errors import UserError, format_suggestion
from tst_search.modeling.postprocessing.lexicon import Lexicon
from tst_search.modeling.postprocessing.pipeline import rewrite_sentences
from tst_search.modeling.postprocessing.raw_rewrites import rewrite_raw_texts
from tst_search.modeling.serialization import (
    check_code_trust,
    read_description,
    read_max_line_tokens,
    read_model,
)
from tst_search.serving.detokenizer import detokenize
from tst_search.serving.model_location import open_model_directory
from tst_search.serving.sentence_splitter import Sentence, split_sentences

Location = str | os.PathLike[str]

MAX_BATCH_CHARACTERS = 1 << 18  # the limit on reading ahead
# A smaller model gains little from intra-op threads, and is much slower with them on busy cores.
_MIN_PARAMETERS_FOR_THREADS = 10_000_000


class Rewriter:
    """A trained model, loaded once to rewrite many texts.

    Args:
        folder: The output directory of `run` or `train`, or its `best/`, as a path or URI.
        trial: The trial whose stored model to use, such as one on the Pareto front. Defaults to
            the winner.
        rerank: Whether an editor or a `seq2seq` model uses its configured decoding. With False it
            decodes greedily, which is faster and may score lower. Other generators ignore it.
        trust_code: Whether to import a generator that the model names as `module:Class`.
        device: `cpu`, `cuda`, or `auto` to use a GPU if one is available.

    Attributes:
        styles: The names of the model's styles.
        device: The device that the model runs on.

    Raises:
        UserError: If `folder` contains no model or a damaged one, if the model needs `trust_code`,
            or if `device` is unknown or unavailable.
    """

    def __init__(
        self,
        folder: Location,
        *,
        trial: int | None = None,
        rerank: bool = True,
        trust_code: bool = False,
        device: str = "auto",
    ) -> None:
        self.device = DeviceConfig.from_name(device).device
        with open_model_directory(folder, trial) as model_directory:
            description = read_description(model_directory)
            check_code_trust(description, trust_code=trust_code)
            self._generator = read_model(model_directory, rerank=rerank).to(self.device)
            self._max_line_tokens = read_max_line_tokens(model_directory, description)
        self.styles: tuple[str, ...] = tuple(description["styles"])
        self._lexicon = Lexicon(self._generator.vocabulary)
        parameter_count = sum(p.numel() for p in self._generator.parameters())
        self._is_small = (
            parameter_count < _MIN_PARAMETERS_FOR_THREADS
            and not self._generator.settings.rewriting_only()
        )
        self._runs_batches_concurrently = (
            self._is_small and self.device.type == "cpu" and self._generator.rewrites_on_threads()
        )

    @overload
    def transfer(self, text: str, *, to: str | int) -> str: ...  # type: ignore[overload-overlap]
    @overload
    def transfer(self, text: Iterable[str], *, to: str | int) -> Iterator[str]: ...
    def transfer(self, text: str | Iterable[str], *, to: str | int) -> str | Iterator[str]:
        """Rewrite `text` in the style `to`, preserving its case, spacing and protected spans.

        Args:
            text: A string, or an iterable of strings, which is read lazily in growing batches.
            to: The name of the target style. An integer is converted to a string.

        Returns:
            A string for a string. Otherwise, an iterator with one rewrite per item.

        Raises:
            UserError: If `to` is not in `styles`, or `text` is neither a string nor an iterable.
                The iterator raises it on reaching an item that is not a string.
        """
        style = self.get_style_index(to)
        if isinstance(text, str):
            return self.rewrite([text], style)[0]
        if not isinstance(text, Iterable):
            raise UserError(
                f"text: expected a string or an iterable of strings, not {type(text).__name__}."
            )
        return (line for batch in _iter_batches(text) for line in self.rewrite(batch, style))

    def get_style_index(self, name: str | int) -> int:
        """Return the index of the style `name` in `styles`. Raise `UserError` if it is unknown."""
        if str(name) not in self.styles:
            raise UserError(
                f"The model has no style '{name}'. {format_suggestion(name, self.styles)}"
            )
        return self.styles.index(str(name))

    def rewrite(self, lines: Sequence[str], style: int) -> list[str]:
        """Return the rewrites of `lines`, as one batch, into the style with the index `style`."""
        sentences_by_line = [
            list(split_sentences(line, self._lexicon, self._max_line_tokens)) for line in lines
        ]
        rewrites = iter(self._rewrite_sentences([*chain(*sentences_by_line)], style))
        results = []
        for line, sentences in zip(lines, sentences_by_line, strict=True):
            parts, offset = [], 0
            for sentence in sentences:
                parts += [line[offset : sentence.starts[0]], next(rewrites)]
                offset = sentence.ends[-1]
            results.append("".join([*parts, line[offset:]]))
        return results

    def _rewrite_sentences(self, sentences: list[Sentence], style: int) -> list[str]:
        """Return the text that replaces each of `sentences`."""
        generate, lexicon = partial(self._generate, style=style), self._lexicon
        if self._generator.reads_raw_text:
            return rewrite_raw_texts([sentence.text for sentence in sentences], lexicon, generate)
        tokens, by_length = [s.words for s in sentences], not self._generator.has_tokenizer
        rewrites = rewrite_sentences(tokens, lexicon, generate, by_length=by_length)
        return [detokenize(*pair, lexicon) for pair in zip(sentences, rewrites, strict=True)]

    def _generate(self, batches: list[list[str]], style: int) -> list[list[str]]:
        def rewrite_batch(batch: list[str]) -> list[str]:
            with torch.inference_mode():
                return self._generator.rewrite(batch, style)

        thread_count = (
            min(len(batches), torch.get_num_threads()) if self._runs_batches_concurrently else 1
        )
        with DeviceConfig(self.device, "fp32", 1 if self._is_small else 0).activate():
            if thread_count > 1:
                with ThreadPoolExecutor(thread_count) as pool:
                    return [*pool.map(rewrite_batch, batches)]
            return [*map(rewrite_batch, batches)]


@overload
def transfer(  # type: ignore[overload-overlap]
    folder: Location,
    text: str,
    *,
    to: str | int,
    trial: int | None = None,
    rerank: bool = True,
    trust_code: bool = False,
    device: str = "auto",
) -> str: ...
@overload
def transfer(
    folder: Location,
    text: Iterable[str],
    *,
    to: str | int,
    trial: int | None = None,
    rerank: bool = True,
    trust_code: bool = False,
    device: str = "auto",
) -> Iterator[str]: ...
def transfer(
    folder: Location,
    text: str | Iterable[str],
    *,
    to: str | int,
    trial: int | None = None,
    rerank: bool = True,
    trust_code: bool = False,
    device: str = "auto",
) -> str | Iterator[str]:
    """Load a trained model and rewrite `text` in the style `to`.

    Each call loads the model. Use `Rewriter` to load it once.

    Args:
        folder: The output directory of `run` or `train`, or its `best/`, as a path or URI.
        text: A string, or an iterable of strings, which is read lazily in growing batches.
        to: The name of the target style. An integer is converted to a string.
        trial: The trial whose stored model to use, such as one on the Pareto front. Defaults to
            the winner.
        rerank: Whether an editor or a `seq2seq` model uses its configured decoding. With False it
            decodes greedily, which is faster and may score lower. Other generators ignore it.
        trust_code: Whether to import a generator that the model names as `module:Class`.
        device: `cpu`, `cuda`, or `auto` to use a GPU if one is available.

    Returns:
        A string for a string. Otherwise, an iterator with one rewrite per item.

    Raises:
        UserError: If `folder` contains no model or a damaged one, if the model needs `trust_code`,
            if `device` is unknown or unavailable, if `to` is not a style of the model, or if `text`
            or one of its items is not a string.
    """
    return Rewriter(
        folder, trial=trial, rerank=rerank, trust_code=trust_code, device=device
    ).transfer(text, to=to)


def _iter_batches(lines: Iterable[str]) -> Iterator[list[str]]:
    """Yield batches of `lines` that double in size, from one line to `MAX_BATCH_CHARACTERS`."""
    batch: list[str] = []
    character_count = target_count = 0
    for item_number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            yield batch
            raise UserError(
                f"text, item {item_number}: expected a string, not {type(line).__name__}."
            )
        batch.append(line)
        character_count += len(line) + 1
        if character_count >= target_count:
            yield batch
            batch, character_count, target_count = (
                [],
                0,
                min(2 * character_count, MAX_BATCH_CHARACTERS),
            )
    yield batch
