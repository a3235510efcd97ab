"""No command loses a file that a user made or edited."""

import json
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import rasterio
import typer
from PIL import Image
from typer.testing import CliRunner

from domains.errors import InputError
from domains.storage.overwriting import BLANK_SEAL, is_unedited, replacing, save
from orchestrator import cleaning
from orchestrator.cli.report import report
from orchestrator.deploy.predicting import predict
from orchestrator.report import REPORT, page, sections, write_report
from orchestrator.results.records import read_records
from orchestrator.store import Store
from tests.orchestrator.deploy.plain import contents, picture, read_mask, write_tiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def scenes(tmp_path):
    (tmp_path / "in").mkdir()
    Image.fromarray(picture(40, 50)[0]).save(tmp_path / "in/a.png")
    write_tiff(tmp_path / "in/b.tif", picture(40, 50)[0])
    return tmp_path / "in"


@pytest.fixture
def out(project, tmp_path, monkeypatch):
    """A copy of the output folder, whose report has one figure."""
    monkeypatch.setattr(page, "_MOST_CHARTS", 0)
    monkeypatch.setattr(sections, "_charts", lambda each, _: [sections.scores.matrices(each)])
    return shutil.copytree(project / "out", tmp_path / "out")


def run_report(*arguments):
    app = typer.Typer()
    app.command()(report)
    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def test_a_change_to_any_byte_breaks_the_seal(tmp_path):
    path = tmp_path / "file"
    save(path, f"before {BLANK_SEAL} after".encode(), force=False)
    whole = path.read_bytes()
    assert is_unedited(path)
    flipped = [whole[:n] + bytes([whole[n] ^ 1]) + whole[n + 1 :] for n in range(len(whole))]
    for edited in (*flipped, whole + b" ", whole[:-1], b""):
        path.write_bytes(edited)
        assert not is_unedited(path)


def test_a_file_saved_during_the_work_is_kept(tmp_path):
    def work():
        with replacing(tmp_path / "file", force=False) as draft:
            draft.write_text(BLANK_SEAL)
            (tmp_path / "file").write_text("mine")

    with pytest.raises(InputError, match="would be lost"):
        work()
    assert contents(tmp_path) == {tmp_path / "file": b"mine"}


def test_predictions_do_not_replace_labels(project, bundle, tmp_path):
    data = shutil.copytree(project / "town/test", tmp_path / "data")
    before = contents(data)
    with pytest.raises(InputError, match=r"d\.png and 1 more would be lost.*--force"):
        predict(bundle.folder, data / "images", data / "masks", polygons=True)
    assert contents(data) == before
    for mask in predict(bundle.folder, data / "images", data / "masks", force=True):
        assert mask.read_bytes() != before[mask]


def test_predict_replaces_its_own_files_wherever_they_have_moved(bundle, scenes, tmp_path):
    predict(bundle.folder, scenes, tmp_path / "first", polygons=True)
    moved = (tmp_path / "first").rename(tmp_path / "moved")
    before = contents(moved)
    Image.fromarray(picture(40, 50, seed=1)[0]).save(scenes / "a.png")
    write_tiff(scenes / "b.tif", picture(40, 50, seed=1)[0])
    predict(bundle.folder, scenes, moved, polygons=True)
    assert contents(moved).keys() == before.keys()
    assert all(path.read_bytes() != content for path, content in before.items())
    with Image.open(moved / "a.png") as mask:
        mask.verify()  # which checks each chunk's checksum


def paint_png(path):
    with Image.open(path) as mask:
        mask.putpixel((0, 0), 1 - mask.getpixel((0, 0)))
        mask.save(path)


def paint_tiff(path):
    # In place and with its tags, as a GIS does.
    with rasterio.open(path, "r+", IGNORE_COG_LAYOUT_BREAK="YES") as mask:
        mask.write(1 - mask.read())


def drop_a_polygon(path):
    collection = json.loads(path.read_text())
    collection["features"].pop()
    path.write_text(json.dumps(collection))


def link_elsewhere(path):
    path.symlink_to(path.rename(path.parent.with_name("kept.png")))


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("a.png", paint_png),
        ("a.png", link_elsewhere),
        ("b.tif", paint_tiff),
        ("b.geojson", drop_a_polygon),
        ("a.geojson", lambda path: path.write_text('{"type": "FeatureCollection"}')),
    ],
)
def test_a_corrected_prediction_is_the_users(bundle, scenes, tmp_path, name, edit):
    masks = predict(bundle.folder, scenes, tmp_path / "masks", polygons=True)
    first = list(map(read_mask, masks))
    edit(tmp_path / "masks" / name)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"{name} would be lost"):
        predict(bundle.folder, scenes, tmp_path / "masks", polygons=True)
    assert contents(tmp_path) == before
    predict(bundle.folder, scenes, tmp_path / "masks", polygons=True, force=True)
    assert np.array_equal(list(map(read_mask, masks)), first)


def test_force_never_overwrites_a_scene(bundle, scenes):
    with pytest.raises(InputError, match="would overwrite the scene"):
        predict(bundle.folder, scenes, scenes, force=True)


def test_an_edited_report_is_kept(out, capsys):
    for _ in range(2):
        run_report(out)
    edited = (out / REPORT).read_text().replace("</body>", "<p>My notes</p></body>")
    (out / REPORT).write_text(edited)
    with pytest.raises(InputError, match=r"report\.html would be lost"):
        run_report(out, "--figures", out.parent / "paper")
    cleaning.clean(out, forget=[read_records(Store(out))[0]["run"]])
    assert "left out of date" in capsys.readouterr().err
    assert (out / REPORT).read_text() == edited
    assert not (out.parent / "paper").exists()
    run_report(out, "--force")
    assert "My notes" not in (out / REPORT).read_text()


def test_a_report_from_before_seals_is_brought_up_to_date(out):
    (out / REPORT).write_text(page.render(Store(out), "0" * 64))
    write_report(Store(out))
    assert is_unedited(out / REPORT)


@pytest.mark.parametrize("form", ["pdf", "svg"])
def test_a_retouched_figure_is_kept(out, tmp_path, form):
    arguments = [out, "--figures", tmp_path / "paper", "--format", form]
    for _ in range(2):
        run_report(*arguments)
    figure = tmp_path / f"paper/matrices.{form}"
    drawn = figure.read_bytes()
    if form == "svg":
        assert ElementTree.fromstring(drawn).tag.endswith("svg")
    else:
        assert drawn[int(re.search(rb"\nstartxref\n(\d+)\n%%EOF\n$", drawn)[1]) :][:4] == b"xref"
    figure.write_bytes(drawn.replace(b"Matplotlib", b"Inkscape  "))
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"matrices.{form} would be lost"):
        run_report(*arguments)
    assert contents(tmp_path) == before
    run_report(*arguments, "--force")
    assert figure.read_bytes() == drawn


def test_clean_deletes_only_what_stages_wrote(out):
    store = Store(out)
    (record,) = read_records(store)
    first, last = record["trainings"]
    abandoned = out / f"stages/{first}/{'a' * 12}/weights.safetensors"
    mine = [
        out / f"stages/{first}/notes.txt",
        out / f"stages/{first}-copy/weights.safetensors",
        out / store.finished(last)["folder"] / "quantised.onnx",
        out / "scores.parquet",
    ]
    for path in (abandoned, *mine):
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    assert cleaning.clean(out).bytes == len("mine")
    assert not abandoned.exists()
    assert mine.pop().read_text() == "mine"
    assert cleaning.clean(out, forget=[record["run"]]).stages == len(record["stages"]) - 2
    assert [path.read_text() for path in mine] == ["mine"] * 3
