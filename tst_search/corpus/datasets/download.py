"""The public corpora: downloaded from pinned commits, verified, and built in the cache."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from tst_search.corpus.datasets import sources
from tst_search.corpus.readers.lines import check_readable, write_lines
from tst_search.errors import UserError
from tst_search.storage.atomic_io import make_directory
from tst_search.storage.cache import get_cache_directory, get_cached_file, handle_full_disk

log = logging.getLogger(__name__)

MIRROR_VARIABLE = "TST_SEARCH_MIRROR"
_DEFAULT_BASE_URL = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 20  # for each blocking socket operation
_MAX_DOWNLOAD_BYTES = 21_000_000  # the largest file is 20.3 MB

LinesByName = dict[str, list[str]]


def _rename_files(lines_by_path: LinesByName) -> LinesByName:
    """Return the published files, by their names in the standard layout."""
    return {
        path.rpartition("/")[2].removeprefix("sentiment."): lines
        for path, lines in lines_by_path.items()
    }


def _build_small_yelp(lines_by_path: LinesByName) -> LinesByName:
    """Train on Shen's dev and test files. They contain Li's test set, which is removed."""
    shen_files = _rename_files({path: lines_by_path.pop(path) for path in sources.SHEN_YELP})
    files = _rename_files(lines_by_path)
    train = [shen_files[f"dev.{style}"] + shen_files[f"test.{style}"] for style in (0, 1)]
    excluded_lines = set(train[0]).intersection(train[1]).union(*files.values())
    for style, lines in enumerate(train):
        files[f"train.{style}"] = [
            line for line in dict.fromkeys(lines) if line not in excluded_lines
        ]
    return files


def _build_amazon(lines_by_path: LinesByName) -> LinesByName:
    """Put the references, which are published in another order, in that of the test sentences."""
    files = _rename_files(lines_by_path)
    for style in (0, 1):
        rows = (line.split("\t") for line in files.pop(f"reference.{style}"))
        rewrites = {source.strip(): rewrite for source, rewrite in rows}
        files[f"reference0.{style}"] = [rewrites[line.strip()] for line in files[f"test.{style}"]]
    return files


@dataclass(frozen=True)
class PublicCorpus:
    """How to build a corpus in the standard layout."""

    checksums: dict[str, str]  # the SHA-256 of each published file, by its path
    directory_checksum: str  # of the built files
    build_files: Callable[[LinesByName], LinesByName] = _rename_files


_YELP_HELD_OUT = sources.LI_YELP_HELD_OUT | sources.LUO_YELP
PUBLIC_CORPORA = {
    "yelp": PublicCorpus(
        sources.SHEN_YELP | _YELP_HELD_OUT,
        "fd2fc326f712da597c5e37ca45c171661c6b4721fdb6a402c38b7c0cd0503afb",
        _build_small_yelp,
    ),
    "yelp-full": PublicCorpus(
        sources.LI_YELP_TRAIN | _YELP_HELD_OUT,
        "6e86e7d233e50f21784ecc17f33957c9448bef4f201d5b73b4265a95bbd9b5b6",
    ),
    "amazon": PublicCorpus(
        sources.LI_AMAZON,
        "fa3f201a5d663c86fdbb179eada73ff6d917fa5bbf7372e2ec95aeb623bcc666",
        _build_amazon,
    ),
    "imdb": PublicCorpus(
        sources.DAI_IMDB, "7e3da54bf2369fd19883d60ec897c742e595e0d9fef8e613443d1d2b571dddd8"
    ),
}


def needs_download(name: str) -> bool:
    """Return whether `name` is a public corpus that has not been built in the cache."""
    return name in PUBLIC_CORPORA and not (get_cache_directory() / "corpora" / name).is_dir()


def prepare_corpus_directory(name: str) -> Path:
    """Return the cache directory of the corpus `name`, building it if it is missing or modified.

    Raises:
        UserError: A download fails, a checksum differs, or the directory contains other files.
    """
    corpus, directory = PUBLIC_CORPORA[name], get_cache_directory() / "corpora" / name
    if _hash_directory(directory) != corpus.directory_checksum:
        with handle_full_disk(directory):
            lines_by_path = {path: _read_source_lines(name, path) for path in corpus.checksums}
            for file_name, lines in corpus.build_files(lines_by_path).items():
                write_lines(make_directory(directory) / file_name, lines)
        if _hash_directory(directory) != corpus.directory_checksum:
            raise UserError(
                f"{directory} contains files that are not part of the corpus: remove them."
            )
    return directory


def _hash_directory(directory: Path) -> str:
    paths = sorted(path for path in directory.glob("[!.]*") if path.is_file())
    return sha256(b"".join(sha256(path.read_bytes()).digest() for path in paths)).hexdigest()


def _read_source_lines(corpus_name: str, path: str) -> list[str]:
    local_path = get_cached_file(f"downloads/{path}", partial(_download_file, corpus_name, path))
    with check_readable(local_path):
        content = local_path.read_bytes()
    advice = "Delete it, or replace it with the published file."
    _verify_checksum(content, PUBLIC_CORPORA[corpus_name].checksums[path], str(local_path), advice)
    text = content.decode("gbk" if path == sources.GBK_ENCODED_PATH else "utf-8")
    return text.removesuffix("\n").split("\n")


def _download_file(corpus_name: str, path: str) -> bytes:
    checksums = PUBLIC_CORPORA[corpus_name].checksums
    url = f"{(os.environ.get(MIRROR_VARIABLE) or _DEFAULT_BASE_URL).rstrip('/')}/{path}"
    file_number = [*checksums].index(path) + 1
    log.info("Downloading %s, file %d of %d: %s", corpus_name, file_number, len(checksums), url)
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            content: bytes = response.read(_MAX_DOWNLOAD_BYTES)
    except (OSError, HTTPException, ValueError) as error:
        download_directory = get_cache_directory() / "downloads"
        missing_paths = [
            f"\n  {source}" for source in checksums if not (download_directory / source).exists()
        ]
        raise UserError(
            f"Cannot download {url}: {getattr(error, 'reason', error)}.\nSet {MIRROR_VARIABLE} to "
            f"a mirror's URL, or fetch each PATH below from {_DEFAULT_BASE_URL}/PATH on another "
            f"machine and save it as {download_directory}/PATH:{''.join(missing_paths)}"
        ) from None
    advice = f"Try again, or set {MIRROR_VARIABLE} to another mirror."
    _verify_checksum(content, checksums[path], url, advice)
    return content


def _verify_checksum(content: bytes, expected: str, location: str, advice: str) -> None:
    if (checksum := sha256(content).hexdigest()) != expected:
        raise UserError(f"{location} has the SHA-256 {checksum}, not {expected}. {advice}")
