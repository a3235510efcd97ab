"""The paper's algorithm, word for word in float64, with the n×n matrix of cosines."""

import numpy as np


def cosines(features):
    features = np.asarray(features, np.float64)
    lengths = np.linalg.norm(features, axis=1, keepdims=True)
    unit = features / np.where(lengths > 0, lengths, 1)
    return unit @ unit.T


def greedy(features, scores, budget):
    similarity, picks = cosines(features), []
    intra = similarity.sum(axis=1)
    while len(picks) < budget:
        gains = (intra - similarity[:, picks].sum(axis=1)) * scores if picks else intra.copy()
        gains[picks] = -np.inf
        picks.append(int(gains.argmax()))
    return picks


def assert_greedy(features, scores, picks):
    """Each pick is the best remaining, to 1e-6 of the largest absolute gain; sums are right."""
    similarity = cosines(features)
    intra, inter = similarity.sum(axis=1), np.zeros(len(similarity))
    left, inters = np.ones(len(similarity), bool), []
    for turn, row in enumerate(picks.indices):
        gains = (intra - inter) * scores if turn else intra
        assert left[row], f"pick {turn} is a repeat"
        # The last term is this reference's own rounding, for when every gain is 0.
        tolerance = 1e-6 * np.abs(gains[left]).max() + 1e-12 * (scores[left].max() if turn else 1)
        assert gains[row] >= gains[left].max() - tolerance, f"pick {turn} is not the best"
        inters.append(inter[row])
        left[row] = False
        inter += similarity[row]
    np.testing.assert_allclose(picks.intra, intra[picks.indices], atol=1e-8)
    np.testing.assert_allclose(picks.inter, inters, atol=1e-8)
    gains = (picks.intra - picks.inter) * scores[picks.indices]
    np.testing.assert_allclose(picks.gain, gains, atol=1e-8)
