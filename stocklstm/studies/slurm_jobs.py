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

from stocklstm import console
from stocklstm.errors import Stopped, UserError
from stocklstm.hardware import slurm

_POLL_SECONDS = 20


@contextmanager
def slurm_jobs(options: dict[str, Any], logs: Path) -> Iterator[Callable[[Callable[[], Any]], "_SlurmJob"]]:
    try:
        import submitit
    except ImportError:
        raise UserError("--slurm needs submitit. Run: pip install submitit") from None
    try:
        executor = submitit.SlurmExecutor(logs.absolute())
    except RuntimeError as error:
        raise UserError("--slurm: no `srun` was found. Run it on a Slurm cluster, or remove the option.") from error
    given = {name.replace("-", "_"): value for name, value in options.items()}
    minutes = given.pop("minutes", 60)
    # Our own signal in place of submitit's, which would requeue without saving.
    ours = {"requeue": True, "signal": f"USR1@{min(120, 20 * minutes)}"}
    executor.update_parameters(job_name="stocklstm", time=minutes, additional_parameters=ours | given)
    cluster = {name: value for name, value in os.environ.items() if name.startswith("SLURM_CONF")}
    jobs: list[Any] = []

    def submit(task: Callable[[], Any]) -> _SlurmJob:
        with submitit.helpers.clean_env():  # or the job would inherit the Slurm settings of the one that sends it
            os.environ.update(cluster)
            try:
                jobs.append(executor.submit(partial(_in_job, task)))
            except submitit.core.utils.FailedJobError as error:
                fix = "Check --slurm."
                raise UserError(f"sbatch refused a job: {' '.join(str(error).split())[:300]}. {fix}") from error
        return _SlurmJob(jobs[-1])

    try:
        yield submit
    finally:
        if unfinished := [job for job in jobs if not job.paths.result_pickle.exists()]:
            console.say(f"Cancelling {len(unfinished)} Slurm job(s). Those that are training save first.")
        for job in unfinished:
            with suppress(OSError):
                job.cancel(check=False)


def _in_job(task: Callable[[], Any]) -> Any:
    """A job that is stopped leaves no result: it is requeued, by us or after preemption, or else it has failed."""
    slurm.listen()
    if isinstance(outcome := task(), Stopped):
        slurm.requeue_after(outcome.signal_number)
        sys.exit(128 + outcome.signal_number)
    return outcome


class _SlurmJob:
    """submitit asks `sacct` whether a job lives, which not every cluster has. This asks `squeue`."""

    def __init__(self, job: Any) -> None:
        self._job, self._asked, self._misses = job, time.monotonic(), 0

    def done(self) -> bool:
        if time.monotonic() - self._asked > _POLL_SECONDS:
            queue = subprocess.run(["squeue", "--me", "-h", "-o", "%i"], capture_output=True, text=True)
            is_gone = queue.returncode == 0 and self._job.job_id not in queue.stdout.split()
            self._asked, self._misses = time.monotonic(), self._misses + 1 if is_gone else 0
        return self._job.paths.result_pickle.exists() or self._misses > 1  # a shared disk may show the result late

    def result(self) -> Any:
        import submitit

        with suppress(submitit.core.utils.FailedJobError):
            if self._job.paths.result_pickle.exists():
                return self._job.result()
        cause = f"Slurm job {self._job.job_id} ended without a result. {self._job.paths.stderr} says why"
        raise UserError(f"{cause}. Run the same command to continue.")
