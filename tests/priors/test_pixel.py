import numpy as np

from act.priors.pixel import PixelPrior

# Uniform grey, with a chequerboard in the bottom left quadrant.
SCENE = np.full((128, 128, 3), 120, np.uint8)
SCENE[72:, :56] = np.kron(np.indices((7, 7)).sum(0) % 2, np.full((8, 8), 250))[..., None]


def estimate_prior(rgb, ir):
    return PixelPrior()("", rgb, ir)


def to_rgb(grey):
    return np.dstack([grey.clip(0, 255).astype(np.uint8)] * 3)


def test_pixel_prior_detects_night_from_darkness():
    assert estimate_prior(SCENE, SCENE).night is False
    assert estimate_prior(SCENE // 10, SCENE).night is True


def test_pixel_prior_detects_night_from_lamplight():
    y, x = np.indices((256, 320))
    noise = np.random.default_rng(0).normal(0, 1, x.shape)
    lamplit = 60 + 190 * np.exp(-((x - 160) ** 2 + (y - 128) ** 2) / 6000) + noise
    sunlit = lamplit.mean() + 20 * noise
    assert estimate_prior(to_rgb(lamplit), to_rgb(lamplit)).night
    assert not estimate_prior(to_rgb(sunlit), to_rgb(sunlit)).night


def test_pixel_prior_lowers_only_rgb_reliability_in_darkness():
    day, night = estimate_prior(SCENE, SCENE), estimate_prior(SCENE // 10, SCENE)
    assert day.rgb_reliability == night.ir_reliability == 1
    assert night.rgb_reliability < 0.2


def test_pixel_prior_occupancy_follows_texture():
    occupancy = estimate_prior(SCENE, SCENE).occupancy
    assert occupancy[1, 0] == 1
    assert np.sort(occupancy.ravel())[-2] < 0.1


def test_pixel_prior_is_uniform_and_unreliable_for_a_blank_pair():
    black = np.zeros((9, 7, 3), np.uint8)
    prior = estimate_prior(black, black)
    assert (prior.occupancy == 1).all()
    assert prior.rgb_reliability == prior.ir_reliability == 0
