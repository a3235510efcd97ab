import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

from tests import tiny
from tests.shared import ROOT


def write_region(folder, seed):
    """Squares large enough for DeepLabV3, whose logits have a sixteenth of the resolution."""
    tiny.write_domain(folder, seed, (("train", 24), ("val", 2), ("test", 4)), side=32)
    rng = np.random.default_rng(seed)
    for file in folder.rglob("*.png"):
        pixels = np.array(Image.open(file)).repeat(4, 0).repeat(4, 1)
        if pixels.ndim == 3:
            pixels += rng.integers(0, 8 + 20 * seed, pixels.shape, np.uint8)
        Image.fromarray(pixels).save(file)


@pytest.mark.long
def test_a_deeplab_from_plain_pytorch_is_imported_taught_a_region_and_exported(tmp_path):
    for seed, name in enumerate(("north", "coast")):
        write_region(tmp_path / "data" / name, seed)
    shutil.copytree(tmp_path / "data/north/test/images", tmp_path / "scenes")

    page, printed = (ROOT / "docs/tutorial-import.md").read_text(), ""
    for kind, text in re.findall(r"```(python|yaml|sh)\n(.*?)```", page, re.DOTALL):
        if kind != "sh":
            (tmp_path / text.split()[1]).write_text(text)
            continue
        if "coast.yaml" in text:
            shutil.rmtree(tmp_path / "data/north")
        for program, *arguments in map(shlex.split, text.splitlines()):
            if program == "keepseg":
                done = tiny.keepseg(*arguments, cwd=tmp_path)
            else:
                command = [sys.executable, *arguments]
                done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
            printed += done.stdout

    assert "The masks are the same." in printed
    scores = dict(re.findall(r"Score on (\w+): ([\d.]+)", printed))
    assert min(float(scores["north"]), float(scores["coast"])) > 50
    session = onnxruntime.InferenceSession(tmp_path / "bundles/both/model.onnx")
    for file in (tmp_path / "scenes").iterdir():
        original = np.array(Image.open(tmp_path / "original" / file.name))
        assert 0.05 < original.mean() < 0.95
        assert (np.array(Image.open(tmp_path / "masks-after" / file.name)) == original).all()
        image = (np.array(Image.open(file), np.float32).transpose(2, 0, 1) / 255 - 0.5) / 0.25
        (logits,) = session.run(None, {"image": image[None]})
        assert ((logits[0, 0] > 0) == original).mean() > 0.999
