"""`score`: evaluates the output files of any style transfer system."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from tst_search.corpus import CorpusSource, load_corpus
from tst_search.corpus.corpus import Split, select_split
from tst_search.device import DeviceConfig, count_usable_cores
from tst_search.evaluation import per_sentence_file
from tst_search.evaluation.auxiliary_metrics import AuxiliaryEvaluator
from tst_search.evaluation.config import EvaluatorConfig
from tst_search.evaluation.evaluator import Evaluator
from tst_search.evaluation.model_selection import AUTO, get_default_models, select_models
from tst_search.evaluation.output_files import Prefix, read_outputs
from tst_search.evaluation.reference_metrics import add_reference_metrics
from tst_search.evaluation.score_cache import save_scores
from tst_search.evaluation.scores import Scores
from tst_search.hashing import compute_hash


def score(
    prefix: Prefix,
    *,
    data: CorpusSource,
    split: Split = "all",
    language_model: str | os.PathLike[str] = AUTO,
    judge: str | os.PathLike[str] = "cnn",
    second_opinion: bool = False,
    meaning_model: str | os.PathLike[str] = AUTO,
    per_sentence: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> Scores:
    """Score a system's rewrites of a corpus's test set.

    The scores are also saved in the cache, where `report` finds them for its comparison.

    Args:
        prefix: The path of the output files without their style suffix. Each line of `PREFIX.S`
            is the rewrite of that line of the corpus's `test.S`.
        data: The corpus: a directory, a table, `"demo"`, `"yelp"` or the result of `load_corpus`.
        split: The test lines to score: `"all"`, or the `"search"` or `"holdout"` half.
        language_model: The name or path of the model for perplexity. `"auto"` selects one for the
            language of the corpus.
        judge: The style classifier for `sta`: `"cnn"`, `"fasttext"`, or the name or path of a
            Hugging Face sequence classifier.
        second_opinion: Whether to add the metrics `meaning`, `sta_second` and `joint`.
        meaning_model: The name or path of the sentence encoder for `meaning`, or `"auto"`.
        per_sentence: A file to write, as JSON Lines, each rewrite's measures and whether it is
            `acceptable`. It implies `second_opinion`.
        device: The device to score on: `"cpu"`, `"cuda"`, or `"auto"` for a GPU if there is one.

    Returns:
        The metrics, and the signature of the evaluator that computed them.

    Raises:
        UserError: If the corpus is invalid, an output file is missing or has the wrong number of
            lines, or a model or the device is unavailable.
    """
    evaluator_config = EvaluatorConfig(os.fspath(language_model), os.fspath(judge))
    model = os.fspath(meaning_model) if second_opinion or per_sentence is not None else None
    return next(
        score_each(
            [prefix],
            data=data,
            split=split,
            evaluator_config=evaluator_config,
            meaning_model=model,
            per_sentence=per_sentence,
            device=device,
        )
    )


def score_each(
    prefixes: Sequence[Prefix],
    *,
    data: CorpusSource,
    split: Split,
    evaluator_config: EvaluatorConfig,
    meaning_model: str | None = None,
    per_sentence: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> Iterator[Scores]:
    """Yield the scores of each of `prefixes`, after validating the files of all of them.

    `evaluator_config` holds the language model and the style classifier, and a `meaning_model`
    adds the auxiliary metrics. The other arguments and the errors are those of `score`.
    """
    rows_path = None if per_sentence is None else Path(per_sentence).expanduser()
    if rows_path:
        per_sentence_file.check_path(rows_path)
        meaning_model = meaning_model or AUTO
    device_config = DeviceConfig.from_name(device, threads=count_usable_cores())
    corpus = load_corpus(data)
    system_outputs = [read_outputs(corpus, prefix, "all") for prefix in prefixes]
    model_names = {
        "language_model": evaluator_config.language_model,
        "meaning_model": meaning_model,
    }
    selected_models = select_models(corpus, model_names, get_default_models(corpus))
    if "language_model" in selected_models:
        evaluator_config = replace(
            evaluator_config, language_model=selected_models["language_model"]
        )
    meaning_model = selected_models.get("meaning_model", meaning_model)
    evaluator = Evaluator(corpus, evaluator_config, device_config)
    auxiliary_evaluator = None
    if meaning_model is not None:
        acceptability_scorer = evaluator.make_acceptability_scorer(meaning_model)
        auxiliary_evaluator = AuxiliaryEvaluator(evaluator, meaning_model, acceptability_scorer)
    rows: list[per_sentence_file.Row] = []
    for prefix, all_outputs in zip(prefixes, system_outputs, strict=True):
        outputs = [select_split(lines, split) for lines in all_outputs]
        outputs_by_split = {split: outputs}
        if split == "all":  # a report needs the halves, whose sentence scores are cached
            for half in ("search", "holdout"):
                outputs_by_split[half] = [select_split(lines, half) for lines in outputs]
        scores_by_split = {
            part: evaluator.score(lines, part) for part, lines in outputs_by_split.items()
        }
        for variant in evaluator_config.list_compatible_variants():  # for stored searches' reports
            converted_scores = {
                part: evaluator.convert_scores(scores_by_split[part], lines, part, variant)
                for part, lines in outputs_by_split.items()
            }
            save_scores(Path(prefix), compute_hash(all_outputs), converted_scores)
        scores = add_reference_metrics(
            scores_by_split[split], outputs, corpus.get_directions(split)
        )
        if auxiliary_evaluator:
            rewrites = auxiliary_evaluator.score_sentences(outputs, split)
            scores = auxiliary_evaluator.extend_scores(scores, rewrites)
            if rows_path:
                rows += per_sentence_file.iterate_rows(os.fspath(prefix), corpus, split, rewrites)
                per_sentence_file.write_rows(rows_path, rows)
        yield scores
