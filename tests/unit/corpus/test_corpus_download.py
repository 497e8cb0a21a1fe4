import logging
import shutil
import tarfile
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from corpus_files import make_sentences, write_files
from tst_search import UserError, load_corpus
from tst_search.corpus import locate_data
from tst_search.corpus.datasets.download import MIRROR_VARIABLE, prepare_corpus_directory


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Return a context manager that serves a directory on loopback. Outside it, downloads fail."""
    monkeypatch.setenv("TST_SEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.chdir(tmp_path)

    @contextmanager
    def serve(directory):
        handler = partial(SimpleHTTPRequestHandler, directory=directory)
        with HTTPServer(("127.0.0.1", 0), handler) as server:
            monkeypatch.setenv(MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}/")
            Thread(target=server.serve_forever, args=(0.01,)).start()
            try:
                yield
            finally:
                server.shutdown()

    with serve(tmp_path):
        pass
    return serve


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_yelp_is_built_exactly_and_then_needs_no_network(mirror, public_data, caplog):
    with mirror(public_data / "upstream"), caplog.at_level(logging.INFO):
        corpus = load_corpus("yelp")
    assert (corpus.name, corpus.train_digest) == ("yelp", "27896373cd06d07c")
    assert "file 16 of 16" in caplog.text
    (prepare_corpus_directory("yelp") / "train.0").write_text("changed\n")
    assert read_files(prepare_corpus_directory("yelp")) == read_files(public_data / "yelp")


def test_download_error_lists_files_for_manual_installation(mirror, public_data, tmp_path):
    with pytest.raises(UserError, match=f"Cannot download.*\n.*{MIRROR_VARIABLE}") as error:
        prepare_corpus_directory("yelp")
    _, advice, *names = str(error.value).split("\n")
    downloads = tmp_path / "cache" / "downloads"
    assert f"{downloads}/PATH" in advice
    for name in map(str.strip, names):
        (downloads / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(public_data / "upstream" / name, downloads / name)
    assert read_files(prepare_corpus_directory("yelp")) == read_files(public_data / "yelp")


def test_file_with_wrong_checksum_is_rejected_and_not_cached(mirror, tmp_path):
    with mirror(tmp_path), pytest.raises(UserError, match="not found") as error:
        prepare_corpus_directory("yelp")
    name = str(error.value).split("\n")[2].strip()
    with (
        mirror(write_files(tmp_path / "mirror", {name: "wrong"})),
        pytest.raises(UserError, match="SHA-256"),
    ):
        prepare_corpus_directory("yelp")
    assert not (tmp_path / "cache" / "downloads" / name).exists()
    write_files(tmp_path / "cache" / "downloads", {name: "wrong"})
    with pytest.raises(UserError, match=r"SHA-256.*Delete it"):
        prepare_corpus_directory("yelp")


def test_local_yelp_directory_takes_precedence(mirror, tmp_path):
    assert locate_data("yelp", tmp_path) == "yelp"
    write_files(
        tmp_path / "yelp", {f"{s}.txt": make_sentences(s, 20) for s in ("formal", "informal")}
    )
    assert locate_data("yelp", tmp_path) == str(tmp_path / "yelp")
    assert load_corpus("yelp").styles == ("formal", "informal")


@pytest.fixture(scope="module")
def full_upstream(public_data, tmp_path_factory):
    if not (archive_path := public_data / "full-corpora.tar.xz").exists():
        pytest.skip(f"{archive_path} is absent")
    directory = tmp_path_factory.mktemp("upstream")
    with tarfile.open(archive_path) as archive:
        archive.extractall(directory)
    return shutil.copytree(
        public_data / "upstream", directory, dirs_exist_ok=True, copy_function=shutil.copyfile
    )


@pytest.mark.parametrize(
    ("name", "train_count", "test_count", "reference_file_count"),
    [("yelp-full", 443_259, 1000, 8), ("amazon", 554_997, 1000, 2), ("imdb", 366_466, 2000, 0)],
)
def test_a_full_corpus_has_its_published_size(
    mirror, full_upstream, name, train_count, test_count, reference_file_count
):
    with mirror(full_upstream):
        prepare_corpus_directory(name)
    directory = prepare_corpus_directory(name)

    def count_lines(pattern):
        return sum(path.read_bytes().count(b"\n") for path in directory.glob(pattern))

    assert (count_lines("train.*"), count_lines("test.*")) == (train_count, test_count)
    assert len([*directory.glob("reference*")]) == reference_file_count
    assert locate_data(name, directory) == name
