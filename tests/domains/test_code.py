"""Which modules count as the user's own, and so are hashed and sent."""

import subprocess
import sys

from domains.code import Code


def test_a_library_on_the_python_path_is_not_the_users_code(tmp_path, monkeypatch):
    site = tmp_path / "site"
    for name, text in {
        "library/__init__.py": "",
        "helpers.py": "",
        "library-1.dist-info/METADATA": "Name: library",
        "library-1.dist-info/RECORD": "library/__init__.py,,",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    (tmp_path / "mine.py").write_text("import helpers, library")
    monkeypatch.syspath_prepend(site)
    assert set(Code.find("mine:Part", {}, tmp_path).sources) == {"mine", "helpers"}


def test_an_installed_library_is_hashed_and_not_captured(tmp_path):
    code = Code.find("numpy:zeros", {}, tmp_path, "train.loss")
    assert (code.sources, len(code.library)) == ({}, 64)


SCRIPT = """
import dataclasses, functools, pathlib, helper
from domains.code import Code
WIDTH, NAMES, UNUSED = 8, {"a", "b", "c", "d"}, 1

@dataclasses.dataclass
class Block:
    scale: int = 2

    @property
    def size(self):
        return [self.scale * WIDTH for _ in NAMES]

def build(classes, depth=3):
    return Block().size, helper.make(), depth

print(Code.of(functools.partial(build, classes=5), pathlib.Path(), "").target)
"""


def test_an_objects_name_follows_what_it_does_and_nothing_else(tmp_path):
    def name(old="", new="", helper="make = int"):
        file = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py"
        file.write_text(SCRIPT.replace(old, new, 1))
        (tmp_path / "helper.py").write_text(helper)
        return subprocess.check_output([sys.executable, "-B", file], cwd=tmp_path, text=True)

    usual = name()
    assert usual.startswith("__main__:build#")
    assert usual == name("\n", "\n\n# moved down\n") == name('"d"}, 1', '"d"}, 2')
    edits = [
        ("= 8", "= 9"),
        ("= 2", "= 4"),
        (" * ", " + "),
        ("=3", "=4"),
        ("=5", "=6"),
        ('"d"', '"e"'),
    ]
    others = {name(*edit) for edit in edits} | {name(helper="make = float")}
    assert len(others - {usual}) == 7
