"""Prepares a stored search to resume: its deleted, failed and paused trials, and damaged files."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from tst_search.console import format_count
from tst_search.corpus.corpus import Corpus
from tst_search.errors import DamagedFileError
from tst_search.modeling.model_files import CONFIG_FILE, FORMAT, POSTPONED_FILE
from tst_search.modeling.serialization import encode_config
from tst_search.results.model_store import BEST_DIRECTORY
from tst_search.results.records import ScheduledTrial, TrialRecord
from tst_search.results.run_directory import RunDirectory
from tst_search.search.membership import locate_trials
from tst_search.space.space import Space
from tst_search.storage.atomic_io import encode_json
from tst_search.storage.backends import Storage
from tst_search.training.config import Config
from tst_search.training.trial_result import TrialResult

log = logging.getLogger(__name__)


def requeue_deleted_trials(
    run_directory: RunDirectory, space: Space, records: list[TrialRecord]
) -> Space | None:
    """Queue the trials that are in results.json but not in `records`, first in unfinished.json.

    Returns:
        `space` with a budget for exactly those trials, which run even if its own budget is spent.
        None if no record was deleted from `run_directory`.
    """
    rows = run_directory.find_deleted_trials(records)
    if not rows:
        return None
    unfinished, elapsed_seconds = run_directory.read_unfinished(records)
    queued_trials = {trial.trial: trial for trial in unfinished}
    deleted_trials = [
        queued_trials.get(row["trial"]) or restore_scheduled_trial(row, space) for row in rows
    ]
    deleted_ids = {trial.trial for trial in deleted_trials}
    other_trials = [trial for trial in unfinished if trial.trial not in deleted_ids]
    run_directory.write_unfinished(deleted_trials + other_trials, elapsed_seconds)
    options: dict[str, Any] = {"trials": len(records) + len(rows), "time": None, "target": None}
    if any(row["state"] != "pruned" for row in rows):
        options["pruner"] = "none"
    return space.replace_values(options)


def restore_scheduled_trial(row: Mapping[str, Any], space: Space) -> ScheduledTrial:
    """Rebuild a scheduled trial of `space` from its `row` of results.json."""
    point = space.approximate_point(
        Config.from_dict(row["config"]), dict.fromkeys(space.parameters)
    )
    return ScheduledTrial.from_json({"origin": None, **row, "point": point, "started": 0.0})


def requeue_failed_trials(
    run_directory: RunDirectory, space: Space, records: list[TrialRecord]
) -> list[TrialRecord]:
    """Archive the failed `records` that are in `space`, and return the other records.

    `requeue_deleted_trials` then gives those trials a budget, under their own IDs.
    """
    unfinished, elapsed_seconds = run_directory.read_unfinished(records)
    locations = locate_trials(space, [*records, *unfinished])
    failed = [
        record for record in records if record.state == "failed" and record.trial in locations
    ]
    log.info("Retrying %s.", format_count(len(failed), "failed trial"))
    run_directory.publish(run_directory.build_results(records))
    trials = [ScheduledTrial.from_json(record.to_json()) for record in failed]
    run_directory.write_unfinished(trials + unfinished, elapsed_seconds)
    for record in failed:
        run_directory.archive_record(record)
    failed_ids = {record.trial for record in failed}
    return [record for record in records if record.trial not in failed_ids]


def end_excluded_trials(
    run_directory: RunDirectory, space: Space, records: list[TrialRecord]
) -> list[TrialRecord]:
    """Record each paused trial that `space` no longer has as pruned, and return all the records."""
    unfinished, elapsed_seconds = run_directory.read_unfinished(records)
    locations = locate_trials(space, [*records, *unfinished]) if unfinished else {}
    result = TrialResult(pruned="it was paused, and the space no longer has its configuration")
    ended = [t.to_record(result, elapsed_seconds) for t in unfinished if t.trial not in locations]
    for record in ended:
        run_directory.add_record(record)
    return records + ended


def postpone_damaged_rewrites(storage: Storage, corpus: Corpus) -> None:
    """Mark the test set of `corpus` for rewriting if best/test.S in `storage` is incomplete.

    `complete_model` then writes those files again.
    """
    if storage.exists(postponed_name := f"{BEST_DIRECTORY}/{POSTPONED_FILE}"):
        damaged_names = [postponed_name]
        with suppress(DamagedFileError):
            storage.read_json(postponed_name, FORMAT)
            return
    else:
        line_counts = {
            f"{BEST_DIRECTORY}/test.{d.suffix}": len(d.sentences) for d in corpus.get_directions()
        }
        damaged_names = [
            name
            for name, line_count in line_counts.items()
            if not storage.exists(name) or storage.read(name).count(b"\n") < line_count
        ]
    if damaged_names:
        log.warning(
            "%s is damaged or missing, and is rebuilt.", storage.format_path(damaged_names[0])
        )
        storage.write(postponed_name, encode_json({"format": FORMAT, "search": None}))


def rebuild_truncated_config(
    storage: Storage, winner: TrialRecord, metadata: Mapping[str, object]
) -> None:
    """Write best/config.yaml to `storage` again if it is missing or truncated.

    Its content is `metadata` and the configuration of `winner`. A file that a user edited is kept.
    """
    expected = encode_config(metadata, winner.seed, winner.config)
    content = (
        storage.read(name) if storage.exists(name := f"{BEST_DIRECTORY}/{CONFIG_FILE}") else b""
    )
    if content != expected and expected.startswith(content):
        log.warning("%s is damaged or missing, and is rebuilt.", storage.format_path(name))
        storage.write(name, expected)
