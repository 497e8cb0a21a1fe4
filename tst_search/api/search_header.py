"""What search.json records about a search's inputs, and how a resumed search gets them back."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tst_search.api.inputs import Inputs
from tst_search.corpus.corpus import Corpus
from tst_search.evaluation.objective import Objective
from tst_search.fingerprints import compute_fingerprint
from tst_search.hashing import compute_hash
from tst_search.modeling import pretrained
from tst_search.results.migrations import get_unrecorded_basis_keys
from tst_search.results.records import TrialRecord
from tst_search.results.run_directory import RunDirectory
from tst_search.space import SpaceSource
from tst_search.space.options import OPTION_FIELDS
from tst_search.space.space import Space
from tst_search.space.yaml_loader import list_bundled_spaces, read_space
from tst_search.training.corpus_defaults import get_corpus_defaults

log = logging.getLogger(__name__)

_DEFAULT_OBJECTIVES = ("gm4_h4", "gm4")


def open_search(
    run_directory: RunDirectory,
    inputs: Inputs,
    corpus: Corpus,
    objective: Objective,
    signature: str,
    bundled_space: dict[str, Any] | None,
) -> tuple[Inputs, list[TrialRecord]]:
    """Start a search in the locked `run_directory`, or resume the one that it holds.

    `signature` is the evaluator's, and `bundled_space` is the result of `read_bundled_space`.

    Returns:
        `inputs` with the corpus defaults and model paths that the search began with, and the
        records of its ended trials.

    Raises:
        UserError: If the stored search is damaged, or differs from the arguments.
    """
    defaults = get_corpus_defaults(corpus)
    if run_directory.has_search:
        header = run_directory.header
        if header["signature"] == signature:
            defaults = header.get("defaults", {})
        inputs = replace(inputs, space=inputs.space.restore_model_paths(header["basis"]))
    inputs = inputs.apply_corpus_defaults(defaults)
    corpus_digests = {
        name: digest
        for config in inputs.space.representative_configs
        for name, digest in config.get_corpus_digests(corpus).items()
    }
    records = run_directory.open(
        name=inputs.space.name,
        objective=objective,
        signature=signature,
        basis=_build_basis(inputs.space, corpus),
        parameters={
            name: dimension.to_json() for name, dimension in inputs.space.parameters.items()
        },
        defaults=defaults,
        selected_models=inputs.selected_models,
        corpus={"name": corpus.name, "digest": corpus.train_digest},
        **({"corpus_digests": corpus_digests} if corpus_digests else {}),
        **_fingerprint_code_and_weights(inputs.space, objective),
        bundled_space=bundled_space,
    )
    return inputs, records


def _build_basis(space: Space, corpus: Corpus) -> dict[str, Any]:
    """Return the header's `basis`: the seed, the dev split and the space."""
    basis: dict[str, Any] = {"seed": space.options.seed}
    if space.options.select_on == "dev":
        basis["dev"] = compute_hash(corpus.dev)
    return basis | space.to_json()


def _fingerprint_code_and_weights(space: Space, objective: Objective) -> dict[str, Any]:
    """Return the header's digests of the user's `code` and of the pretrained `weights`."""
    configs = space.representative_configs
    references = {reference for config in configs for reference in config.trainer.references}
    references.update(objective.custom_metrics)
    model_names = {name for config in configs for name in config.pretrained_models}
    fingerprints = {reference: compute_fingerprint(reference) for reference in sorted(references)}
    return {
        "code": {reference: modules for reference, modules in fingerprints.items() if modules},
        "weights": {name: pretrained.compute_weights_digest(name) for name in sorted(model_names)},
    }


def read_bundled_space(source: SpaceSource, run_directory: RunDirectory) -> dict[str, Any] | None:
    """Read the bundled space `source`, as it was when the search in `run_directory` began.

    A search therefore resumes under a release that bundles other values. Returns None if `source`
    is not the name of a bundled space.
    """
    if not isinstance(source, str) or source not in list_bundled_spaces() or Path(source).is_file():
        return None
    current_values = read_space(source)[1]
    if not run_directory.has_search or run_directory.header["name"] != source:
        return current_values
    header = run_directory.header
    if "bundled_space" in header:
        stored_values = header["bundled_space"]  # None for a user's file of the same name
    else:
        stored_values = _infer_space_values(header, current_values)
    if stored_values in (None, current_values):
        return current_values
    if not run_directory.has_results(run_directory.read_records()):
        return current_values
    log.info("Using the settings of %s that are stored in %s.", source, run_directory.user_path)
    return dict(stored_values)


def _infer_space_values(
    header: Mapping[str, Any], current_values: Mapping[str, Any]
) -> dict[str, Any]:
    """Rebuild the space of a `header` from 0.3.0 or earlier, from its `basis` and `goal`."""
    unstored_keys = OPTION_FIELDS.keys() | get_unrecorded_basis_keys(header)
    options = {key: value for key, value in current_values.items() if key in unstored_keys}
    objective = dict(header["goal"])
    if objective["objective"] in _DEFAULT_OBJECTIVES and "objective" not in current_values:
        del objective["objective"]  # the corpus determines it
    if "direction" not in current_values:
        del objective["direction"]  # the metric determines it
    dimensions = {key: value for key, value in header["basis"].items() if key != "dev"}
    return options | objective | dimensions
