"""`stocklstm validate` and `stocklstm test`: score a checkpoint on one period, and show its metrics."""

import numpy as np

from stocklstm.common import console
from stocklstm.common.errors import UserError
from stocklstm.config.settings import Settings
from stocklstm.data.overview import tell_of_doubts, tell_of_reading
from stocklstm.hardware.machine import compute_settings
from stocklstm.training import assembly
from stocklstm.training.callbacks.progress import ProgressBar
from stocklstm.training.failures import explained_failures, quiet_libraries
from stocklstm.training.monitor import RankingScores, needs_sharpe, with_every_date
from stocklstm.training.trained import Trained, checkpoint_to_score, load_trained


def evaluate(settings: Settings, period: str) -> dict[str, float]:
    """Show and return a checkpoint's metrics for "val" or "test". It runs on one device, and writes nothing."""
    with quiet_libraries(), compute_settings(settings.run.threads):
        saved = checkpoint_to_score(settings, settings.run.ckpt_path)
        is_asked_for = settings.run.monitor == "sharpe" or settings.is_users("model.cost_bps")
        with_sharpe = is_asked_for or needs_sharpe(saved.options.get("monitor", "loss"), saved.options["model.loss"])
        trained = load_trained(with_every_date(settings) if with_sharpe else settings, saved)
        tell_of_reading(trained.data.samples, saved.fitted)
        tell_of_doubts(trained.data.samples)
        end_rows = _end_rows(trained, period)
        _require_unseen(trained, period, end_rows)
        scores = _scores(trained, period, end_rows, with_sharpe)
    _show(trained, period, end_rows, scores)
    if with_sharpe and f"{period}_sharpe" not in scores:
        console.warn("there is no Sharpe ratio. It needs forward returns, several stocks and scores that differ.")
    return scores


def _end_rows(trained: Trained, period: str) -> np.ndarray:
    """Choose the windows to score: the period's, or all of them where the data has no such period."""
    samples = trained.data.samples
    options = trained.data.options
    if options.val_start or options.test_start:
        return samples.end_rows(period)
    if samples.is_new_data:
        console.say("This is not the data that the checkpoint was trained on, so all of it is scored.")
        return samples.all_end_rows(options.train_start, options.test_end, labelled=True)
    was_split = trained.saved.fitted.dates["val_start"] is not None
    if was_split:
        return samples.end_rows(period)
    if not trained.saved.is_imported:
        fix = "Give another --data.path."
        raise UserError(f"{trained.saved.path}: it was trained on all of this data, with no split. {fix}")
    console.warn("this is the data that the weights were trained on. Scoring it checks the import, not their skill.")
    return samples.all_end_rows(labelled=True)


def _require_unseen(trained: Trained, period: str, end_rows: np.ndarray) -> None:
    """Refuse dates that the model has seen. `validate` may score those of its own file, and those that are named."""
    samples = trained.data.samples
    table = samples.table
    seen_until = trained.saved.fitted.seen_until
    if not table.dates or not seen_until or table.index["day"][end_rows].min() >= table.day_after(seen_until):
        return
    cause = f"the model has seen dates up to {seen_until}"
    later = table.dates[table.day_after(seen_until) :]
    fix = f"Add --data.{period}_start={later[0]}" if later else "Give a file of later dates"
    first_date = table.calendar[table.index["day"][end_rows].min()]
    all_the_same = f"To score them all the same, use `validate --data.val_start={first_date}`."
    if period == "test" or (samples.is_new_data and not trained.data.options.val_start):
        raise UserError(f"{table.source}: {cause}, so a score on them would flatter it. {fix}. {all_the_same}")
    if samples.is_new_data:
        console.warn(f"{cause}, so these scores are not out of sample.")


def _scores(trained: Trained, period: str, end_rows: np.ndarray, with_sharpe: bool) -> dict[str, float]:
    given = trained.settings.trainer_arguments()
    ranking = RankingScores(trained.data.samples, with_sharpe)
    trainer = assembly.make_trainer(
        given,
        trained.placement,
        logger=False,
        callbacks=[ProgressBar(), ranking, *assembly.as_list(given["callbacks"])],
        devices=given["devices"][:1] if isinstance(given["devices"], list) else 1,
        num_nodes=1,
        strategy="auto",
    )
    # The loader is made before the Trainer runs, and needs the model and the device to size its micro-batches.
    data = trained.data
    trainer.strategy.connect(trained.model)
    data.trainer = trainer
    data.setup(period)
    run = trainer.validate if period == "val" else trainer.test
    with explained_failures(data):
        results = run(trained.model, data.loader(data.samples.with_unlabelled(end_rows)), verbose=False)
    scores = results[0] if results else {}
    of_ranking = [f"{period}_{name}" for name in ranking.names]
    return {name: scores[name] for name in sorted(scores, key=of_ranking.__contains__)}  # the loss comes first


def _show(trained: Trained, period: str, end_rows: np.ndarray, scores: dict[str, float]) -> None:
    samples = trained.data.samples
    table = samples.table
    days = table.calendar[table.index["day"][end_rows]]
    span = f"{days.min()} to {days.max()}, with {trained.data.scoring} scoring"
    console.say(f"{trained.saved.path} on {len(end_rows):,} samples of {table.source}, {span}:")
    for name, value in scores.items():
        console.say(f"  {name:<14} {value:.6f}")
    if period == "val" and len(end_rows) < samples.counts["val"] and not samples.is_new_data:
        console.say(f"As in training, 1 date in {samples.val_stride} was scored; --data.val_stride=1 scores all.")
