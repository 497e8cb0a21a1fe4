"""`when`, and define-by-run functions."""

from itertools import product

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tst_search import UserError
from tst_search.space import load_space

CHOICES = {"period": [1, 2], "discriminator": ["none", "multiclass"], "batch_size": [8, 16]}
RULES = st.fixed_dictionaries(
    {
        "if": st.sampled_from(
            [{"period": 1}, {"discriminator": "multiclass"}, {"period": [2], "batch_size": 16}]
        ),
        "set": st.sampled_from([{"n_d": [1, 2]}, {"epochs": 7}, {"epochs": [6, 9], "n_d": 3}]),
    }
)


def list_keys(space):
    return [space.get_config(point).key for point in space.iter_points()]


@settings(max_examples=25)
@given(st.lists(RULES, max_size=3))
def test_when_and_the_equivalent_function_give_the_same_configurations(rules):
    def to_list(value):
        return value if isinstance(value, list) else [value]

    def suggest_settings(trial):
        values = {key: trial.suggest_categorical(key, choices) for key, choices in CHOICES.items()}
        conditional = {}
        for rule in rules:
            if all(values[key] in to_list(expected) for key, expected in rule["if"].items()):
                conditional |= rule["set"]
        return values | {
            key: trial.suggest_categorical(f"{key} {choices}", to_list(choices))
            for key, choices in conditional.items()
        }

    declared, function = load_space(CHOICES | {"when": rules}), load_space(suggest_settings)
    assert sorted(list_keys(declared)) == sorted(list_keys(function))
    for space, (source, point) in product(
        [declared, function], [(s, [*s.iter_points()][-1]) for s in (declared, function)]
    ):
        config = source.get_config(point)
        assert space.count_configurations() == len(set(list_keys(declared)))
        assert space.get_config(space.find_point(config.to_dict())) == config


def test_yelp_gpu_searches_a_learning_rate_for_each_generator():
    space = load_space("yelp-gpu")
    for generator, paper_rate in (("bert", 5e-6), ("style_transformer", 1e-4)):
        assert space.get_config({"generator": generator}).trainer.learning_rate == paper_rate
        for overrides, rate in (({}, paper_rate), ({"learning_rate": 0.5}, 0.5)):
            narrowed = load_space(
                "yelp-gpu", {"generator": generator} | overrides, default_only=True
            )
            assert narrowed.get_config({}).trainer.learning_rate == rate
    assert "learning_rate" in space.continuous_keys


def test_an_override_replaces_the_values_of_an_initial_trial_that_it_excludes():
    initial_trials = {"initial_trials": [{"epochs": 9, "period": 2}]}
    for values, overrides, expected in (
        (initial_trials, {"epochs": 7, "period": [1, 2]}, (7, 2)),
        ({}, {"epochs": 7} | initial_trials, (9, 2)),
    ):
        [(_, config)] = load_space(values, overrides).initial_trials
        assert (config.trainer.epochs, config.trainer.period) == expected


def test_a_range_in_one_branch_leaves_the_other_its_shared_prefixes():
    rule = {"if": {"batch_size": 16}, "set": {"learning_rate": {"low": 1e-3, "high": 1e-2}}}
    space = load_space({"batch_size": [8, 16], "period": [1, 2], "when": [rule]})
    assert space.get_branch_epochs(space.get_config({"batch_size": 8})) == [1, 2]
    assert space.get_branch_epochs(space.get_config({"batch_size": 16})) == []


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"if": {"period": 3}, "set": {"epochs": 9}}, "rule 1: period is never '3'"),
        ({"if": {"generator": "edtor"}, "set": {"epochs": 9}}, "Did you mean 'editor'"),
        ({"if": {"n_d": 1}, "set": {"epochs": 9}}, "neither the space nor an earlier rule"),
        ({"if": {"bt_weight": 0.5}, "set": {"epochs": 9}}, "continuous range of bt_weight"),
        ({"if": {"period": 1}, "then": {"epochs": 9}}, "'if' and 'set'"),
        ({"if": {"period": 1}, "set": {"epoch": 9}}, "Did you mean 'epochs'"),
        ({"if": {"period": 1}, "set": {"trials": 9}}, "applies to the whole search"),
        ({"if": {"period": 1}, "set": {"period": 2}}, "after an 'if' has tested it"),
        ({"if": {"period": 2}, "set": {"epochs": [9, 3]}}, "but epochs is 3"),
        ({"if": {"generator": "bert"}, "set": {"decoding": "greedy"}}, "not a key of generator"),
    ],
)
def test_an_invalid_rule_is_named(rule, message):
    values = {
        "generator": ["editor", "bert"],
        "period": [1, 2],
        "bt_weight": {"low": 0.1, "high": 1},
    }
    with pytest.raises(UserError, match=message):
        load_space(values | {"when": [rule]})


def test_a_function_is_probed_for_its_models_ranges_and_options():
    def suggest_settings(trial):
        assert isinstance(trial, optuna.Trial)
        weight = trial.suggest_float("weight", 0.0, 1.0)
        period = trial.suggest_int("period", 1, 5, step=2)
        if period == 5:
            raise optuna.TrialPruned
        critics = {"classifiers": "bert", "bert_model": "my/bert"} if weight > 0.9 else {}
        return {"period": period, "class_weight": 0.1 + weight, "seeds": 2, **critics}

    space = load_space(suggest_settings, {"batch_size": 8})
    assert "my/bert" in space.list_pretrained_models() and "class_weight" in space.continuous_keys
    assert (space.options.seeds, space.get_config({}).trainer.batch_size) == (2, 8)
    assert {config.trainer.period for config in space.representative_configs} == {1, 3}
    assert not space.is_finite


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda trial: trial.suggest_float("x", 0, 1), "must return a dict of settings, not float"),
        (lambda trial: {"perod": trial.suggest_int("p", 1, 2)}, "Did you mean 'period'"),
        (lambda trial: {"period": trial.suggest_int("p", 1, 4)}, r"with \{'p': 4\}: epochs"),
        (lambda trial: {"period": [1, 2]}, "period: expected an integer"),
        (lambda trial: {"seeds": trial.suggest_int("seeds", 1, 2)}, "cannot vary"),
        (
            lambda t: {"period": t.suggest_categorical("p", [1, t.suggest_int("last", 2, 3)])},
            "'p' is suggested from both",
        ),
    ],
)
def test_an_invalid_function_is_named(function, message):
    with pytest.raises(UserError, match=message):
        load_space(function)
