"""The report of runs, from stores that are planned as usual and filled without training."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
import typer
from pyarrow import fs
from typer.testing import CliRunner

from benchmarks.report_speed import invent_runs
from domains.errors import InputError
from domains.patches import store as pixel_store
from domains.patches.cutting import Patches
from domains.patches.frames import Frames
from orchestrator.cli.report import report
from orchestrator.report import REPORT, page, samples, scores, tradeoffs, write_report
from orchestrator.report.answer import answer
from orchestrator.report.comparisons import MOST_FEATURED, compare
from orchestrator.report.drawing import house_style
from orchestrator.results import tables
from orchestrator.results.records import read_records
from orchestrator.results.result import results_of
from orchestrator.store import Store
from orchestrator.store.volume import Volume
from tests import tiny

AWKWARD = ["</text><script>alert(1)</script>", r"_$\frac{a$ & $b$", '"><img src=x> 建物']


def experiment(domains=("suburb", "desert"), **keys):
    return {
        "classes": ["background", "building"],
        "domains": [
            {"name": name, "format": "synthetic", "look": str(n), "scenes": 4, "scene_size": 64}
            for n, name in enumerate(domains)
        ],
        "patch": {"size": 32},
        "train": {"epochs": 3},
        **keys,
    }


def filled(folder, *documents):
    store = Store(folder)
    for document in documents:
        invent_runs(store, document)
    return store


def comparisons(store):
    return compare(store, read_records(store))


class Page(HTMLParser):
    """A page's tags and attributes, and the text of each figure and of the rest."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts, self._within = set(), [], {"": []}, ""
        self.feed(html)
        self.text = " ".join(self.texts[""])
        self.figures = list(filter(None, self.texts))

    @classmethod
    def of(cls, store):
        write_report(store)
        return cls(store.volume.read(REPORT).decode())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs
        if tag == "figure":
            self._within = dict(attrs)["id"].partition("-")[2]

    def handle_endtag(self, tag):
        if tag == "figure":
            self._within = ""

    def handle_data(self, data):
        self.texts.setdefault(self._within, []).append(data.strip())


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    axes = {"method": ["finetune", "er-pass"], "method.memory.ratio": [0.25, 0.5], "seed": [0, 1]}
    document = experiment(["suburb", "desert", "harbour"], grid=axes)
    store = filled(tmp_path_factory.mktemp("grid"), document)
    write_report(store)
    return store


def test_the_page_has_every_figure_and_opens_with_the_leader(grid):
    shown = Page.of(grid)
    assert shown.figures == [
        *("ranking", "matrices", "sequence", "classes", "curves", "sweep-memory.ratio", "costs"),
        *("memory-shares", "memory-thumbnails", "predictions-1", "predictions-2", "predictions-3"),
    ]
    seeds = {}
    for result in results_of(grid, read_records(grid)):
        memory = result.config["method"]["memory"]
        label = f"er-pass (ratio {memory['ratio']})" if memory else "finetune"
        seeds.setdefault(label, []).append(result)
    finals = {label: np.mean([run.final for run in runs]) for label, runs in seeds.items()}
    first, *rest = sorted(finals, key=finals.get, reverse=True)
    rival = next(label for label in rest if label[:2] != first[:2])
    assert f"{first} is {finals[first] - finals[rival]:.1f} points ahead of {rival}" in shown.text
    assert f"{seeds[first][0].memory[-1]} patches" in shown.text
    cells = [text for text in shown.texts["matrices"] if re.fullmatch(r"\d+\.\d", text)]
    mean = np.mean([run.matrix for run in seeds[first]], axis=0)
    assert cells[:9] == [f"{score:.1f}" for score in mean.flat]


def test_the_page_refers_to_nothing_outside_itself(grid):
    shown = Page.of(grid)
    targets = [value for name, value in shown.attributes if name.endswith(("href", "src"))]
    assert targets
    assert all(target.startswith(("#", "data:")) for target in targets)
    assert "script" not in shown.tags
    assert not re.search(rb"url\((?!#)|@import", grid.volume.read(REPORT))


def test_names_stay_text(tmp_path):
    axes = {"method": ["finetune", "er"]}
    store = filled(tmp_path, experiment(AWKWARD[1:], name=AWKWARD[0], classes=AWKWARD, grid=axes))
    shown = Page.of(store)
    assert not shown.tags & {"script", "img"}
    assert AWKWARD[0] in shown.text
    assert AWKWARD[1] in shown.texts["classes"]
    assert set(AWKWARD[1:]) <= set(shown.texts["memory-shares"])


def test_an_unchanged_folder_is_not_drawn_again_and_drawing_loads_no_torch_or_ray(tmp_path):
    filled(tmp_path, experiment(["suburb"]))
    script = (
        "import sys; from orchestrator.report import Store, write_report;"
        "write_report(Store(sys.argv[1])); print(*{'matplotlib', 'torch', 'ray'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", script, tmp_path]
    assert subprocess.check_output(command, text=True).split() == ["matplotlib"]
    assert subprocess.check_output(command, text=True).split() == []


def test_the_page_follows_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_MOST_CHARTS", 0)
    store = Store(tmp_path)
    store.create()
    assert "Nothing has finished" in Page.of(store).text
    records = invent_runs(store, experiment(grid={"method": ["finetune", "er"]}))
    assert "On one seed, " in Page.of(store).text
    assert "these figures are left out" in Page.of(store).text
    store.drop(records[1]["trainings"][-1])
    assert "1 of 2 runs have finished" in Page.of(store).text
    (tmp_path / REPORT).unlink()
    assert "finetune ends at" in Page.of(store).text


@pytest.mark.parametrize(
    ("change", "title"),
    [
        ({"order": ["desert", "suburb"]}, "desert → suburb"),
        ({"score_on": "val"}, "suburb → desert, scored on val"),
        ({"classes": ["background", "building", "road"]}, "suburb → desert, 3 classes"),
        ({"classes": ["background", "road"]}, "suburb → desert, data set 2"),
        (
            {"domains": experiment(["desert", "suburb"])["domains"][::-1]},
            "suburb → desert, data set 2",
        ),
        ({"patch": {"size": 32, "limit": {"test": 2}}}, "suburb → desert, data set 2"),
        ({"setting": "online"}, "suburb → desert, online"),
    ],
)
def test_unlike_runs_are_ranked_apart(tmp_path, change, title):
    alike = experiment(method="finetune")
    _, other = comparisons(filled(tmp_path, alike, alike | change))
    assert other.title == title


def test_a_sweep_takes_the_best_of_whatever_else_varied(tmp_path):
    axes = {"patch.size": [32, 64], "train.optimizer": ["sgd", "nadam"]}
    (comparison,) = comparisons(filled(tmp_path, experiment(method="finetune", grid=axes)))
    with house_style():
        charts = {chart.name: chart for chart in tradeoffs.sweeps(comparison)}
    assert set(charts) == {"sweep-patch.size", "sweep-train.optimizer"}
    best = [
        [size, max(s.final for s in comparison.settings if s.varied["patch.size"] == str(size))]
        for size in (32, 64)
    ]
    assert charts["sweep-patch.size"].figure.axes[0].lines[0].get_xydata().tolist() == best


def test_many_settings_feature_the_best_of_each_method(tmp_path):
    axes = {"method": ["finetune", "er"], "train.lr": [n / 100 for n in range(1, 15)]}
    (comparison,) = comparisons(filled(tmp_path, experiment(["suburb"], grid=axes)))
    assert len(comparison.featured) <= MOST_FEATURED
    assert {setting.method for setting in comparison.featured} == {"finetune", "er"}
    with house_style():
        assert "24 of 28 settings" in scores.ranking(comparison).caption


def answer_for(grid, **finals):
    """For settings named `method` or `method_variant`, best first, with these seeds' scores."""
    (comparison,) = comparisons(grid)
    like, settings = comparison.settings[0], []
    for label, seeds in finals.items():
        method = label.partition("_")[0]
        config = like.runs[0].config | {"method": {"baseline": method}}
        runs = [replace(like.runs[0], method=method, config=config, final=final) for final in seeds]
        figures = like.figures | {"final": tables.Spread(np.mean(seeds), None)}
        settings.append(replace(like, label=label, runs=runs, figures=figures))
    return answer(replace(comparison, settings=settings))


@pytest.mark.parametrize(
    ("finals", "headline"),
    [
        ({"a": [60], "b": [40]}, "On one seed, a is 20.0 points ahead of b"),
        ({"a": [59, 60, 61], "b": [40]}, "On one seed, a is 20.0 points ahead of b"),
        ({"a": [59, 61], "b": [39, 41]}, "On two seeds, a is 20.0 points ahead of b"),
        ({"a": [40, 60, 80], "b": [39, 40, 41]}, "No clear lead: the seeds of a and b overlap"),
        (
            {"a": [59, 60, 61], "b": [49, 50, 51], "c": [10, 20, 90]},
            "No clear lead: the seeds of a and c overlap",
        ),
        ({"a": [39, 40, 41], "b": [38, 40, 42]}, "a ties with b"),
        ({"a": [59, 60, 61], "b": [39, 40, 41]}, "a wins, 20.0 points ahead of b"),
        ({"a_x": [59, 60, 61], "a_y": [39, 40, 41]}, "a_x wins, 20.0 points ahead of a_y"),
        (
            {"a_x": [59, 60, 61], "a_y": [57, 59, 61], "b": [39, 40, 41]},
            "a wins, 20.0 points ahead of b",
        ),
    ],
)
def test_the_headline_is_no_stronger_than_the_seeds(grid, finals, headline):
    assert answer_for(grid, **finals).headline == headline


def test_joint_training_is_set_beside_what_keeps_less(grid):
    assert "b has the highest mean, 20.0 points" in answer_for(grid, joint=[60], b=[40]).remarks[1]


@pytest.mark.parametrize("name", ["preview.png", "picks.parquet", "index.json"])
def test_a_damaged_stage_file_costs_only_pictures(tmp_path, name):
    store = filled(tmp_path, experiment())
    for file in tmp_path.glob(f"stages/*/*/{name}"):
        file.write_bytes(b"?" * file.stat().st_size)
    assert Page.of(store).figures[:4] == ["matrices", "sequence", "classes", "curves"]


def test_a_stream_is_shown_beside_its_upper_bound(tmp_path):
    online = experiment(setting="online", grid={"method": ["joint", "er"]})
    shown = Page.of(filled(tmp_path, online))
    assert {"matrices", "sequence", "curves", "memory-thumbnails"} <= set(shown.figures)
    assert {"joint", "er"} <= set(shown.texts["predictions-1"])
    assert "frames" in shown.text


def test_a_run_from_a_bundle_begins_with_the_bundles_scores(tmp_path):
    store = filled(tmp_path, experiment(["suburb", "desert", "harbour"], grid={"seed": [0, 1]}))
    for record in read_records(store):
        # As if the first two domains came in a bundle that holds no sample of the first.
        _, before, *rows = ([None, *row[1:]] for row in record["scores"])
        record |= {"before": before, "scores": rows, "trainings": record["trainings"][2:]}
        store.volume.write_json(f"runs/{record['run']}.json", record)
    shown = Page.of(store)
    assert {"after (bundle)", "after harbour", "–"} <= set(shown.texts["matrices"])
    assert "(bundle)" in shown.texts["predictions-2"]
    assert "predictions-1" not in shown.figures


def test_a_memory_is_the_first_picks_of_its_ranking(grid):
    for record, result in zip(
        records := read_records(grid), results_of(grid, records), strict=True
    ):
        held = samples.memories_of(grid, record)
        assert [len(memory.rows) for memory in held] == list(filter(None, result.memory))
        for k, memory in enumerate(held):
            assert memory.splits == record["data"]["train"][: k + 1]
            sizes = np.array([grid.facts(split)["patches"] for split in memory.splits])
            assert np.all((memory.rows >= 0) & (memory.rows < sizes[memory.domains]))


def test_an_example_is_the_patch_that_training_reads(grid):
    split = read_records(grid)[0]["data"]["train"][1]
    (image,), mask = samples.example(grid, split, 3, 1)
    with grid.open(split) as folder:
        assert np.array_equal(image, Patches(folder).images[3])
        assert np.array_equal(mask, Patches(folder).masks[3])


@pytest.mark.parametrize(("bands", "shown"), [(1, [0, 0, 0]), (2, [0, 0, 0]), (5, [0, 1, 2])])
def test_an_example_of_any_bands_and_depth_is_rgb(tmp_path, bands, shown):
    store, rng, shapes = Store(tmp_path), np.random.default_rng(0), [(4, 6), (5, 3)]
    with store.attempt("frames-0") as folder:
        with pixel_store.appending(folder) as append:
            for shape in shapes:
                append(
                    rng.integers(2**16, size=(*shape, bands), dtype="u2"),
                    np.eye(*shape, dtype="u1"),
                )
        pixel_store.write_index(folder, dtype="uint16", bands=bands, scenes=[], shapes=shapes)
        store.commit("frames-0", folder, tiny.manifest())
    (image,), mask = samples.example(store, "frames-0", 1, 1)
    assert np.array_equal(image, Frames(folder)[1][0][..., shown] // 256)
    assert np.array_equal(mask, np.eye(5, 3))


def test_an_object_store_gets_the_same_page(grid, tmp_path):
    shutil.copytree(grid.volume.path, tmp_path / "bucket", ignore=shutil.ignore_patterns(REPORT))
    store = Store(tmp_path / "bucket")
    store.volume = Volume(
        "mock://bucket", fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "bucket"
    )
    write_report(store)
    assert store.volume.read(REPORT) == grid.volume.read(REPORT)


def test_deleted_patches_cost_only_the_pictures(tmp_path):
    store = filled(tmp_path, experiment())
    for splits in read_records(store)[0]["data"].values():
        for key in splits:
            store.drop(key)
    assert Page.of(store).figures == ["matrices", "sequence", "classes", "curves"]


def test_the_command_saves_figures_for_a_paper(tmp_path):
    filled(tmp_path, experiment(["suburb"], method="finetune", classes=AWKWARD))
    app, paper = typer.Typer(), tmp_path / "paper"
    app.command()(report)

    def command(*arguments):
        return CliRunner().invoke(
            app, [str(tmp_path), *map(str, arguments)], catch_exceptions=False
        )

    assert command("--figures", paper).stdout.splitlines()[0] == str(tmp_path / REPORT)
    assert (paper / "predictions-1.pdf").read_bytes().startswith(b"%PDF")
    assert command("--figures", paper, "--format", "svg").exit_code == 0
    assert AWKWARD[1] in ElementTree.parse(paper / "classes.svg").getroot().itertext()
    with pytest.raises(InputError, match="--figures"):
        command("--figures", tmp_path / REPORT)
