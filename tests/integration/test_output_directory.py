"""An output directory with a user's files in it, with a damaged file, or from another release."""

import json
import shutil
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import tst_search
from study_assertions import assert_study_matches_records
from tst_search import UserError
from tst_search.api.repair import restore_scheduled_trial
from tst_search.results.run_directory import RunDirectory
from tst_search.space import load_space, yaml_loader

pytest.importorskip("kenlm")

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures"
USER_FILES = [
    "checkpoints/mine/weights.pt",
    f"checkpoints/mine/{'a' * 16}.safetensors",
    "checkpoints/0/notes.txt",
    "checkpoints/shared/base.safetensors",
    "models/2024/mine.txt",
    "models/2024/model.safetensors",
    "models/1/notes.txt",
    "best/notes.txt",
    "best/test.notes",
    "best/plots/curve.svg",
    "trials/summary.json",
    ".new/draft.txt",
    ".download.partial",
]


def write_user_files(output_directory):
    for name in USER_FILES:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (output_directory / name).write_text(name)


def assert_user_files_intact(output_directory):
    assert [(output_directory / name).read_text() for name in USER_FILES] == USER_FILES


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def resume_search(output_directory, space=FIXTURE_DIRECTORY / "space.yaml", **overrides):
    overrides = {"meaning_model": None} | overrides
    return tst_search.run(space, out=output_directory, overrides=overrides, progress=False)


@pytest.fixture(scope="module")
def finished_search(tmp_path_factory):
    """The stored search of format 2, with the files that this release writes at a search's end."""
    output_directory = shutil.copytree(
        FIXTURE_DIRECTORY / "format-2", tmp_path_factory.mktemp("s") / "out"
    )
    (output_directory / "best/config.yaml").unlink()
    resume_search(output_directory)
    return output_directory


@pytest.fixture
def out(finished_search, tmp_path):
    return shutil.copytree(finished_search, tmp_path / "out")


def test_truncated_files_are_rebuilt(out):
    names = "search.json", "results.json", "evidence.json", "best/test.positive", "best/config.yaml"
    for name in names:
        expected = (out / name).read_bytes()
        truncate_file(out / name)
        assert RunDirectory(out).read().best
        resume_search(out)
        assert (out / name).read_bytes() == expected, name
    truncate_file(out / "unfinished.json")
    assert len(resume_search(out).trials) == 4
    assert json.loads((out / "unfinished.json").read_text())["trials"] == []


@pytest.mark.parametrize("name", ["best/model.safetensors", "best/model.json"])
def test_damaged_best_model_is_an_error(out, name):
    results = (out / "results.json").read_text()
    message = rf"{name} is damaged.*delete .*trials/{json.loads(results)['best']['trial']:04}.json"
    truncate_file(out / name)
    for command in (resume_search, tst_search.report):
        with pytest.raises(UserError, match=message):
            command(out)
    (out / name).unlink()
    with pytest.raises(UserError, match=message):
        resume_search(out)
    assert (out / "results.json").read_text() == results


def test_a_damaged_header_without_a_copy_suggests_a_backup(tmp_path):
    out = shutil.copytree(FIXTURE_DIRECTORY / "format-1", tmp_path / "out")
    truncate_file(out / "search.json")
    with pytest.raises(UserError, match=r"search\.json is damaged.*backup"):
        resume_search(out)


@pytest.mark.parametrize("name", ["evidence.json", "results.json", "unfinished.json", ".lock"])
def test_a_users_file_with_one_of_our_names_is_not_replaced(out, tmp_path, name):
    for output_directory in (out, tmp_path / "empty"):
        output_directory.mkdir(exist_ok=True)
        (output_directory / name).write_text('{"mine": 1}')
        with pytest.raises(UserError, match=name):
            resume_search(output_directory)
        assert (output_directory / name).read_text() == '{"mine": 1}'


def test_a_new_trial_does_not_replace_a_users_model(out):
    (out / "models/4").mkdir(parents=True)
    (out / "models/4/model.safetensors").write_text("mine")
    with pytest.raises(UserError, match=r"models/4/model\.safetensors is not from this search"):
        RunDirectory(out).model_store.check_unused(4)


SPACE = load_space(
    {
        "loss_order": ["rec-class+bt", "bt-rec-class", "together"],
        "period": [1, 2],
        "classifiers": ["bert+cnn", "cnn", "none"],
        "discriminator": ["none", "multiclass"],
        "learning_rate": {"low": 1e-3, "high": 1e-2},
    }
)


@settings(max_examples=20)
@given(
    st.sampled_from([point for point, _ in SPACE.categorical_combinations]), st.floats(1e-3, 1e-2)
)
def test_a_restored_trial_has_a_point_of_the_space_that_gives_its_config(
    combination, learning_rate
):
    config = SPACE.get_config(combination | {"learning_rate": learning_rate}).to_dict()
    row = {"trial": 3, "name": "", "role": "search", "seed": 0, "config": config}
    point = restore_scheduled_trial(row, SPACE).point
    assert SPACE.get_config(point).to_dict() == config
    assert all(point[key] in SPACE.dimensions[key].values for key in combination)


def test_train_replaces_only_its_own_files(fast_settings, small_corpus, tmp_path):
    space = fast_settings | {"loss_order": "together", "epochs": 1, "decoding": "greedy"}
    write_user_files(tmp_path)
    (tmp_path / "evidence.json").write_text("my evidence")
    with pytest.raises(UserError, match=r"evidence\.json was not written by tst-search"):
        tst_search.train(space, data=small_corpus, out=tmp_path)
    (tmp_path / "evidence.json").unlink()
    for _ in range(2):
        tst_search.train(space, data=small_corpus, out=tmp_path)
        assert_user_files_intact(tmp_path)
        truncate_file(tmp_path / "evidence.json")
    assert not [*tmp_path.glob(".best.*")]


@pytest.mark.parametrize("stored_format", ["format-1", "format-2"])
def test_a_search_resumes_after_its_bundled_space_has_changed(stored_format, tmp_path, monkeypatch):
    out = shutil.copytree(FIXTURE_DIRECTORY / stored_format, tmp_path / "out")
    values = yaml.safe_load((FIXTURE_DIRECTORY / "space.yaml").read_text())
    values |= {"decoding": "rescored", "epochs": 9, "drop_weight": 1.5, "constraints": ["sta > 1"]}
    (tmp_path / "space.yaml").write_text(yaml.safe_dump(values))
    monkeypatch.setattr(yaml_loader, "files", lambda _: tmp_path)

    for key, value in {"seed": 1, "objective": "sta"}.items():
        with pytest.raises(UserError, match=f"another {key}"):
            resume_search(out, "space", **{key: value})
    with pytest.raises(UserError, match="another constraints"):  # a user's file is never replaced
        resume_search(out, tmp_path / "space.yaml")
    header = RunDirectory(out).header
    results = resume_search(out, "space", epochs=5)
    assert results.trials == RunDirectory(out).read_records()
    assert RunDirectory(out).header["basis"] == header["basis"]
    assert_study_matches_records(results)
    assert len(results.study.trials[0].params) > 0


@pytest.mark.usefixtures("shared_ray")
def test_a_search_with_user_code_and_files_extends_and_repairs(
    fast_settings, small_corpus, tmp_path, monkeypatch
):
    out, loss_file = tmp_path / "out", tmp_path / "penalty_loss.py"
    source = "def penalty(step):\n    return 0.1 * step.generator.words.square().mean()\n"
    loss_file.write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    values = fast_settings | {"extra_losses": "penalty_loss:penalty", "loss_order": "together"}
    values |= {"steps_per_epoch": 30, "epochs": 2, "seeds": 1, "trials": 1}
    values |= {"learning_rate": {"low": 6e-3, "high": 9e-3}}
    (tmp_path / "bundled.yaml").write_text(yaml.safe_dump(values))
    monkeypatch.setattr(yaml_loader, "files", lambda _: tmp_path)

    def run(**options):
        return tst_search.run("bundled", data=small_corpus, out=out, progress=False, **options)

    [first] = run().trials
    weights = (out / "best/model.safetensors").read_bytes()
    write_user_files(out)
    (tmp_path / "bundled.yaml").write_text(yaml.safe_dump(values | {"epochs": 3, "trials": 9}))

    loss_file.write_text(source.replace("0.1", "0.2"))
    with pytest.raises(UserError, match="code in penalty_loss has changed"):
        run(trials=2)
    loss_file.write_text(f"# A comment is no change.\n{source}")

    truncate_file(out / "best/model.safetensors")
    truncate_file(out / "trials/0000.json")
    with pytest.raises(UserError, match=r"0000\.json is damaged\. Delete it"):
        run()
    (out / "trials/0000.json").unlink()
    [retrained] = run(time="0.1s").trials  # the trial runs although the time limit has passed
    assert (retrained.trial, retrained.config, retrained.point) == (0, first.config, first.point)
    assert retrained.result.scores == first.result.scores
    assert (out / "best/model.safetensors").read_bytes() == weights

    extended = run(trials=2, overrides={"batch_size": [24, 32]})  # trial 0 is now outside the space
    assert [(r.state, r.config["epochs"]) for r in extended.trials] == [("complete", 2)] * 2
    assert [trial.params["batch_size"] for trial in extended.study.trials] in ([16, 24], [16, 32])
    assert_study_matches_records(extended)
    assert_user_files_intact(out)
