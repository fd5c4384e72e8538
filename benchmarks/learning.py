"""What the shipped configs reach, and how soon shared windows reach the best loss of exact ones."""

from dataclasses import dataclass, replace
from statistics import mean, stdev

from benchmarks.bench import NO_VALIDATION, Bench
from benchmarks.tables import table

SEEDS = (0, 1, 2)
# The best setting found for exact windows.
EXACT_WINDOWS = [
    "--data.labels_per_sequence=1",
    "--data.scoring=exact",
    "--data.batch_size=4096",
    "--model.learning_rate=0.006",
    "--trainer.max_epochs=1",
]


@dataclass(frozen=True)
class Trained:
    """One run of one seed."""

    folder: str
    val_losses: list[float]  # after each epoch
    epoch_ends: list[float]  # seconds from the start
    seconds: float
    test_loss: float | None = None


@dataclass(frozen=True)
class Learning:
    runs: dict[str, list[Trained]]  # for each contender, one for each seed

    def markdown(self) -> str:
        header = ("run", f"best validation loss, {len(SEEDS)} seeds", "test loss", "s in all", "reaches exact's mean")
        rows = [
            (
                name,
                ", ".join(f"{min(run.val_losses):.4f}" for run in seeds),
                _test_loss(seeds),
                f"{mean(run.seconds for run in seeds):.0f}",
                "" if name == "exact" else _against_exact(seeds, self.runs["exact"]),
            )
            for name, seeds in self.runs.items()
        ]
        return table(header, rows)


def learning(bench: Bench) -> Learning:
    bench.worker("run", *bench.options("cpu", *bench.split, "--trainer.max_steps=1", NO_VALIDATION))  # fills the cache
    runs: dict[str, list[Trained]] = {"exact": [], "cpu.yaml": [], "v100.yaml": []}
    for seed in SEEDS:
        exact = _train(bench, seed, "cpu", *EXACT_WINDOWS)
        runs["exact"].append(_tested(bench, _validated_on_every_date(bench, exact)))
        runs["cpu.yaml"].append(_tested(bench, _train(bench, seed, "cpu")))
        runs["v100.yaml"].append(_train(bench, seed, "v100"))
    return Learning(runs)


def _train(bench: Bench, seed: int, config: str, *options: str) -> Trained:
    run = bench.worker("run", *bench.options(config, *bench.split, *options, f"--seed_everything={seed}")).result
    return Trained(
        folder=run["folder"],
        val_losses=[epoch["val_loss"] for epoch in run["curve"]],
        epoch_ends=[epoch["wall_seconds"] for epoch in run["curve"]],
        seconds=run["wall_seconds"]["total"],
    )


def _validated_on_every_date(bench: Bench, one_epoch: Trained) -> Trained:
    """Exact scoring validates on one date in five, and the losses that are compared must be of the same samples."""
    scores = bench.worker("validate", f"--ckpt_path={one_epoch.folder}", "--data.val_stride=1").result
    return replace(one_epoch, val_losses=[scores["val_loss"]])


def _tested(bench: Bench, run: Trained) -> Trained:
    scores = bench.worker("test", *bench.options("cpu", f"--ckpt_path={run.folder}")).result
    return replace(run, test_loss=scores["test_loss"])


def _test_loss(seeds: list[Trained]) -> str:
    losses = [run.test_loss for run in seeds if run.test_loss is not None]
    return f"{mean(losses):.4f} ± {stdev(losses):.4f}" if losses else ""


def _against_exact(seeds: list[Trained], exact: list[Trained]) -> str:
    """One seed's loss is too noisy to time, so this times the seeds' mean of the best loss so far."""
    target = mean(min(run.val_losses) for run in exact)
    common_epochs = min(len(run.val_losses) for run in seeds)
    for epoch in range(common_epochs):
        best_so_far = mean(min(run.val_losses[: epoch + 1]) for run in seeds)
        if best_so_far <= target:
            seconds = mean(run.epoch_ends[epoch] for run in seeds)
            return f"{mean(run.seconds for run in exact) / seconds:.1f} times sooner"
    return "no"
