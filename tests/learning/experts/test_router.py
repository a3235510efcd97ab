import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from domains.readers.cells import cells_of_image
from learning.architectures.experts import Experts
from learning.batches.data import Arrays
from learning.experts.descriptors import describe, describe_domain, length
from learning.experts.router import Choice, Chooser, Router, measure
from tests.learning.experts.looks import SIDE, choose, router_for, scenes
from tests.tiny import LOOKS


def test_descriptors_keep_the_values_that_stored_routers_rest_on():
    cell = (np.arange(16 * 16 * 3).reshape(1, 16, 16, 3) ** 2 % 251).astype(np.uint8)
    assert describe(cell)[0, ::40].tolist() == pytest.approx(
        [0.4578, -0.5409, -0.5774, -1.3957, -1.3236], abs=1e-4
    )
    assert torch.allclose(describe(cell.astype(np.uint16) * 257), describe(cell), atol=1e-5)


@pytest.mark.parametrize("bands", [1, 2, 13])
def test_any_count_of_bands_is_described(bands):
    cells = np.random.default_rng(0).integers(256, size=(3, 16, 16, bands), dtype=np.uint8)
    described = describe(cells)
    assert described.shape == (3, length(bands))
    assert (described.std(0) > 0).all()


@given(st.lists(st.integers(1, 9), min_size=2, max_size=6))
@settings(max_examples=15)
def test_sums_taken_in_pieces_are_the_plain_mean_and_scatter(sizes):
    cells = np.random.default_rng(0).normal(size=(sum(sizes), length(1)))
    router = Router.empty(1, SIDE)
    router.open(0)
    for piece in torch.tensor(cells).split(sizes):
        router.absorb(piece)
    assert np.allclose(router.means[0], cells.mean(0))
    assert np.allclose(router.scatter, np.cov(cells.T) * (len(cells) - 1))


def test_distances_are_those_of_a_plain_reference():
    rng = np.random.default_rng(0)
    cells, means = rng.normal(size=(6, 5)), rng.normal(size=(3, 5))
    found = measure(*map(torch.tensor, (cells, np.ones(6), means, np.zeros(len(means)), 1.0)))
    for mean, distance in zip(means, found[0], strict=True):
        gaps = cells - mean
        others = [a @ b for i, a in enumerate(gaps) for j, b in enumerate(gaps) if i != j]
        assert distance == pytest.approx(np.mean(others) / 5)


def test_new_scenes_go_to_their_own_experts():
    chooser = Chooser(router_for(*LOOKS))
    for number, look in enumerate(LOOKS):
        for image in scenes(look, 4, first=100).images:
            assert choose(chooser, image) == Choice(number, number) == chooser.told(number)


@pytest.mark.long
def test_thirty_looks_are_told_apart():
    looks, router = [f"look{n}" for n in range(30)], Router.empty(3, 64)
    for expert, look in enumerate(looks):
        router.add_domain(describe_domain(scenes(look, 8, size=256), 64), expert, 8)
    chooser, right = Chooser(router), 0
    for expert, look in enumerate(looks):
        for image in scenes(look, 2, first=100, size=256).images:
            view = describe(cells_of_image(image, 64))
            right += chooser.choose(dict.fromkeys(range(30), view)).expert == expert
    assert right >= 51


def test_a_scene_like_no_domain_goes_to_the_latest_expert():
    chooser = Chooser(router_for(*LOOKS))
    noise = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype=np.uint8)
    assert choose(chooser, noise)[1:] == (3, True)


@pytest.mark.parametrize("kept", [np.s_[:, :40], np.s_[300:400, 500:600]])
def test_missing_pixels_do_not_sway_the_router(kept):
    whole = np.tile(scenes("desert", 1, first=100).images[0], (7, 7, 1))
    scene = np.zeros_like(whole)
    scene[kept] = whole[kept]
    assert choose(Chooser(router_for(*LOOKS)), scene).domain == 1


@given(st.integers(1, 300), st.integers(1, 300))
@settings(max_examples=30)
def test_a_scene_of_any_size_has_whole_cells_of_its_own_pixels(height, width):
    image = np.dstack(np.indices((height, width), np.uint16) + 1)
    cells = cells_of_image(image, SIDE)
    assert cells.shape[1:] == (SIDE, SIDE, 2)
    assert len(cells) == min(max(height // SIDE, 1), 4) * min(max(width // SIDE, 1), 4)
    pixels = len(cells) * min(SIDE, height) * min(SIDE, width)
    assert len(np.unique(cells.reshape(-1, 2), axis=0)) == pixels


def test_scenes_smaller_than_a_patch_are_learned_as_they_are_routed():
    router = Router.empty(3, SIDE)
    for expert, look in enumerate(LOOKS[:2]):
        small = scenes(look, 200, size=28)
        padded = np.pad(small.images, [(0, 0), (0, 4), (0, 4), (0, 0)])
        cells = describe_domain(Arrays(padded, small.masks), SIDE)
        assert cells.equal(describe_domain(small, SIDE))
        router.add_domain(cells, expert, 200)
    images = scenes(LOOKS[1], 8, first=500, size=28).images
    assert {choose(Chooser(router), image).expert for image in images} == {1}


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=8))
def test_an_epoch_is_never_longer_than_er_passs(sizes):
    pool = 0
    for size in sizes:
        pool = pool // 2 + size
    assert sizes[-1] <= Experts().epoch_size(sizes) <= min(pool, 2 * sizes[-1])


def test_only_a_domain_like_an_old_one_extends_its_expert():
    router = router_for("suburb", "desert")
    again, other = (
        describe_domain(scenes(look, first=100), SIDE) for look in ("suburb", "harbour")
    )
    assert Experts().extends(router, again) == 0
    assert Experts().extends(router, other) is None
    assert Experts(alike=0).extends(router, again) is None
    assert Experts(most=2).extends(router, other) in (0, 1)
    assert Experts().extends(router, again[:4]) is None


@pytest.mark.parametrize(("cells", "taken"), [(150, 1), (300, 1), (300, 4), (1000, 16)])
def test_a_domain_that_was_never_seen_takes_what_is_near_no_other(cells, taken):
    rng = np.random.default_rng(0)

    def drawn(count, centre=0):
        return torch.tensor(rng.normal(centre, 1, (count, length(3))))

    router = Router.empty(3, SIDE).add_unseen(1)
    router.add_domain(drawn(cells), 1, cells)
    chooser = Chooser(router)
    for centre, expected in ((0, Choice(1, 1)), (1.5, Choice(0, 0))):
        views = (dict.fromkeys((0, 1), drawn(taken, centre)) for _ in range(20))
        assert sum(chooser.choose(view) == expected for view in views) >= 18
