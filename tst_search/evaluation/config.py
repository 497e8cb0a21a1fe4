"""The choice of style classifier and language model for evaluation."""

from dataclasses import dataclass, replace
from pathlib import Path

from tst_search.corpus.corpus import Corpus
from tst_search.device import DeviceConfig
from tst_search.errors import UserError, format_suggestion
from tst_search.evaluation import eligibility
from tst_search.evaluation.language import is_english
from tst_search.evaluation.model_selection import AUTO, get_default_models, is_auto
from tst_search.evaluation.perplexity.causal_lm import GPT2, CachedPerplexityScorer
from tst_search.evaluation.perplexity.kenlm import KENLM, KenLMPerplexityScorer
from tst_search.evaluation.perplexity.ngram import NGRAM, NgramPerplexityScorer
from tst_search.evaluation.semantic_similarity import MINILM
from tst_search.evaluation.signature import parse_signature
from tst_search.evaluation.style_accuracy.cnn import CnnStyleClassifier
from tst_search.evaluation.style_accuracy.fasttext import FastTextStyleClassifier
from tst_search.evaluation.style_accuracy.pretrained_classifier import PretrainedStyleClassifier
from tst_search.modeling import pretrained

JUDGES = ("cnn", "fasttext")  # any other judge is a pretrained model


def resolve_language_model_path(language_model: str, base_directory: Path) -> str:
    """Resolve `language_model` against `base_directory` if it is a path.

    `auto`, `kenlm` and `ngram` are keywords, even if a directory has that name.
    """
    is_keyword = language_model.lower() in (AUTO, KENLM, NGRAM)
    return language_model if is_keyword else pretrained.resolve_path(language_model, base_directory)


@dataclass(frozen=True)
class EvaluatorConfig:
    """The models and rule version of an `Evaluator`. An unknown `judge` raises `UserError`."""

    language_model: str = AUTO
    judge: str = "cnn"
    rule_version: int = eligibility.VERSION
    language_model_alias: str | None = None  # in the signature, for the digest of the weights
    meaning_model: str | None = None  # only if a trial computes `meaning` or `joint`

    def __post_init__(self) -> None:
        is_model = "/" in self.judge or Path(self.judge).is_dir()
        if not self.judge or not (self.judge in JUDGES or is_model):
            raise UserError(
                f"judge: '{self.judge}' is unknown. {format_suggestion(self.judge, JUDGES)} "
                "Name a Hugging Face classifier as OWNER/NAME, or by its directory."
            )

    @property
    def pretrained_models(self) -> list[str]:
        """The models to download. An unresolved `auto` counts as GPT-2."""
        names = [self._causal_model, None if self.judge in JUDGES else self.judge]
        if self.meaning_model:
            names.append(MINILM if is_auto(self.meaning_model) else self.meaning_model)
        if MINILM in names:  # the corpus is English
            names.append(self.get_fluency_model(None))
        return [*dict.fromkeys(filter(None, names))]

    def get_fluency_model(self, corpus: Corpus | None) -> str | None:
        """Return the language model of `joint` for `corpus`, or for an English one if it is None.

        It is never an n-gram model of the training text, since the editor decodes against one.
        """
        config = self.resolve_language_model(corpus) if corpus else self
        return config._causal_model or (GPT2 if corpus is None or is_english(corpus) else None)

    @property
    def _causal_model(self) -> str | None:
        name = GPT2 if is_auto(self.language_model) else self.language_model
        return None if self._is_ngram_model else name

    def resolve_language_model(self, corpus: Corpus) -> EvaluatorConfig:
        """Return a copy with `auto` replaced by the default language model for `corpus`."""
        if not is_auto(self.language_model):
            return self
        return replace(self, language_model=get_default_models(corpus)["language_model"])

    def list_compatible_variants(self) -> list[EvaluatorConfig]:
        """List each rule version and model digest that a stored signature can have."""
        name = self._causal_model
        aliases = [None, pretrained.compute_legacy_digest(name)] if name else [None]
        return [
            replace(self, rule_version=version, language_model_alias=alias)
            for version in range(eligibility.VERSION, 0, -1)
            for alias in aliases
        ]

    def match_signature(self, signature: str) -> EvaluatorConfig:
        """Return the variant with the rule version and digest of a stored `signature`.

        With another language model or an unknown rule version, the signatures still differ.
        """
        parts = parse_signature(signature)
        matches = [
            variant
            for variant in self.list_compatible_variants()
            if str(variant.rule_version) == parts.get("rule")
            if (alias := variant.language_model_alias) is None or alias[:8] == parts.get("lm")
        ]
        return matches[-1] if matches else self

    def make_judge(
        self, corpus: Corpus, device_config: DeviceConfig
    ) -> CnnStyleClassifier | FastTextStyleClassifier | PretrainedStyleClassifier:
        """Create the style classifier that `judge` names, for `corpus`."""
        if self.judge not in JUDGES:
            return PretrainedStyleClassifier(self.judge, corpus, device_config)
        return (
            FastTextStyleClassifier(corpus)
            if self.judge == "fasttext"
            else CnnStyleClassifier(corpus, device_config)
        )

    def make_perplexity_scorer(
        self, corpus: Corpus, device_config: DeviceConfig
    ) -> CachedPerplexityScorer | KenLMPerplexityScorer | NgramPerplexityScorer:
        """Create the scorer that `language_model` names, for `corpus` and `device_config`."""
        if is_auto(self.language_model):
            return self.resolve_language_model(corpus).make_perplexity_scorer(corpus, device_config)
        if self.language_model.lower() == NGRAM:
            return NgramPerplexityScorer(corpus)
        if self._is_ngram_model:
            return KenLMPerplexityScorer(self.language_model, corpus)
        return CachedPerplexityScorer(self.language_model, device_config)

    @property
    def _is_ngram_model(self) -> bool:
        """Check the file suffix too, so that a mistyped path is not sent to the model hub."""
        if is_auto(self.language_model):
            return False
        path = Path(self.language_model).expanduser()
        has_model_suffix = path.suffix.lower() in (".arpa", ".gz", ".bin", ".binary", ".klm")
        return self.language_model.lower() in (KENLM, NGRAM) or path.is_file() or has_model_suffix
