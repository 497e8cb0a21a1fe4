"""Conditional settings, reserved names, model paths and the size of error messages."""

import sys
from dataclasses import dataclass, make_dataclass
from itertools import product

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from toy_generators import TinyAutoregressive, TinySettings
from tst_search import UserError, plan
from tst_search.space import load_space
from tst_search.space.yaml_loader import parse_assignments


@dataclass(frozen=True, kw_only=True)
class ConditionalSettings(TinySettings):
    depth: int = 0
    dropout: float = 0.0
    activation: str | None = None
    gain: int = 1

    def get_unused_keys(self):
        return set() if self.depth > 1 and self.dropout > 0.7 else {"activation", "gain"}


class ConditionalGenerator(TinyAutoregressive):
    settings_class = ConditionalSettings


CONDITIONAL = {"generator": f"{__name__}:ConditionalGenerator"}


def create_value_lists(**choices):
    return st.fixed_dictionaries(
        {
            key: st.lists(st.sampled_from(values), min_size=1, max_size=3, unique=True)
            for key, values in choices.items()
        }
    )


def test_key_that_deactivates_itself_is_searched():
    values = {"generator": "style_transformer", "final_temperature": ["none", 0.5, 0.1]}
    space = load_space(values)
    temperatures = [
        space.get_config(point).to_dict().get("final_temperature") for point in space.iter_points()
    ]
    assert temperatures == [None, 0.5, 0.1] and plan(values).configurations == 3


@settings(max_examples=40)
@given(
    create_value_lists(
        temperature=[1.0, 0.5], final_temperature=[None, 1.0, 0.5], temperature_steps=[10, 20]
    ).map(lambda lists: ({"generator": "style_transformer"}, lists))
    | create_value_lists(
        depth=[0, 1, 2], dropout=[0.0, 0.8], activation=[None, "relu"], gain=[1, 2]
    ).map(lambda lists: (CONDITIONAL, lists))
)
def test_points_match_the_deduplicated_cartesian_product(case):
    generator, lists = case
    space = load_space(generator | lists)
    points = [dict(zip(lists, values, strict=True)) for values in product(*lists.values())]
    expected_keys = {space.get_config(point).key for point in points}
    assert sorted(space.get_config(point).key for point in space.iter_points()) == sorted(
        expected_keys
    )
    assert space.count_configurations() == len(expected_keys)


def test_range_is_searched_if_its_midpoint_deactivates_a_key():
    temperatures = {"temperature": 1, "final_temperature": {"low": 0.5, "high": 1.5}}
    assert plan({"generator": "style_transformer"} | temperatures).ranges == ["final_temperature"]
    values = CONDITIONAL | {"depth": 2, "dropout": {"low": 0, "high": 1}}
    space = load_space(values | {"activation": ["relu", "gelu"]})
    assert [point["activation"] for point, _ in space.categorical_combinations] == ["relu", "gelu"]
    values = CONDITIONAL | {"depth": {"low": 0, "high": 2}, "dropout": 0.8, "gain": [1, 2]}
    assert load_space(values).count_configurations() == 4


def test_large_non_controlling_range_is_within_the_combination_limit():
    assert (
        load_space(CONDITIONAL | {"depth": {"low": 1, "high": 50_000}}).count_configurations()
        == 50_000
    )


@pytest.mark.parametrize(
    ("name", "description"),
    [("learning_rate", "training loop setting"), ("seed", "search option"), ("ablate", "search")],
)
def test_generator_field_with_reserved_name_is_rejected(name, description, monkeypatch):
    settings_class = make_dataclass(
        "Shadowing", [(name, float, 1.0)], bases=(TinySettings,), frozen=True, kw_only=True
    )
    generator = type("Shadowing", (TinyAutoregressive,), {"settings_class": settings_class})
    monkeypatch.setattr(sys.modules[__name__], "Shadowing", generator, raising=False)
    with pytest.raises(UserError, match=f"'{name}' of Shadowing .* shadows the {description}"):
        load_space({"generator": f"{__name__}:Shadowing"})


@pytest.mark.parametrize("key", ["period", "data", "constraints", "generator", "language_model"])
def test_error_message_abbreviates_nested_aliases(key, tmp_path):
    value = "&level0 [2, 2]"
    for level in range(1, 30):
        value = f"&level{level} [{value}{f', *level{level - 1}' * 7}]"
    (tmp_path / "space.yaml").write_text(f"{key}: {value}")
    with pytest.raises(UserError, match=f"^{key}: expected") as error_info:
        load_space(tmp_path / "space.yaml")
    assert len(str(error_info.value)) < 120


@pytest.mark.parametrize("text", ["[1,2]", "[100,200,300]", "[1,2, 3]", "[0,10]", "[1, 500]"])
def test_numeric_list_parses_without_spaces(text):
    space = load_space(parse_assignments([f"warmup_steps={text}"]))
    assert list(space.dimensions["warmup_steps"].values) == yaml.safe_load(text)


def test_none_is_a_valid_style_name():
    reader_options = load_space(
        {"styles": ["none", "mild"], "literal_values": "None"}
    ).options.reader_keywords
    assert reader_options == {"styles": ("none", "mild"), "literal_values": ("None",)}


def test_default_only_validates_only_the_default_configuration():
    with pytest.raises(UserError, match="with period 2"):
        load_space("demo", {"epochs": 3})
    space = load_space("demo", {"epochs": 3}, default_only=True).apply_corpus_defaults(
        {"min_count": 2}
    )
    assert (space.count_configurations(), space.get_config({}).name) == (1, "rec-class-bt p1 cnn")
    with pytest.raises(UserError, match="with period 1"):
        load_space("demo", {"epochs": 2}, default_only=True)


@pytest.mark.parametrize(
    ("key", "other_values"),
    [
        ("language_model", {}),
        ("english_language_model", {"data": "demo"}),
        ("meaning_model", {}),
        ("bert_model", {"classifiers": "bert"}),
        ("polish_model", {"decoding": "polished"}),
        ("pretrained", {"generator": "bert"}),
    ],
)
def test_model_path_is_relative_to_the_space_file_or_working_directory(
    key, other_values, tmp_path, monkeypatch
):
    for directory in ("project/weights", "weights"):
        (tmp_path / directory).mkdir(parents=True)
    path = tmp_path / "project" / "space.yaml"
    path.write_text(yaml.safe_dump(other_values | {key: "weights"}))
    monkeypatch.chdir(tmp_path)
    assert str(tmp_path / "project" / "weights") in plan(path).models
    assert str(tmp_path / "weights") in plan(path, overrides={key: "weights"}).models
    assert "owner/weights" in plan(path, overrides={key: "owner/weights"}).models


def test_stored_search_keeps_relative_model_paths(tmp_path, monkeypatch):
    for directory in ("first", "second", "none"):
        (tmp_path / directory).mkdir()
    monkeypatch.chdir(tmp_path)
    stored_values = {"classifiers": "bert", "bert_model": ["first", "second"]}
    space = load_space(stored_values | {"meaning_model": "none"})
    assert space.options.meaning_model is None
    assert space.get_config({}).trainer.bert_model == str(tmp_path / "first")
    assert space.restore_model_paths(stored_values).get_config({}).trainer.bert_model == "first"
    assert space.restore_model_paths({"bert_model": "second"}) is space
