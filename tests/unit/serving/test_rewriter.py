"""`transfer` in process: the Python API and the command's streaming."""

import io
import shutil
import sys
from itertools import count, islice
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from typer.testing import CliRunner

from stored_models import LINES, STORED_SEARCH, copy_with_description, train_and_export
from tst_search import UserError
from tst_search.cli.main import app
from tst_search.modeling.serialization import read_model
from tst_search.serving import stream
from tst_search.serving.rewriter import Rewriter, transfer


@pytest.fixture(scope="module")
def editor(context, tmp_path_factory):
    return train_and_export(tmp_path_factory.mktemp("model"), context, "editor")


def test_editor_changes_only_the_style_word(editor):
    rewrite = transfer(editor, "  My friend Zoë said the food was TERRIBLE 😡.\n", to="positive")
    start, word, end = rewrite.rsplit(" ", 2)
    assert (start, end) == ("  My friend Zoë said the food was", "😡.\n")
    assert word.isupper() and word != "TERRIBLE"


def test_normalized_text_gets_the_scored_rewrites(editor, small_corpus):
    scored = (editor / "best" / "test.negative").read_text().splitlines()
    assert list(transfer(editor, small_corpus.test[0], to="positive")) == scored


def test_long_line_is_rewritten_by_sentence(editor):
    rewriter = Rewriter(editor)
    rewrite = rewriter.transfer(LINES[0], to="positive")
    assert rewrite != LINES[0]
    assert rewriter.transfer(f"{LINES[0]} " * 600, to="positive") == f"{rewrite} " * 600


def test_rerank_false_decodes_greedily(editor, small_corpus, tmp_path):
    greedy = copy_with_description(
        editor, tmp_path / "greedy", lambda s: s["config"].update(decoding="greedy")
    )
    lines = small_corpus.test[0]
    greedy_rewrites = list(transfer(editor, lines, to="positive", rerank=False))
    assert greedy_rewrites == list(transfer(greedy, lines, to="positive"))
    assert greedy_rewrites != list(transfer(editor, lines, to="positive"))


def test_iterable_is_read_lazily(editor):
    numbers = count()
    rewrites = transfer(editor, (f"Bad food {n}." for n in numbers), to="positive")
    assert len(list(islice(rewrites, 10))) == 10 and next(numbers) < 30


def test_invalid_arguments_raise_user_error(editor, tmp_path):
    with pytest.raises(UserError, match=r"no style 'Positiv'\. Did you mean 'positive'"):
        transfer(editor, [], to="Positiv")
    with pytest.raises(UserError, match="item 2: expected a string, not float"):
        list(transfer(editor, ["fine", float("nan")], to="positive"))
    with pytest.raises(UserError, match="nowhere does not exist"):
        Rewriter(tmp_path / "nowhere")
    with pytest.raises(UserError, match="contains no model"):
        Rewriter(tmp_path)
    shutil.copy(STORED_SEARCH / "search.json", tmp_path)
    with pytest.raises(UserError, match="has no winner yet"):
        Rewriter(tmp_path)
    with pytest.raises(UserError, match=r"Cannot read .*absent"):
        stream.transfer_file(editor, str(tmp_path / "absent"), to="positive")


def test_run_directory_best_directory_and_uris_load_the_same_model(small_corpus, monkeypatch):
    from pyarrow import fs

    disk = fs.SubTreeFileSystem(str(STORED_SEARCH.parent), fs.LocalFileSystem())
    bucket = SimpleNamespace(from_uri=lambda uri: (disk, uri.removeprefix("s3://")))
    monkeypatch.setattr(fs, "FileSystem", bucket)
    expected = read_model(STORED_SEARCH / "best").rewrite(small_corpus.test[0], 1)
    for location in (STORED_SEARCH, STORED_SEARCH / "best", "s3://format-1", "s3://format-1/best/"):
        assert list(transfer(location, small_corpus.test[0], to="positive")) == expected


def test_loading_imports_no_loss_and_preserves_rng_state(editor, tmp_path, monkeypatch):
    (tmp_path / "custom_code.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    loss = {"extra_losses": "custom_code:loss", "loss_weight": 2, "loss_order": "rec-loss"}
    state = torch.get_rng_state()
    directory = copy_with_description(
        editor, tmp_path / "custom", lambda description: description["config"].update(loss)
    )
    assert transfer(directory, LINES[0], to="positive") == transfer(editor, LINES[0], to="positive")
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("vocabulary"), r"model\.json is damaged"),
        (lambda s: s.update(styles=2), r"model\.json is damaged"),
        (lambda s: s.update(format=99), "newer tst-search"),
        (lambda s: s["config"].update(width="wide"), r"Cannot load .*model\.json"),
        (lambda s: s["config"].update(color=1), r"Cannot load .*model\.json.*color"),
        (lambda s: s["config"].update(width=16), r"Cannot load .*model\.safetensors"),
        (lambda s: s["config"].update(generator="os:system"), "not a subclass"),
        (lambda s: s["config"].update(generator="absent:Model"), "cannot load 'absent:Model'"),
    ],
)
def test_damaged_model_description_is_rejected(tmp_path, change, message):
    with pytest.raises(UserError, match=message):
        Rewriter(copy_with_description(STORED_SEARCH, tmp_path / "best", change), trust_code=True)


def test_pickled_truncated_or_missing_weights_are_rejected(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    weights = shutil.copytree(STORED_SEARCH / "best", tmp_path / "best") / "model.safetensors"
    truncated = weights.read_bytes()[:-1]
    for damage in (
        lambda path: torch.save(Touch(), path),
        lambda path: path.write_bytes(truncated),
        lambda path: path.write_bytes(truncated[:50]),
        Path.unlink,
    ):
        damage(weights)
        with pytest.raises(UserError, match=r"Cannot load .*model\.safetensors"):
            Rewriter(tmp_path)
    assert not (tmp_path / "unpickled").exists()


@pytest.fixture
def run_transfer(editor, monkeypatch, capsysbinary):
    def transfer_bytes(content):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        stream.transfer_file(editor, to="positive")
        return capsysbinary.readouterr().out

    return transfer_bytes


def test_line_endings_are_preserved_and_bom_is_removed(run_transfer, editor):
    rewrite = transfer(editor, LINES[0], to="positive")
    assert (
        run_transfer(f"\ufeff{LINES[0]}\r\n\r\n{LINES[0]}".encode())
        == f"{rewrite}\r\n\r\n{rewrite}\n".encode()
    )
    assert run_transfer(b"") == b""
    second_rewrite = transfer(editor, "it was n't good", to="positive")
    assert (
        run_transfer(f"{LINES[0]}\rit was n't good\r".encode())
        == f"{rewrite}\r{second_rewrite}\r\n".encode()
    )


def test_multibyte_characters_survive_read_boundaries(run_transfer):
    content = "".join(f"{'😡' * n}\n" for n in range(200)).encode()
    assert run_transfer(content) == content


@pytest.mark.parametrize(
    ("invalid_line", "cause"),
    [("café".encode("latin-1"), "not UTF-8"), ("tea".encode("utf-16-le"), "not UTF-8.*NUL")]
    + [(b"a" * (stream.MAX_LINE_BYTES + 1), "over the limit")],
    ids=["latin-1", "utf-16", "long"],
)
def test_invalid_line_raises_after_preceding_lines_are_written(
    run_transfer, capsysbinary, invalid_line, cause
):
    with pytest.raises(UserError, match=f"standard input, line 301: {cause}"):
        run_transfer(b"42\n" * 300 + invalid_line + b"\n42\n")
    assert capsysbinary.readouterr().out == b"42\n" * 300


def test_device_cpu_is_used_when_a_gpu_is_available(monkeypatch):
    expected = transfer(STORED_SEARCH, LINES[0], to="positive", device="cpu")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert Rewriter(STORED_SEARCH, device="cpu").device.type == "cpu"
    arguments = ["transfer", str(STORED_SEARCH), "--to", "positive", "--device", "cpu"]
    assert CliRunner().invoke(app, arguments, LINES[0]).stdout == f"{expected}\n"


def test_device_cuda_is_rejected_without_a_gpu(
    small_corpus_directory, tiny_language_model, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert Rewriter(STORED_SEARCH, device="auto").device.type == "cpu"
    with pytest.raises(UserError, match=r"device: 'cdua' is unknown\. Did you mean 'cuda'"):
        Rewriter(STORED_SEARCH, device="cdua")
    transfer_arguments = ["transfer", str(STORED_SEARCH), "--to", "positive"]
    score_arguments = [
        "score",
        str(small_corpus_directory / "test"),
        "--data",
        str(small_corpus_directory),
    ]
    score_arguments += ["--language-model", tiny_language_model]
    for arguments in (transfer_arguments, score_arguments):
        assert CliRunner().invoke(app, [*arguments, "--device", "cpu"]).exit_code == 0
        assert CliRunner().invoke(app, [*arguments, "--device", "tpu"]).exit_code == 2
        with pytest.raises(UserError, match="GPU"):
            CliRunner().invoke(app, [*arguments, "--device", "cuda"], catch_exceptions=False)
