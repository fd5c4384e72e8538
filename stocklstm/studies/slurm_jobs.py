"""Send a study's runs out as Slurm jobs, through submitit."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from stocklstm.common import console
from stocklstm.common.errors import Stopped, UserError
from stocklstm.common.storage import short_hash, writing
from stocklstm.hardware import slurm

_POLL_SECONDS = 20
Submit = Callable[[Callable[[], Any]], "_SlurmJob"]


@contextmanager
def slurm_jobs(options: dict[str, Any], logs: Path) -> Iterator[Submit]:
    """Yield a function that submits a task as a job. Jobs that are unfinished at the end are cancelled."""
    with _path_without_patterns(logs.absolute()) as plain_logs, _jobs(options, logs, plain_logs) as submit:
        yield submit


@contextmanager
def _path_without_patterns(folder: Path) -> Iterator[Path]:
    """Yield the folder, or a link to it. In a path, Slurm and submitit both read `%j` and its like as placeholders."""
    if not _has_pattern(folder):
        yield folder
        return
    # The nearest parent is the likeliest to be on a disk that all nodes see.
    parent = next(parent for parent in folder.parents if not _has_pattern(parent))
    link = parent / f".stocklstm-slurm-{short_hash(folder)}"
    with writing(link, fix=f"Slurm needs this link to {folder}. Or take the % or backslash out of that path."):
        folder.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():  # a killed command leaves its link, since its jobs run on
            link.symlink_to(folder)
    try:
        yield link
    finally:
        link.unlink(missing_ok=True)


def _has_pattern(path: Path) -> bool:
    """Tell whether a path has a % or a backslash, which makes Slurm ignore every placeholder, submitit's own too."""
    return any(character in part for part in path.parts[1:] for character in "%\\")


@contextmanager
def _jobs(options: dict[str, Any], logs: Path, plain_logs: Path) -> Iterator[Submit]:
    try:
        import submitit
    except ImportError:
        raise UserError("--slurm needs submitit. Run: pip install submitit") from None
    try:
        executor = submitit.SlurmExecutor(plain_logs)
    except RuntimeError as error:
        raise UserError("--slurm: no `srun` was found. Run it on a Slurm cluster, or remove the option.") from error
    given = {name.replace("-", "_"): value for name, value in options.items()}
    minutes = given.pop("minutes", 60)
    # Our own signal in place of submitit's, which would requeue without saving.
    seconds_of_warning = min(120, 20 * minutes)
    ours = {"requeue": True, "signal": f"USR1@{seconds_of_warning}"}
    executor.update_parameters(job_name="stocklstm", time=minutes, additional_parameters=ours | given)
    cluster_config = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
    jobs: list[Any] = []

    def submit(task: Callable[[], Any]) -> _SlurmJob:
        with submitit.helpers.clean_env():  # or the job would inherit the Slurm settings of the one that sends it
            os.environ.update(cluster_config)
            try:
                jobs.append(executor.submit(partial(_in_job, task)))
            except submitit.core.utils.FailedJobError as error:
                fix = "Check --slurm."
                raise UserError(f"sbatch refused a job: {' '.join(str(error).split())[:300]}. {fix}") from error
        return _SlurmJob(jobs[-1], logs)

    try:
        yield submit
    finally:
        _cancel_unfinished(jobs)


def _cancel_unfinished(jobs: list[Any]) -> None:
    unfinished = [job for job in jobs if not job.paths.result_pickle.exists()]
    if unfinished:
        console.say(f"Cancelling {len(unfinished)} Slurm job(s). Those that are training save first.")
    for job in unfinished:
        with suppress(OSError):
            job.cancel(check=False)


def _in_job(task: Callable[[], Any]) -> Any:
    """Run a task inside its job.

    One that is stopped leaves no result: it is requeued, by us or after preemption, or else it has failed.
    """
    slurm.listen()
    outcome = task()
    if isinstance(outcome, Stopped):
        slurm.requeue_after(outcome.signal_number)
        sys.exit(outcome.exit_status)
    return outcome


class _SlurmJob:
    """A submitted job.

    It asks `squeue` whether it lives, since not every cluster has the `sacct` that submitit asks.
    """

    def __init__(self, job: Any, logs: Path) -> None:
        self._job = job
        self._error_log = logs / job.paths.stderr.name
        self._asked_at = time.monotonic()
        self._times_missed = 0  # how many polls in a row have not found it in the queue

    def done(self) -> bool:
        if time.monotonic() - self._asked_at > _POLL_SECONDS:
            queue = subprocess.run(["squeue", "--me", "-h", "-o", "%i"], capture_output=True, text=True)
            is_gone = queue.returncode == 0 and self._job.job_id not in queue.stdout.split()
            self._asked_at = time.monotonic()
            self._times_missed = self._times_missed + 1 if is_gone else 0
        # A shared disk may show the result late, so a job that has left the queue gets one more poll.
        return self._job.paths.result_pickle.exists() or self._times_missed > 1

    def result(self) -> Any:
        import submitit

        with suppress(submitit.core.utils.FailedJobError):
            if self._job.paths.result_pickle.exists():
                return self._job.result()
        cause = f"Slurm job {self._job.job_id} ended without a result. {self._error_log} says why"
        raise UserError(f"{cause}. Run the same command to continue.")
