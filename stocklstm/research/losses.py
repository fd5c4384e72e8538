"""How close each forecaster comes to the classes, or to a numeric target."""

from itertools import combinations

import numpy as np
import pandas as pd

from stocklstm.data.table import ClassValue
from stocklstm.research import statistics as stats
from stocklstm.research.forecasters import Forecaster

ByDate = dict[str, pd.Series]  # each forecaster's mean loss on each date


def class_losses(
    frame: pd.DataFrame, forecasters: list[Forecaster], classes: list[ClassValue]
) -> tuple[ByDate, dict[str, pd.DataFrame]]:
    """The first forecaster is the model."""
    truth, daily, rows, tables = frame["class"].to_numpy(), {}, [], {}
    for forecaster in forecasters:
        if (probabilities := forecaster.probabilities(frame)) is None:
            continue
        losses = stats.log_losses(probabilities, truth)
        confusion = stats.confusion_matrix(truth, probabilities.argmax(axis=1), len(classes))
        daily[forecaster.name] = pd.Series(losses, frame.index).groupby(frame.date).mean()
        rows.append((forecaster.name, losses.mean(), np.trace(confusion) / len(truth), stats.matthews(confusion)))
        if forecaster is forecasters[0]:
            table = {"class": [str(value) for value in classes], "true_share": confusion.sum(axis=1) / len(truth)}
            table["predicted_share"] = confusion.sum(axis=0) / len(truth)
            table |= {f"predicted_as_{i}": confusion[:, i] for i in range(len(classes))}
            tables["confusion"] = pd.DataFrame(table)
    return daily, tables | {"forecasts": pd.DataFrame(rows, columns=["forecaster", "log_loss", "accuracy", "mcc"])}


def squared_errors(
    frame: pd.DataFrame, forecasters: list[Forecaster], lags: int
) -> tuple[ByDate, dict[str, pd.DataFrame]]:
    """R² and Diebold and Mariano's test, both as Gu, Kelly and Xiu (2020) define them for a panel."""
    target = frame["label"].astype(np.float64)
    errors = {each.name: (target - value) ** 2 for each in forecasters if (value := each.value(frame)) is not None}
    daily = {name: error.groupby(frame.date).mean() for name, error in errors.items()}
    rows = [(name, error.mean() ** 0.5, 1 - error.sum() / (target**2).sum()) for name, error in errors.items()]
    gains = {
        (name, other): stats.newey_west(daily[other] - daily[name], lags) for name, other in combinations(daily, 2)
    }
    tests = [(*pair, gain.mean, gain.t) for pair, gain in gains.items()]
    return daily, {
        "forecasts": pd.DataFrame(rows, columns=["forecaster", "rmse", "r2"]),
        "diebold_mariano": pd.DataFrame(tests, columns=["forecaster", "against", "error_saved", "t"]),
    }
