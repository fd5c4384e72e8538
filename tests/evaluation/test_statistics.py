import numpy as np
import pandas as pd
import pytest
import scipy.stats
import sklearn.metrics

from stocklstm.evaluation.forecasters import Model
from stocklstm.evaluation.ranking import ranking_figures
from stocklstm.evaluation.statistics import matthews, newey_west, p_value, t_limit
from stocklstm.evaluation.tasks import Classification
from stocklstm.trading.cross_sections import CrossSections
from stocklstm.trading.schedule import overlap_lags


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("lags", [0, 4, 8])
def test_newey_west_matches_its_formula(random, lags):
    series = pd.Series(random.normal(0.1, 1, 304)).rolling(5).mean().dropna()
    errors = (series - series.mean()).tolist()
    days = range(len(errors))
    variance = sum(errors[i] * errors[j] * max(0, 1 - abs(i - j) / (lags + 1)) for i in days for j in days)
    assert newey_west(series, lags).t == pytest.approx(series.sum() / variance**0.5)


def test_overlapping_labels_do_not_inflate_t():
    random = np.random.default_rng(1)
    series = [pd.Series(random.normal(size=500)).rolling(5).mean() for _ in range(300)]
    assert np.std([newey_west(each, overlap_lags(5, 500)).t for each in series]) < 1.25
    assert np.std([newey_west(each, 0).t for each in series]) > 2


@pytest.mark.parametrize(("dates", "overlap"), [(120, 1), (250, 5), (500, 21)])
def test_the_test_at_one_per_cent_keeps_its_level_for_scores_that_never_change(dates, overlap):
    """Each date's figure is then a moving sum of independent days, which is the hardest case."""
    days = np.random.default_rng(2).normal(size=(4000, dates + overlap)).cumsum(axis=1)
    lags = overlap_lags(overlap, dates)
    t = np.array([newey_west(pd.Series(each), lags).t for each in days[:, overlap:] - days[:, :-overlap]])
    limit = t_limit(0.01, dates, lags, overlap)
    assert 0.005 < np.mean(np.abs(t) > limit) / 2 < 0.0125
    assert p_value(limit, dates, lags, overlap) == pytest.approx(0.01)


def test_class_losses_match_scikit_learn_and_count_a_class_that_never_occurs(random):
    probabilities = random.dirichlet([1, 1, 1], 400)
    predicted = probabilities.argmax(axis=1)
    truth = np.where(random.random(400) < 0.3, predicted, random.integers(3, size=400))
    frame = pd.DataFrame(probabilities, columns=["p_0", "p_1", "p_2"]).assign(p_3=0.0, date=0)
    frame["class"] = truth

    losses = Classification(["a", "b", "c", "never"]).losses(
        frame, CrossSections(frame.date), [Model.named("model")], lags=0
    )

    counts = [[np.sum((truth == row) & (predicted == column)) for column in range(4)] for row in range(4)]
    assert losses.confusion.tolist() == counts
    expected = {
        "log_loss": sklearn.metrics.log_loss(truth, probabilities),
        "accuracy": sklearn.metrics.accuracy_score(truth, predicted),
        "mcc": sklearn.metrics.matthews_corrcoef(truth, predicted),
    }
    assert losses.overall.iloc[0].to_dict() == pytest.approx(expected)


def test_a_single_predicted_class_has_no_correlation():
    assert matthews(np.array([[5, 0], [7, 0]])) == 0


@pytest.mark.parametrize(("figure", "reference"), [("ic", scipy.stats.pearsonr), ("rank_ic", scipy.stats.spearmanr)])
def test_daily_ic_matches_scipy(random, figure, reference):
    frame = pd.DataFrame(
        {"date": random.integers(6, size=200), "x": random.normal(size=200).round(1), "y": random.normal(size=200)}
    )
    frame.loc[::9, "y"] = np.nan
    frame.loc[frame.date == 5, "x"] = 0.1  # a date with one score for all has no IC
    expected = [reference(day.x, day.y)[0] for _, day in frame.dropna().query("date < 5").groupby("date")]
    sections = CrossSections(frame.date)
    found = ranking_figures(sections.rank(frame.x), sections.rank(frame.y))
    np.testing.assert_allclose(found[figure], [*expected, np.nan])
