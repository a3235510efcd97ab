"""A memory with a budget in bytes, on a real Ray."""

import pytest

from domains.errors import InputError
from domains.patches.compression import CompressedPatches
from orchestrator import run
from tests import tiny
from tests.orchestrator.bundling import carry_on, export_quickly, last_weights

pytestmark = pytest.mark.usefixtures("cluster")

NAMES = list(tiny.LOOKS[:3])


def stored_in(bundle):
    stores = map(CompressedPatches, sorted(bundle.glob("carry/train-*/*.parquet")))
    return [{patches.compressed(n).image[0] for n in range(len(patches))} for patches in stores]


@pytest.mark.parametrize("method", ["keep", "er-pass"])
@pytest.mark.long
def test_a_run_keeps_to_its_budget_and_equals_one_carried_on(method, tmp_path):
    settings = {"method": {"name": method, "memory": {"bytes": "4kB"}}}
    grid = {"order": [NAMES, NAMES[:2]]}
    whole, first = run(tiny.experiment(**settings, grid=grid), tmp_path / "out")
    assert all(3000 < size <= 4000 for size in whole.memory_bytes)
    assert min(whole.memory) > 4000 / (32 * 32 * 4) * 5
    export_quickly(tmp_path / "out", tmp_path / "a", first.run, with_memory=True)
    carried = carry_on(tmp_path / "a", tiny.generated()[2:], tmp_path / "next")
    assert last_weights(tmp_path / "next", carried) == last_weights(tmp_path / "out", whole)
    assert (carried.memory, carried.memory_bytes) == (whole.memory[2:], whole.memory_bytes[2:])

    export_quickly(tmp_path / "next", tmp_path / "b", with_memory=True)
    before, after = stored_in(tmp_path / "a"), stored_in(tmp_path / "b")
    assert sum(map(len, after)) == carried.memory[-1]
    assert set() < after[0] | after[1] <= before[0] | before[1]


@pytest.mark.long
def test_a_memory_changes_between_bytes_and_a_count_through_bundles(tmp_path):
    first, second, third = ([domain] for domain in tiny.generated())
    (raw,) = run(
        tiny.experiment(domains=first, method="keep", method__memory__size=6), tmp_path / "a"
    )
    assert raw.memory_bytes == [6 * 32 * 32 * 4]
    export_quickly(tmp_path / "a", tmp_path / "raw", with_memory=True)
    small = carry_on(tmp_path / "raw", second, tmp_path / "b", method={"memory": {"bytes": 3000}})
    assert small.memory_bytes[0] <= 3000
    export_quickly(tmp_path / "b", tmp_path / "small", with_memory=True)
    again = carry_on(tmp_path / "small", third, tmp_path / "c", method={"memory": {"size": 5}})
    assert again.memory_bytes == [5 * 32 * 32 * 4]


@pytest.mark.long
def test_a_budget_that_holds_no_patch_is_an_empty_memory(tmp_path):
    settings = {"domains": tiny.generated(2), "method": "keep", "method__memory__bytes": 10}
    (result,) = run(tiny.experiment(**settings), tmp_path)
    assert result.memory == result.memory_bytes == [0, 0]


@pytest.mark.parametrize(("text", "size"), [("20MB", 20e6), ("1.5 KiB", 1536), (2e7, 2e7)])
def test_bytes_may_have_a_unit(text, size):
    memory = tiny.experiment(method="keep", method__memory__bytes=text).config.method.memory
    assert (memory.bytes, memory.size) == (size, None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"method": {"name": "keep", "memory": {"bytes": "lots"}}}, "method.memory.bytes"),
        ({"method": {"name": "keep", "memory": {"bytes": -1}}}, "method.memory.bytes"),
        ({"method": {"name": "keep", "memory": {"bytes": 9, "size": 9}}}, "`size` or `bytes`"),
        (tiny.online(method={"name": "er", "memory": {"bytes": 9}}), "Give `size`"),
    ],
)
def test_mistakes_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        tiny.experiment(**changes)
