"""The validated search space and corpus that `run`, `train`, `plan` and `tunable` share."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from tst_search.console import format_count
from tst_search.corpus import CorpusSource, load_corpus, locate_data
from tst_search.corpus.corpus import MAX_DEV_SENTENCES, Corpus
from tst_search.corpus.loading import DATA_CHOICES
from tst_search.corpus.summary import format_pairs_notice
from tst_search.errors import UserError
from tst_search.evaluation.config import EvaluatorConfig, resolve_language_model_path
from tst_search.evaluation.model_selection import (
    AUTO,
    ENGLISH_MODELS,
    get_default_models,
    select_models,
)
from tst_search.evaluation.objective import Objective
from tst_search.evaluation.semantic_similarity import MINILM
from tst_search.modeling import pretrained
from tst_search.space import SpaceSource, load_space
from tst_search.space.options import Options
from tst_search.space.space import Space

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """A search space, the source of its corpus, and the evaluator's models for that corpus."""

    space: Space
    data: CorpusSource | None
    selected_models: dict[str, str] = field(default_factory=dict)  # for the keys that were `auto`
    stored_signature: str | None = None  # of the search that is being resumed
    load_replacement: Callable[[str], Space] | None = None  # a space, with the same overrides

    @classmethod
    def load(
        cls,
        space: SpaceSource,
        data: CorpusSource | None,
        overrides: Mapping[str, Any] | None,
        *,
        default_only: bool = False,
        **flags: Any,
    ) -> Inputs:
        """Load `space` with `overrides`, and then with the `flags` that are not None.

        `data`, unless it is None, replaces the space's. With `default_only`, only the default
        configuration needs to be valid. Raises `UserError` if the space is invalid.
        """
        provided_flags = {key: value for key, value in flags.items() if value is not None}
        load = partial(
            load_space, overrides={**(overrides or {}), **provided_flags}, default_only=default_only
        )
        loaded_space = load(space)
        data = loaded_space.options.data if data is None else data
        check_pretrained_models(loaded_space)
        return cls(loaded_space, data, load_replacement=load)

    def load_corpus(self) -> Corpus:
        """Load `data` with the space's reader options, or raise `UserError` if that fails."""
        if self.data is None:
            raise UserError(
                f"The space '{self.space.name}' names no corpus: give --data {DATA_CHOICES}."
            )
        corpus = load_corpus(self.data, **self.space.options.reader_keywords)
        if dimension := self.space.dimensions.get("max_words"):
            max_words = min((int(n) for n in dimension.values if n), default=None)
            filtered_corpus = corpus.sample(max_words=max_words, size=None)
            if dropped_count := sum(map(len, corpus.train)) - sum(map(len, filtered_corpus.train)):
                dropped_text = format_count(dropped_count, "training sentence")
                log.info("max_words: %d leaves out %s.", max_words, dropped_text)
        return corpus

    def select_space(self, corpus: Corpus) -> Inputs:
        """Return these inputs with the space `without_pairs`, if `corpus` has no training pairs.

        Raises:
            UserError: A configuration has the loss `sup`, but `corpus` has no pairs.
        """
        space, replacement = self.space, self.space.options.without_pairs
        if replacement and self.load_replacement and not corpus.pairs:
            log.info("The corpus has no training pairs, so the space is %s.", replacement)
            space = self.load_replacement(replacement)
        uses_pairs = any(config.trainer.supervised for config in space.representative_configs)
        if uses_pairs and not corpus.pairs:
            raise UserError(
                f"The loss sup needs training pairs, and the corpus {corpus.name} has none. If its "
                "files are rewrites of one another, line for line, pass --parallel."
            )
        if corpus.pairs and not uses_pairs:
            log.info("%s", format_pairs_notice(corpus))
        elif corpus.pairs:
            log.info("The corpus has %s.", format_count(corpus.pair_count, "training pair"))
        return replace(self, space=space)

    def resolve_models(self, corpus: Corpus, header: Mapping[str, Any] | None = None) -> Inputs:
        """Return these inputs with each `auto` model replaced by one for the language of `corpus`.

        The space is that of `select_space`. `header` is that of the search in the output
        directory, if there is one. On the same corpus, that search keeps its models, its
        eligibility rule and its signature.
        """
        inputs = self.select_space(corpus)
        options, signature = inputs.space.options, None
        defaults = get_default_models(corpus, options.english_language_model)
        stored_corpus = (header or {}).get("corpus", {})  # absent in format 1
        if header and stored_corpus.get("digest") in (None, corpus.train_digest):
            # A header without the key is from a release whose defaults were always English.
            english_models = ENGLISH_MODELS | {"language_model": options.english_language_model}
            defaults |= header.get("selected_models", english_models)
            signature = header["signature"]
        model_names = {key: getattr(options, key) for key in ENGLISH_MODELS}
        selected_models = select_models(corpus, model_names, defaults)
        space = inputs.space.replace_values(selected_models) if selected_models else inputs.space
        return replace(
            self, space=space, selected_models=selected_models, stored_signature=signature
        )

    @property
    def evaluator_config(self) -> EvaluatorConfig:
        """The evaluator's configuration, in the variant that a resumed search began with."""
        evaluator_config, signature = self.space.options.evaluator_config, self.stored_signature
        return evaluator_config.match_signature(signature) if signature else evaluator_config

    def apply_corpus_defaults(self, defaults: Mapping[str, Any]) -> Inputs:
        """Return these inputs with `defaults` for the keys that the space does not set."""
        return replace(self, space=self.space.apply_corpus_defaults(defaults))

    def build_objective(self, corpus: Corpus) -> Objective:
        """Return the objective for `corpus`, and log how the corpus affected it."""
        objective = self.space.options.build_objective(corpus)
        if not corpus.references and not self.space.options.objective:
            log.info("The corpus has no references, so the objective is gm4 and not gm4_h4.")
        if objective.select_on == "dev" and max(map(len, corpus.dev)) > MAX_DEV_SENTENCES:
            log.info(
                "select_on: using %d evenly spaced dev lines of each style.", MAX_DEV_SENTENCES
            )
        return objective

    @property
    def model_metadata(self) -> dict[str, object]:
        """The keys, beyond a configuration, that `train` needs to repeat it."""
        options = self.space.options
        metadata: dict[str, object] = {}
        if self.data is not None and not isinstance(self.data, Corpus):
            metadata["data"] = locate_data(self.data, Path.cwd())
            metadata |= {
                k: [*v] if isinstance(v, tuple) else v for k, v in options.reader_keywords.items()
            }
        for key in ("objective", "direction"):
            if (values := getattr(options, key)) and values != ("auto",):
                metadata[key] = list(values) if len(values) > 1 else values[0]
        if options.select_on != Options.select_on:
            metadata["select_on"] = options.select_on
        if options.meaning_model != AUTO and self.selected_models.get("meaning_model") != MINILM:
            metadata["meaning_model"] = options.meaning_model
        if options.constraints:
            metadata["constraints"] = list(options.constraints)
        return metadata | {
            "cpus": options.cpus,
            "language_model": resolve_language_model_path(options.language_model, Path.cwd()),
            "judge": options.judge,
        }


def check_pretrained_models(space: Space) -> None:
    """Raise `UserError` if a generator of `space` cannot use its pretrained model."""
    settings_by_models = {
        (config.trainer.generator, *config.model.list_pretrained_models()): config.model
        for config in space.representative_configs
    }
    for settings in settings_by_models.values():
        settings.check_pretrained_models()


def download_models(names: Iterable[str]) -> None:
    """Download the uncached models in `names`, so that a wrong name fails before any trial."""
    for name in names:
        pretrained.locate(name)
