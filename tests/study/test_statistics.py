import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from protocol.study.intervals import Gains, gain_interval, mean_interval
from protocol.study.significance import detectable_gain, holm, mcnemar_p, power

FIXED, BROKEN = 0.12, 0.05


@pytest.mark.parametrize("shared", [0.7, 0.9, 1.0])
def test_the_interval_covers_the_true_gain_when_seeds_share_their_rows_outcomes(shared):
    random, covered, studies = np.random.default_rng(2027), 0, 1000

    def outcomes(*shape):
        return random.choice([1, -1, 0], size=shape, p=[FIXED, BROKEN, 1 - FIXED - BROKEN])

    for _ in range(studies):
        gains = np.where(random.random((3, 100)) < shared, outcomes(100), outcomes(3, 100))
        low, high = mean_interval([Gains(gains.astype(np.float32))])
        # Strictly inside at one end, so that landing on the grid of whole points flatters nothing.
        covered += low < round(100 * (FIXED - BROKEN)) <= high
    assert 0.92 <= covered / studies <= 0.995


def test_seeds_that_agree_on_every_row_add_no_certainty():
    baseline, deployed = [0] * 20 + [1] * 80, [1] * 12 + [0] * 13 + [1] * 75
    assert gain_interval([baseline] * 5, [deployed] * 5) == gain_interval([baseline], [deployed])
    assert gain_interval([baseline], [baseline]) == (0, 0)


def test_cells_on_the_same_rows_share_their_draws_and_cells_on_other_rows_do_not():
    values = np.array([[1] * 12 + [-1] * 5 + [0] * 83], np.float32)
    one, other = Gains(values, (0,), ("these",)), Gains(values, (0,), ("those",))
    assert mean_interval([one, one]) == mean_interval([one])
    assert np.ptp(mean_interval([one, other])) < 0.8 * np.ptp(mean_interval([one]))


@given(st.integers(0, 60), st.integers(0, 60))
def test_mcnemar_agrees_with_statsmodels(fixed, broken):
    assert mcnemar_p(fixed, broken) == pytest.approx(mcnemar([[5, broken], [fixed, 5]], exact=True).pvalue)


def test_holm_agrees_with_statsmodels():
    random = np.random.default_rng(1)
    for size in (1, 2, 7, 40):
        p_values = list((random.random(size) ** 4).round(3))
        assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


def test_power_matches_a_simulation_and_sets_the_detectable_gain():
    fixed, broken, _ = np.random.default_rng(3).multinomial(100, [0.06, 0.02, 0.92], 20_000).T
    found = np.mean([f > b and mcnemar_p(int(f), int(b)) <= 0.05 for f, b in zip(fixed, broken, strict=True)])
    assert power(100, 0.06, 0.02) == pytest.approx(found, abs=0.01)
    assert found == pytest.approx(0.17, abs=0.015)
    gain = detectable_gain(100, 0.02)
    assert power(100, 0.02 + gain / 100, 0.02) == pytest.approx(0.8, abs=0.01)
    assert detectable_gain(769, 0.02) < 4 < gain
    assert detectable_gain(5, 0.02) is None
