import numpy as np
from scipy import ndimage

from prostateseg.io.models import load_model
from prostateseg.network import class_scores, convolve, fold, unfold


def test_convolution_matches_scipy():
    rng = np.random.default_rng(0)
    x, kernel = rng.normal(size=(4, 5, 6, 2)).astype("f"), rng.normal(size=(3, 3, 3, 2, 3))
    expected = [
        sum(ndimage.correlate(x[..., i], kernel[..., i, o], mode="constant") for i in range(2)) for o in range(3)
    ]
    bias = rng.normal(size=3)
    np.testing.assert_allclose(convolve(x, kernel, bias), np.maximum(np.stack(expected, axis=-1) + bias, 0), atol=1e-4)


def test_two_threads_give_the_same_bits_as_one(monkeypatch):
    weights = load_model(None, "ct").networks["bones"].weights
    x = np.random.default_rng(0).normal(size=(37, 121, 120, 4)).astype("f")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    in_halves = class_scores(weights, x)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS")
    np.testing.assert_array_equal(in_halves, class_scores(weights, x))


def test_folding_gathers_each_block_and_unfolding_undoes_it():
    x = np.arange(2 * 4 * 7 * 3).reshape(2, 4, 7, 3)
    folded = fold(x, (1, 2, 3))
    np.testing.assert_array_equal(folded[1, 1, 0], x[1, 2:, :3].ravel())
    np.testing.assert_array_equal(unfold(folded, (1, 2, 3), x.shape), x)
