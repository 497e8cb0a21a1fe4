from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tst_search import UserError, plan
from tst_search.evaluation.semantic_similarity import MINILM
from tst_search.space import load_space
from tst_search.space.yaml_loader import list_bundled_spaces, parse_assignments

ORDERS = ["-".join(order) for order in permutations(["rec", "bt", "class"])] + ["together"]


def test_loss_sequentiality_grid_has_57_configurations():
    grid = {"loss_order": ORDERS, "period": [1, 2, 3], "classifiers": ["cnn", "bert", "cnn+bert"]}
    search_plan = plan(grid)
    assert search_plan.configurations == 57
    assert search_plan.models == [
        "openai-community/gpt2",
        "google/bert_uncased_L-2_H-128_A-2",
        MINILM,
    ]


@pytest.mark.parametrize(
    ("first_values", "second_values"),
    [
        ({"loss_order": "together", "period": 1}, {"loss_order": "class+rec+bt", "period": 3}),
        ({"classifiers": "cnn+bert"}, {"classifiers": "BERT + cnn"}),
        (
            {"loss_order": "rec-bt", "classifiers": "bert"},
            {"loss_order": "REC-BT", "class_weight": 9},
        ),
        ({"n_d": 1}, {"n_d": 7}),
        ({"learning_rate": 1}, {"learning_rate": "1e0"}),
    ],
)
def test_equivalent_settings_have_the_same_config_key(first_values, second_values):
    assert (
        load_space(first_values).get_config({}).key == load_space(second_values).get_config({}).key
    )


def create_sublists(values):
    return st.lists(st.sampled_from(values), min_size=1, max_size=3, unique=True)


@settings(max_examples=25)
@given(
    st.fixed_dictionaries(
        {
            "loss_order": create_sublists([*ORDERS, "rec", "rec-bt", "rec-bt+class"]),
            "period": create_sublists([1, 2, 3]),
            "classifiers": create_sublists(["none", "bert"]).map(lambda names: ["cnn", *names]),
            "discriminator": create_sublists(["none", "conditional"]),
            "n_f": create_sublists([1, 2]),
            "bt_weight": create_sublists([0.1, 0.2]),
        }
    )
)
def test_counted_configurations_are_distinct_and_round_trip(values):
    space = load_space(values)
    configs = [space.get_config(point) for point in space.iter_points()]
    assert len({config.key for config in configs}) == len(configs) == space.count_configurations()
    assert all(
        load_space(config.to_dict()).get_config({}).key == config.key for config in configs[:3]
    )


def test_default_is_first_choice_or_range_midpoint(tmp_path):
    (tmp_path / "space.yaml").write_text(
        "data: corpus\nperiod: [2, 1]\nlearning_rate: {low: 1e-4, high: 1e-2, log: true}\n"
        "layers: {low: 1, high: 5}\nbt_weight: {low: 0.5, high: 1}\ndiscriminator: None\n"
    )
    space = load_space(tmp_path / "space.yaml")
    config_values = space.get_config({}).to_dict()
    assert [config_values[key] for key in ("period", "learning_rate", "layers", "bt_weight")] == [
        2,
        1e-3,
        3,
        0.75,
    ]
    assert space.options.data == str(tmp_path / "corpus")


def test_budget_override_resets_both_limits():
    options = load_space("yelp-cpu", {"trials": 3}).options
    assert (options.trials, options.time_limit_seconds) == (3, None)
    options = load_space("yelp-cpu", parse_assignments(["time=1h 30m"])).options
    assert (options.trials, options.time_limit_seconds) == (None, 5400)


@pytest.mark.parametrize("name", ["demo", "yelp-cpu", "yelp-gpu"])
def test_space_searches_order_period_classifiers_and_discriminator(name):
    space = load_space(name)
    assert {
        "loss_order",
        "period",
        "classifiers",
        "discriminator",
    } <= space.searched_dimensions.keys()


@pytest.mark.parametrize("name", [n for n in list_bundled_spaces() if "seq2seq" not in n])
def test_bundled_space_default_uses_all_three_losses(name):
    extra_losses = {"distil"} if name == "yelp-best" else set()
    assert (
        load_space(name).get_config({}).trainer.entry_steps.keys()
        == {"rec", "bt", "class"} | extra_losses
    )


def test_loss_sequentiality_space_matches_the_paper():
    search_plan, config = (
        plan("loss-sequentiality"),
        load_space("loss-sequentiality").get_config({}),
    )
    assert search_plan.configurations == 57
    assert search_plan.models == ["openai-community/gpt2", "google-bert/bert-base-uncased", MINILM]
    assert search_plan.memory_gb > plan("bert-cpu").memory_gb
    assert config.name == "bert rec-bt-class p3 cnn+bert"
    expected = {"learning_rate": 5e-6, "batch_size": 8, "epochs": 20, "relaxation": "gumbel"}
    expected |= {"train_sentences": 35_000, "max_words": 15, "class_on_reconstruction": True}
    assert expected.items() <= config.to_dict().items()
    assert config.trainer.steps_per_epoch * 8 == 35_000


def test_style_transformer_spaces_match_the_paper():
    assert plan("style-transformer").configurations == 2
    config = load_space("style-transformer").get_config({})
    assert config.trainer.entry_steps == {"rec": 0, "bt": 500, "class": 500}
    expected = {"width": 256, "layers": 4, "batch_size": 128, "n_d": 10, "n_f": 5, "clip_norm": 5}
    expected |= {"rec_weight": 0.25, "bt_weight": 0.5, "class_weight": 1, "learning_rate": 1e-4}
    assert expected.items() <= config.to_dict().items()

    space = load_space("style-transformer-ablation")
    rows = ["rec-bt+class p1 {}", "bt+class {}", "rec-class p1 {}", "rec-bt p1"]
    rows += ["rec-bt+class p1 {} real-only", "rec-bt+class p1 {} generated-only"]
    expected_names = {
        row.format(discriminator) for row in rows for discriminator in ("conditional", "multiclass")
    }
    actual_names = [space.get_config(point).name for point in space.iter_points()]
    assert sorted(actual_names) == sorted(f"style_transformer {name}" for name in expected_names)


def test_generator_override_drops_the_previous_generator_keys():
    assert "decoding" not in load_space("demo", {"generator": "bert"}).get_config({}).to_dict()
    with pytest.raises(UserError, match="belongs to generator: editor"):
        load_space("demo", {"generator": "bert", "decoding": "greedy"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("los_order: together", "'los_order' is not a key.*'loss_order'"),
        ("loss_order: [together, rec-clas]", "names 'clas'.*'class'"),
        ("loss_order: rec-rec", "names 'rec' twice"),
        ("classifiers: cnn+bret", "'bret' is unknown.*'bert'"),
        ("discriminator: multi-class", "'multiclass'"),
        ("classifiers: none", "needs a critic"),
        ("generator: editer", "'editor'"),
        ("generator: nowhere:Model", "cannot load"),
        ("period: 1\nperiod: 2", "line 2: 'period' is set twice"),
        ("period: [1, 9]", "enters in epoch 19, but epochs is 8"),
        ("period: [1, 3]\nepochs: [8, 4]", "enters in epoch 7, but epochs is 4"),
        ("period: []", "the list is empty"),
        ("period: 1.5", "expected an integer"),
        ("epochs: true", "expected an integer"),
        ("learning_rate: 0,01", "decimal with a point"),
        ("learning_rate: nan", "finite"),
        ("learning_rate: {low: 1, hihg: 2}", "'high'"),
        ("learning_rate: {low: 2, high: 1}", "is greater than high"),
        ("weight_decay: {low: 0, high: 1, log: true}", "log range"),
        ("loss_order: {low: 1, high: 2}", "not a number"),
        ("width: [64, 60]", "multiple of 8"),
        ("trials: [1, 2]", "trials: expected an integer"),
        ("time: soon", "such as 90s"),
        ("ablate: [period]", "'period' must have a list of values"),
        ("judge: fastext", "'fasttext'"),
        ("gpus: 2", "one GPU at most"),
        ("class_entry: [1, 8]", "with class_entry 8.*enters in epoch 9"),
        ("objective: gm4h4", "'gm4_h4'"),
        ("constraints: sta = 90", "as in 'sta >= 90'"),
        ("constraints: [stay >= 90]", "'sta'"),
        ("sampler: gird", "'grid'"),
        ("extra_losses: brevity", "expected module:function"),
        ("extra_losses: toy_generators:nothing", "cannot load"),
        ("extra_losses: toy_generators:rec", "is taken"),
        ("period: [1", "line 1"),
        ("steps_per_epoch: [500, 1,500]", "'1,500' could be one number or two"),
        ("weight_decay: [0,5, 1,5]", "'0,5' could be one number or two"),
        ("warmup_steps: [1,000]", "'1,000' could be one number or two"),
        ("steps_per_epoch: 2.000", "'2.000' is ambiguous"),
        ("trials:\xa05\nperiod: 1", "Line 1 has a no-break space"),
        ("language_model: kenlm.", "Did you mean 'kenlm'"),
        ("meaning_model: \uff4e\uff4f\uff4e\uff45", "Did you mean 'none'"),
        ("bert_model:", "bert_model: the value is empty"),
        ("", "not a space"),
    ],
)
def test_invalid_space_raises_a_specific_error(text, message, tmp_path):
    (tmp_path / "space.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_space(tmp_path / "space.yaml")


@pytest.mark.parametrize(
    ("values", "name", "entries"),
    [
        ({"rec_entry": 0, "bt_entry": 2, "class_entry": 4}, "rec-bt-class p2 cnn", (0, 2, 4)),
        ({"rec_entry": 3, "bt_entry": 3, "class_entry": 3}, "together cnn", (0, 0, 0)),
        ({"rec_entry": 6, "bt_entry": 1, "class_entry": 2}, "bt-class-rec e0,1,5 cnn", (5, 0, 1)),
        ({"loss_order": "together", "class_entry": 3}, "rec+bt-class p3 cnn", (0, 0, 3)),
        ({"loss_order": "rec-bt-class", "class_entry": 5}, "rec-bt-class e0,1,5 cnn", (0, 1, 5)),
    ],
)
def test_entry_keys_override_the_loss_order(values, name, entries):
    config = load_space(values).get_config({})
    assert config.name == name
    assert config.trainer.entry_epochs == dict(zip(["rec", "bt", "class"], entries, strict=True))
    assert load_space(config.to_dict()).get_config({}).key == config.key


def test_equivalent_entry_epochs_are_counted_once():
    ranges = {f"{name}_entry": {"low": 0, "high": 3} for name in ("rec", "bt", "class")}
    assert load_space(ranges).count_configurations() == 4**3 - 3**3  # those with a loss at 0


def test_custom_loss_has_a_searchable_order_and_weight():
    space = load_space(
        {
            "extra_losses": ["toy_generators:brevity"],
            "loss_order": ["rec-brevity-class-bt", "together", "rec+bt+class"],
            "brevity_weight": [0.5, 2],
        }
    )
    configs = [space.get_config(point) for point in space.iter_points()]
    assert [len(config.trainer.entry_epochs) for config in configs] == [4, 4, 4, 4, 3]
    assert (
        configs[0].trainer.entry_epochs["brevity"] == 1
        and configs[1].to_dict()["brevity_weight"] == 2
    )
    assert configs[-1].key == load_space({"loss_order": "together"}).get_config({}).key
    assert all(load_space(config.to_dict()).get_config({}).key == config.key for config in configs)
