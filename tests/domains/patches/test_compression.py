import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from domains.patches.compression import COMPRESSED, CompressedPatches, compress, write_compressed
from domains.readers.synthetic import draw


@given(st.integers(1, 40), st.integers(1, 5), st.sampled_from([np.uint8, np.uint16]))
@settings(max_examples=40)
def test_masks_and_16_bit_images_lose_nothing_and_8_bit_images_little(side, bands, kind):
    rng = np.random.default_rng(side)
    mask = rng.integers(256, size=(side, side), dtype=np.uint8)
    ramps = np.indices((side, side)).sum(0)[..., None] + 40 * np.arange(bands)
    image = (ramps if kind is np.uint8 else rng.integers(2**16, size=ramps.shape)).astype(kind)
    restored, labels = compress(image, mask).decode()
    assert (restored.dtype, restored.shape, labels.dtype) == (kind, image.shape, np.uint8)
    assert np.array_equal(labels, mask)
    assert np.abs(restored.astype(int) - image).mean() <= (5 if kind is np.uint8 else 0)


def test_a_file_takes_the_bytes_that_its_patches_count(tmp_path):
    drawn = [draw("suburb", str(n), 64, ["background", "building"]) for n in range(50)]
    patches = [compress(*example) for example in drawn]
    write_compressed(patches, tmp_path)
    counted = sum(patch.size for patch in patches)
    assert abs((tmp_path / COMPRESSED).stat().st_size - counted) < 1000
    assert counted < 50 * 64 * 64 * 4 / 8
    stored = CompressedPatches(tmp_path / COMPRESSED)
    assert [stored.compressed(n) for n in range(len(stored))] == patches
    assert np.array_equal(stored[7][1], drawn[7][1])
