import inspect
import re
from pathlib import Path

import pytest
import yaml

import tst_search
from tst_search.modeling.generator import BUNDLED_GENERATORS
from tst_search.space import load_space
from tst_search.space.keys import STRUCTURE_KEYS, get_setting_keys
from tst_search.space.options import OPTION_FIELDS

DOCS = Path(__file__).parents[2] / "docs"


def test_every_key_is_documented():
    text = "".join((DOCS / f"{page}.md").read_text() for page in ("spaces", "editor", "generators"))
    keys = [*get_setting_keys(list(BUNDLED_GENERATORS)), *OPTION_FIELDS, *STRUCTURE_KEYS]
    assert [key for key in keys if not re.search(f"`{key}[`:]", text)] == []


def test_the_example_space_loads():
    example = re.search(r"```yaml\n(.*?)```", (DOCS / "spaces.md").read_text(), re.DOTALL)[1]
    assert load_space(yaml.safe_load(example)).count_configurations() == (2 * 3 + 1) * 11


@pytest.mark.parametrize("name", tst_search.__all__)
def test_the_api_reference_has_each_public_name_and_parameter(name):
    reference, value = (DOCS / "api.md").read_text(), getattr(tst_search, name)
    if not (inspect.isfunction(value) or name == "Rewriter"):
        assert f"`{name}`" in reference
        return
    documented = re.search(rf"^{name}\((.*)\)$", reference, re.MULTILINE)[1]
    names = [re.sub(r"^\*+|=.*", "", part) for part in documented.split(", ") if part != "*"]
    assert names == list(inspect.signature(value).parameters)


@pytest.mark.parametrize(
    "page", [*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")], ids=lambda p: p.name
)
def test_relative_links_resolve(page):
    def list_anchors(path):
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}

    broken_links = []
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{name}#{anchor}")
    assert broken_links == []
