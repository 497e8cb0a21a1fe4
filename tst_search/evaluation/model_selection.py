"""Resolution of `language_model: auto` and `meaning_model: auto`."""

import logging
from collections.abc import Mapping

from tst_search.corpus.corpus import Corpus
from tst_search.evaluation.language import is_english
from tst_search.evaluation.perplexity.causal_lm import GPT2
from tst_search.evaluation.perplexity.ngram import NGRAM
from tst_search.evaluation.semantic_similarity import MINILM, MULTILINGUAL_MINILM

log = logging.getLogger(__name__)

AUTO = "auto"
ENGLISH_MODELS = {"language_model": GPT2, "meaning_model": MINILM}
_NON_ENGLISH_MODELS = {"language_model": NGRAM, "meaning_model": MULTILINGUAL_MINILM}
_ENGLISH_ONLY = (GPT2, "distilbert/distilgpt2", MINILM)
_DESCRIPTIONS = {NGRAM: f"{NGRAM} (a 5-gram model of the training text)"}


def is_auto(name: str | None) -> bool:
    """Return whether the model `name` is `auto`, in any case."""
    return name is not None and name.lower() == AUTO


def get_default_models(corpus: Corpus, english_language_model: str = GPT2) -> dict[str, str]:
    """Return the default `language_model` and `meaning_model` for the language of `corpus`."""
    if is_english(corpus):
        return ENGLISH_MODELS | {"language_model": english_language_model}
    return dict(_NON_ENGLISH_MODELS)


def select_models(
    corpus: Corpus, names: Mapping[str, str | None], defaults: Mapping[str, str]
) -> dict[str, str]:
    """Return the model in `defaults` for each key that `names` sets to `auto`, and log them.

    Log a warning for each English model that will score a `corpus` in another language.
    """
    selected = {key: defaults[key] for key, name in names.items() if is_auto(name)}
    is_english_corpus = is_english(corpus)
    if selected:
        models = ", ".join(f"{k}: {_DESCRIPTIONS.get(name, name)}" for k, name in selected.items())
        log.info("The corpus is %sEnglish. Using %s.", "" if is_english_corpus else "not ", models)
    for key, name in {**names, **selected}.items():
        if name in _ENGLISH_ONLY and not is_english_corpus:
            log.warning(
                "%s: %s is an English model, so its scores on this corpus are unreliable. "
                "A new search or score with %s: %s uses %s.",
                *(key, name, key, AUTO, _NON_ENGLISH_MODELS[key]),
            )
    return selected
