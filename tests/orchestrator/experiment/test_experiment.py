import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from domains.datasets import DATASETS
from domains.datasets.declaration import map_legend
from domains.errors import InputError
from learning.method import MEMORIES, REGULARIZERS
from orchestrator.experiment import Experiment
from orchestrator.experiment.document import in_quotes, parse, to_yaml
from orchestrator.searches.points import Space
from tests import tiny
from tests.shared import ROOT

CLEAN = """\
classes: [background, building]
domains:
  - name: town
    path: data/town
    labels:
      "#3C1098": building
      0: background
train:
  lr: 0.001
"""


@pytest.fixture
def load(tmp_path):
    def load(text=CLEAN, *overrides):
        (tmp_path / "e.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Experiment.load(tmp_path / "e.yaml", overrides)

    return load


def test_the_offline_defaults(load, tmp_path):
    config = load(CLEAN.partition("train:")[0]).config
    train = config.train
    assert (train.optimizer, train.lr, train.batch_size, train.epochs, train.patience) == (
        "nadam",
        2e-4,
        8,
        100,
        10,
    )
    assert (config.patch.size, config.model.weights, config.method.memory.ratio) == (512, None, 0.5)
    assert config.domains[0].path == tmp_path.resolve() / "data/town"


def test_the_online_defaults(load):
    config = load(CLEAN.partition("train:")[0], "setting=online", "method=er+lwf").config
    train = config.train
    assert (train.optimizer, train.lr, train.weight_decay, train.steps_per_batch) == (
        "sgd",
        0.007,
        1e-4,
        4,
    )
    assert (config.model.arch, config.model.weights) == ("deeplabv3plus", "imagenet")
    assert (config.method.memory.size, config.method.regularizer.strength) == (800, 0.1)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("0.001", "1e-3"),
        CLEAN.replace("3C1098", "3c1098"),
        CLEAN.replace("0: back", '"0": back'),
        CLEAN + "model:\n",
        CLEAN + "seed: 0  # graine\xa0: la première,\xa0\n#\xa0fin",
        CLEAN + '# "#FFFFFF": building\n# once {#FFFFFF: building}\n',
        "x-rate: &rate {lr: 0.001}\n" + CLEAN.replace("  lr: 0.001", "  <<: *rate"),
    ],
)
def test_a_file_as_users_save_it(load, saved):
    assert load(saved).config == load().config


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            CLEAN.replace('"#3C1098"', "#3C1098"),
            'line 6: YAML takes #3C1098 for a comment.*"#3C1098"',
        ),
        (CLEAN + "seed: {#3C1098: building}\n", "line 10: YAML takes #3C1098"),
        (CLEAN + "  lr: 0.1\n", 'line 10: found duplicate key "lr"'),
        (CLEAN.replace("  lr", "\tlr"), "tabs"),
        (CLEAN.replace("  lr", "\xa0\xa0lr"), "line 9: this has a no-break space"),
        (CLEAN.replace("path: ", "path:\xa0"), "line 4: this has a no-break space"),
        (CLEAN.replace('": building', '":\xa0building'), "line 6: this has a no-break space"),
        (CLEAN.replace('": building', '": \xa0building'), "line 6: this has a no-break space"),
        (CLEAN.replace("background, ", '"background",\xa0'), "line 1: this has a no-break space"),
        (CLEAN.replace("name: town", "name: town \xa0# a"), "line 3: this has a no-break space"),
        (CLEAN + "method: keep\xa0\r\n", "line 10: this has a no-break space"),
        (CLEAN + 'name: "a"\xa0 # mine', "line 10: this has a no-break space"),
        (CLEAN + "patch: {size: 32}\xa0", "line 10: this has a no-break space"),
        (CLEAN.replace("[back", "[\xa0back"), "line 1: this has a no-break space"),
        (CLEAN.replace("  lr:", "  lr\xa0:"), "line 9: this has a no-break space"),
        (CLEAN + "name: 'a, #ff0000: b'\nseed: \x92", "line 11: .*x92' is a control character"),
        (CLEAN.replace("data/town", r'"data\0501"'), "domains.path: .*Use single quotes"),
        (CLEAN + r'name: "r\udce9g"', "name: .* is not UTF-8"),
        (CLEAN.replace("#3C1098", r"\udce9"), "domains.labels: .* is not UTF-8"),
        ("%YAML 1.3\n---\n" + CLEAN, "not valid YAML"),
        (CLEAN + "seed: !!bool x", "not valid YAML"),
        (CLEAN + "seed: !!float ''", "not valid YAML"),
        ("name: 'a, #ff0000: b'\n" + CLEAN.replace("  lr", "\tlr"), "line 10: .*tabs"),
        (CLEAN.replace("  lr", "\tlr") + "name: 'a, #ff0000: b'", "line 9: .*tabs"),
        (CLEAN + "name: 'a, #ff0000: b'\nname: c", 'line 11: found duplicate key "name"'),
        (CLEAN + 'name: &x\n  #ff0000: road\n  "b"', "line 11: YAML takes #ff0000"),
        (CLEAN.replace("train:", "trian:"), "unknown key 'trian'. Did you mean 'train'"),
        (CLEAN + "  epocs: 3\n", "train: unknown key 'epocs'. Did you mean 'epochs'"),
        (CLEAN.replace("labels:", "lables:"), "domains.town: .*Did you mean 'labels'"),
        (CLEAN.replace('": building', '": bilding'), "Did you mean 'building'"),
        (CLEAN.replace("0.001", "fast"), "train.lr: should be a valid number, not 'fast'"),
        (CLEAN.replace("0.001", ".nan"), "train.lr: should be a finite number"),
        (CLEAN + "method: er-pas\n", "Did you mean 'er-pass'"),
        (CLEAN + "method: ewc+lwf\n", "each a regularizer"),
        (CLEAN + "method: [ewc, lwf]\n", "grid.method"),
        (CLEAN + "method: joint+er\n", "remove the memory"),
        (CLEAN + "method: {memory: {name: er, ratio: 0.2, size: 5}}\n", "not both"),
        (CLEAN + "method: {name: lwf, memory: {ratio: 0.2}}\n", "'lwf' has no memory"),
        (CLEAN + "method: er-pass\nsetting: online\n", "Online, use 'er' or 'keep'"),
        (CLEAN + "order: [twon]\n", "Did you mean 'town'"),
        (CLEAN + "grid: {seed: 3}\n", r"grid.seed: give a list"),
        (CLEAN + "grid: {train.epoch: [1, 2]}\n", "Did you mean 'epochs'"),
        (CLEAN + "search: {space: {train.lr: {uniform: [1, 0]}}}\n", "low below high"),
        (CLEAN + "model: {options: {activation: sigmoid}}\n", "remove 'activation'"),
        (CLEAN + "model: {arch: plain-unet, encoder: resnet18}\n", "Remove `encoder`"),
        (CLEAN + "model: {arch: plain-unet, weights: imagenet}\n", "no published weights"),
        (CLEAN + "seed: !!python/object/apply:os.getpid []\n", "not valid YAML"),
        ("classes: [a, b]\n", "domains: this key is required"),
        ("", "expected lines of"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
        (CLEAN + "#" * 300_000, "256 KiB at most"),
        (CLEAN + "seed: " + "[" * 5000 + "]" * 5000, "more than 32 levels"),
        (CLEAN + "seed: &a [*a]\n", "aliases expand"),
        (
            "x-0: &a0 [1]\n"
            + "".join(f"x-{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 25)),
            "aliases expand",
        ),
    ],
    ids=lambda value: value[-30:] if len(value) < 80 else "file",
)
def test_a_mistake_is_named_with_its_fix(load, text, message):
    with pytest.raises(InputError, match=rf"e\.yaml.*{message}"):
        load(text)


def test_a_no_break_space_within_a_name_is_part_of_it(load):
    assert load(CLEAN + "name: Le\xa0Havre \xa0sud").config.name == "Le\xa0Havre \xa0sud"


def test_an_emoji_may_be_escaped_as_json_does(load):
    assert load(CLEAN + r'name: "a\ud83c\udf0d"').config.name == "a🌍"


def test_an_override_that_is_not_utf8_is_named(load):
    with pytest.raises(InputError, match=r"the override of name.*udce9' .* not UTF-8"):
        load(CLEAN, "name=r\udce9g")


def test_overrides_reach_into_names_lists_and_the_grid(load):
    overrides = [
        "method.memory.ratio=0.3",
        "method=er+lwf",
        "domains.town.scale=0.5",
        "grid.train.lr=[1e-3, 1e-2]",
    ]
    runs = load(CLEAN, *overrides).runs
    assert [run.train.lr for run in runs] == [0.001, 0.01]
    assert (runs[0].method.name, runs[0].method.memory.ratio, runs[0].domains[0].scale) == (
        "er+lwf",
        0.3,
        0.5,
    )


def test_an_override_wins_over_the_grid(load):
    text = CLEAN + "grid: {seed: [0, 1, 2], method: [finetune, er]}\n"
    runs = load(text, "seed=7", "method.memory.ratio=0.1").runs
    assert [(run.seed, run.method.memory and run.method.memory.ratio) for run in runs] == [
        (7, None),
        (7, 0.1),
    ]


def test_an_override_does_not_follow_an_alias(load):
    text = "classes: [a, b]\ndomains:\n- {name: x, path: x, labels: &l {0: a}}\n"
    text += "- {name: y, path: y, labels: *l}\n"
    domains = load(text, "domains.x.labels.0=b").config.domains
    assert [domain.labels for domain in domains] == [{"0": "b"}, {"0": "a"}]


@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("lwf+er-pass", "lwf+er-pass"),
        ("finetune+sim", "finetune+sim"),
        ({"memory": {"name": "er"}, "regularizer": "ewc"}, "er+ewc"),
        ({"memory": {"ratio": 0.1}}, "er-pass"),
        ({"name": "er-pass", "memory": {"name": "random"}}, "random"),
        ({"simulator": {"ratio": 2, "name": "streets"}}, "finetune+sim"),
        ({}, "finetune"),
    ],
)
def test_a_methods_name_says_what_it_is(method, name):
    assert tiny.experiment(method=method).config.method.name == name


@pytest.mark.parametrize("name", [*MEMORIES, *REGULARIZERS])
def test_a_subclass_has_the_defaults_of_its_built_in_part(name, tmp_path):
    module, base = (MEMORIES | REGULARIZERS)[name].split(":")
    (tmp_path / "mine.py").write_text(f"from {module} import {base}\nclass Mine({base}): pass\n")
    slot = "memory" if name in MEMORIES else "regularizer"

    def defaults(method):
        experiment = tiny.experiment(tmp_path, method=method, order=["suburb"])
        part = getattr(experiment.config.method, slot)
        return part.model_dump(exclude={"name"}), Space(experiment).keys

    assert defaults("mine:Mine") == defaults({slot: {"name": "mine:Mine"}}) == defaults(name)


def test_a_subclass_keeps_the_budget_that_it_is_given(tmp_path):
    (tmp_path / "mine.py").write_text("from learning.memories.keep import Keep as Mine\n")
    memory = tiny.experiment(
        tmp_path, method="mine:Mine", method__memory__ratio=0.2
    ).config.method.memory
    assert (memory.ratio, memory.size) == (0.2, None)


@pytest.mark.parametrize("task", ["buildings", "land-cover"])
def test_the_full_size_er_pass_files_follow_the_paper(task):
    runs = Experiment.load(ROOT / f"examples/paper-{task}.yaml").runs
    assert {(run.model.arch, run.model.encoder, run.model.weights) for run in runs} == {
        ("plain-unet", "plain", None),
        ("deeplabv3plus", "resnet50", None),
    }
    assert {(run.train.augment, run.train.precision) for run in runs} == {((), "fp32")}


def test_the_building_study_counts_gids_unlabelled_ground():
    config = Experiment.load(ROOT / "examples/paper-buildings.yaml").config
    for variant in DATASETS["gid"].variants.values():
        labels = map_legend(variant.legend, config.classes, config.domains[-1].labels)
        assert set(labels.values()) == {"background", "building"}


def test_simcs_is_pretrained_on_viper():
    runs = Experiment.load(ROOT / "examples/paper-driving-pretrained.yaml").runs
    pretrainings = [run.pretrain for run in runs if run.pretrain]
    assert (len(runs), len(pretrainings)) == (12, 6)
    assert {(p.simulator.options["format"], p.frames, p.epochs) for p in pretrainings} == {
        ("viper", 17_000, 30)
    }


def test_a_key_for_a_missing_part_adds_no_runs():
    grid = {
        "method.memory.ratio": [0.1, 0.5, 0.9],
        "method": ["finetune", "joint", "lwf", "er-pass", "er+ewc"],
        "method.regularizer.lambda": [1, 2],
    }
    names = [run.method.name for run in tiny.experiment(grid=grid).runs]
    assert [names.count(name) for name in grid["method"]] == [1, 1, 2, 3, 6]


values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text("aeyno01-:#. ", max_size=6),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text("ab#1", max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)


@given(values)
def test_what_is_written_reads_back(value):
    assert parse(to_yaml({"key": value}), "") == {"key": value}


@pytest.mark.parametrize(
    "text",
    [":0", "?a", "my  folder/" * 20, "a\x85b", "\xa0a", "ab\t" * 60, "a, #ff0000: b", "a,#ff0000:"],
)
def test_awkward_text_reads_back_wherever_it_stands(text):
    document = {"value": text, "list": [text, text], "pair": {text: text}, text: [1]}
    assert parse(to_yaml(document), "") == document


@given(st.text() | st.text('\x85\u2028\xa0\ufeff\udce9\n é"\\#'))
def test_any_text_in_quotes_is_one_line_that_reads_back(text):
    (line,) = f"key: {in_quotes(text)}".splitlines()
    assert parse(line, "") == {"key": text}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_colour_or_a_hard_space_within_text_is_no_slip(end):
    lines = ["a: 'x, #ff0000: y'", "b: |", "  #00ff00: é,\xa0z", "c: {'#0000ff': 1}"]
    expected = {"a": "x, #ff0000: y", "b": "#00ff00: é,\xa0z\n", "c": {"#0000ff": 1}}
    assert parse(end.join(lines), "") == expected
    with pytest.raises(InputError, match="line 6: YAML takes #123456 for a comment"):
        parse(end.join([*lines, "d:", "  #123456: road"]), "")


KEYS = """classes domains domains.0 patch patch.limit model model.weights train train.loss
train.augment method method.name method.memory method.simulator order grid search search.objective
setting pretrain resources start_from"""


@settings(max_examples=500)
@given(st.sampled_from(KEYS.split()), values)
def test_any_value_anywhere_is_taken_or_explained(key, value):
    try:
        assert tiny.experiment(**{key.replace(".", "__"): value}).runs
    except InputError as error:
        assert str(error)  # noqa: PT017
