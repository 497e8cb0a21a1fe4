"""Access to the models and searches that commit b3fd214 wrote. See fixtures/generate.py."""

import json
import lzma
import shutil
from pathlib import Path

import tst_search

RELEASE_DIRECTORY = Path(__file__).resolve().parents[1] / "fixtures" / "release-b3fd214"
CORPUS = RELEASE_DIRECTORY / "corpus"
SEARCH_SPACE = RELEASE_DIRECTORY / "space.yaml"
PATH_PLACEHOLDER = "/FIXTURES"  # stands for RELEASE_DIRECTORY in stored paths


def read_json(path):
    """Parse the JSON file at `path`, which is absolute or relative to RELEASE_DIRECTORY."""
    return json.loads((RELEASE_DIRECTORY / path).read_text())


def copy_fixture(name, destination):
    """Copy a fixture such as `searches/finished` to `destination`, as the release wrote it."""
    shutil.copytree(RELEASE_DIRECTORY / name, destination)
    for path in [*destination.rglob("*.json"), *destination.rglob("*.yaml")]:
        path.write_text(path.read_text().replace(PATH_PLACEHOLDER, str(RELEASE_DIRECTORY)))
    for path in [*destination.rglob("*.xz")]:
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))
        path.unlink()
    return destination


def assert_exact_rewrites(model_directory, expected_rewrites, **options):
    """`expected_rewrites` maps each target style to its sources, and each source to its rewrite."""
    rewriter = tst_search.Rewriter(model_directory, **options)
    for style, expected in expected_rewrites.items():
        assert sum(source != rewrite for source, rewrite in expected.items()) >= 8
        rewrites = rewriter.transfer([*expected], to=style)
        assert dict(zip(expected, rewrites, strict=True)) == expected
