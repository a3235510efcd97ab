import json
import re
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image

from orchestrator.experiment.document import to_yaml
from tests import tiny
from tests.shared import ROOT


def label(folder, truth, swapped):
    """The labeller's work: each tile's part of its scene's true mask."""
    (folder / "masks").mkdir()
    for tile in (folder / "images").iterdir():
        scene, *corner = tile.stem.split("_")
        top, left = map(int, corner)
        mask = np.array(Image.open(truth / f"{scene}.png"))[top : top + 32, left : left + 32]
        Image.fromarray(mask ^ swapped).save(folder / "masks" / tile.name)


@pytest.mark.long
def test_a_model_goes_through_the_loop_twice(tmp_path):
    tiny.write_domain(tmp_path / "data/north", 0, [("train", 8), ("val", 4), ("test", 4)])
    tiny.write_domain(tmp_path / "truth/coast", 1, [("new", 14)])
    tiny.write_domain(tmp_path / "truth/north", 0, [("skipped", 16), ("new", 14)])
    for name in ("coast", "north"):
        shutil.copytree(tmp_path / f"truth/{name}/new/images", tmp_path / "incoming" / name)
    small = tiny.document(train__epochs=8)
    file, printed = tmp_path / "service.yaml", {}

    page = (ROOT / "docs/in-service.md").read_text()
    for kind, block in re.findall(r"```(sh|yaml)\n(.*?)```", page, re.DOTALL):
        if kind == "yaml" and not file.exists():
            file.write_text(
                block + to_yaml({k: small[k] for k in ("patch", "model", "train", "resources")})
            )
        elif kind == "yaml":
            file.write_text(file.read_text().replace("method:", f"{block}method:"))
            shutil.rmtree(tmp_path / "data/north", ignore_errors=True)
        for line in block.splitlines() if kind == "sh" else ():
            _, *arguments = shlex.split(line, comments=True)
            done = printed[tuple(arguments[:2])] = tiny.keepseg(*arguments, cwd=tmp_path)
            assert done.returncode == 3 * line.endswith("exits with 3"), done.stdout + done.stderr
            if arguments[0] == "assess":
                name = arguments[2].removeprefix("incoming/")
                label(
                    tmp_path / arguments[-1], tmp_path / f"truth/{name}/new/masks", name == "north"
                )

    assert "14 of 14 scenes are new" in printed["assess", "releases/1"].stdout
    assert re.search(r"(?m)^[0-3] of 14 scenes are new", printed["assess", "releases/2"].stdout)
    assert "Stopped: north" in (tmp_path / "comparison.html").read_text()
    manifests = [
        json.loads((tmp_path / f"releases/{n}/bundle.json").read_text()) for n in (2, 3, 4, 5)
    ]
    assert [each["sha256"] == manifests[0]["sha256"] for each in manifests] == [
        True,
        False,
        True,
        True,
    ]
    assert not (tmp_path / "releases/5/carry/test-0").exists()
    assert len(list((tmp_path / "masks").glob("*.gpkg"))) == 14
