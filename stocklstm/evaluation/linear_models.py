"""The linear baselines. Validation chooses their penalty."""

import copy
from collections.abc import Iterable

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler

from stocklstm.evaluation.baseline_inputs import History
from stocklstm.evaluation.statistics import log_losses

# Penalties are for each sample, on standardised inputs, from the strongest down.
_LOGISTIC_PENALTIES = (1.0, 1e-2, 1e-4)
_RIDGE_PENALTIES = np.logspace(2, -5, 15)
_SAMPLES_AT_A_TIME = 10_000
_LARGEST_FULL_HESSIAN = 1000  # in coefficients of the logistic regression


def logistic_forecasts(history: History, classes: np.ndarray, test_inputs: Iterable[np.ndarray]) -> np.ndarray:
    """[samples, classes], for the classes that training has."""
    model = _fit_logistic(history, classes)
    return np.concatenate([model.predict_proba(_flat(part)) for part in test_inputs])


def ridge_forecasts(history: History, test_inputs: Iterable[np.ndarray]) -> np.ndarray:
    scaler, x, x_val = _standardised(history)
    # The target is repeated for each penalty, so that one fit tries them all.
    targets = np.tile(history.training.labels[:, None], len(_RIDGE_PENALTIES))
    model = Ridge(_RIDGE_PENALTIES * len(x), copy_X=False).fit(x.astype(np.float64), targets)
    errors = model.predict(x_val) - history.validation.labels[:, None]
    best = np.square(errors).mean(axis=0).argmin()
    parts = [model.predict(scaler.transform(_flat(part)))[:, best] for part in test_inputs]
    return np.concatenate(parts).astype(np.float32)


def _fit_logistic(history: History, classes: np.ndarray) -> LogisticRegression:
    """Weakens the penalty until the validation loss rises. The model that is returned takes unscaled inputs."""
    scaler, x, x_val = _standardised(history)
    is_known_class = np.isin(history.validation.labels, classes)
    y_val = classes.searchsorted(history.validation.labels[is_known_class])

    # Features are often close copies of each other. A solver with the full Hessian then needs far fewer steps.
    features = history.training.inputs.shape[2]
    if features > 1 and x.shape[1] * len(classes) <= _LARGEST_FULL_HESSIAN:
        model = LogisticRegression(solver="newton-cholesky", tol=1e-3, warm_start=True)
    else:
        model = LogisticRegression(solver="newton-cg", tol=1e-4, warm_start=True)

    best = model
    lowest_loss = np.inf
    for penalty in _LOGISTIC_PENALTIES:
        _set_penalty(model, penalty * len(x))
        model.fit(x, history.training.labels)
        loss = log_losses(model.predict_proba(x_val)[is_known_class], y_val).sum()
        if loss >= lowest_loss:
            break
        best = copy.deepcopy(model)
        lowest_loss = loss

    # Fold the scaler into the coefficients.
    best.coef_ /= scaler.scale_
    best.intercept_ -= best.coef_ @ scaler.mean_
    return best


def _set_penalty(model: LogisticRegression, strength: float) -> None:
    """scikit-learn 1.10 replaced C with its inverse, alpha."""
    if "alpha" in model.get_params():
        model.set_params(alpha=strength)
    else:
        model.set_params(C=1 / strength)


def _standardised(history: History) -> tuple[StandardScaler, np.ndarray, np.ndarray]:
    """The scaler of the training inputs, and the training and validation inputs after it."""
    unscaled = _flat(history.training.inputs)
    scaler = StandardScaler()
    for start in range(0, len(unscaled), _SAMPLES_AT_A_TIME):  # one `fit` would copy them all in float64
        scaler.partial_fit(unscaled[start : start + _SAMPLES_AT_A_TIME])
    x = scaler.transform(unscaled)
    x_val = scaler.transform(_flat(history.validation.inputs))
    return scaler, x, x_val


def _flat(inputs: np.ndarray) -> np.ndarray:
    return inputs.reshape(len(inputs), -1)
