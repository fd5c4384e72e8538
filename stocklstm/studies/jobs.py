"""Run a study's independent runs side by side: in processes on this machine, or as Slurm jobs."""

import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm import tqdm

from stocklstm.common import console
from stocklstm.common.child_processes import stop_when_closed
from stocklstm.common.console import escape_what_cannot_be_printed
from stocklstm.common.errors import Stopped, UserError
from stocklstm.config.commands import JobOptions
from stocklstm.hardware import slurm
from stocklstm.hardware.machine import this_machine
from stocklstm.studies.slurm_jobs import slurm_jobs

Result = TypeVar("Result")
Submit = Callable[[Callable[[], Any]], Any]  # gives an object with done() and result()
_SECONDS_TO_SAVE = 60


def results_of(
    tasks: Iterator[Callable[[], Result]], options: JobOptions, folder: Path
) -> Generator[Result, None, None]:
    """Yield results as they finish. A task is drawn only when a worker is free, so it can use the results so far."""
    if options.jobs == 1 and options.slurm is None:
        yield from (task() for task in tasks)
        return
    engine = _processes(options.jobs) if options.slurm is None else slurm_jobs(options.slurm, folder / "slurm")
    try:
        with engine as submit:
            yield from _as_finished(tasks, submit, options.jobs)
    except KeyboardInterrupt:
        raise Stopped(signal.SIGINT) from None
    except SystemExit:  # `cli.main` turns SIGTERM into this
        raise Stopped(signal.SIGTERM) from None


def _as_finished(tasks: Iterator[Callable[[], Result]], submit: Submit, jobs: int) -> Iterator[Result]:
    running: list[Any] = []
    with console.progress("Runs finished", None, " runs", unit_scale=False) as bar:
        while True:
            for task in islice(tasks, jobs - len(running)):
                running.append(submit(partial(_outcome, task)))
            if not running:
                return
            job = _first_to_finish(running)
            running.remove(job)
            bar.update()
            outcome = job.result()
            if isinstance(outcome, BaseException):
                raise outcome
            yield outcome


def _first_to_finish(running: list[Any]) -> Any:
    while True:
        for job in running:
            if job.done():
                return job
        _stop_if_time_is_short()
        time.sleep(0.1)


def _stop_if_time_is_short() -> None:
    if slurm.time_is_short.is_set() and slurm.TIME_LIMIT:
        raise Stopped(slurm.TIME_LIMIT)


def _outcome(task: Callable[[], Any]) -> Any:
    """Return a task's result, or an error that is meant for the user, which an executor would wrap in a traceback."""
    try:
        with console.muted():
            return task()
    except (UserError, OSError, Stopped) as error:
        if isinstance(error, Stopped) and multiprocessing.parent_process():
            os._exit(0)  # it has saved, and its pool is ending
        return error


@contextmanager
def _processes(jobs: int) -> Iterator[Submit]:
    """Start a pool of workers that share out the GPUs and the cores. On an error they save before they end."""
    context = multiprocessing.get_context("spawn")
    earlier_children = set(multiprocessing.active_children())
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = listed.split(",") if listed else [str(index) for index in range(torch.cuda.device_count())]
    threads = max(1, this_machine().cores // jobs)
    workers_started = context.Value("i", 0)
    stop_receiver, stop_sender = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (stop_receiver, workers_started, gpus, threads))
    try:
        yield pool.submit
    except BaseException as error:
        workers = set(multiprocessing.active_children()) - earlier_children
        stop_sender.close()  # a worker that is training saves first
        for worker in workers:
            worker.join(_SECONDS_TO_SAVE)
            worker.kill()
        if isinstance(error, BrokenExecutor):
            _stop_if_time_is_short()
            fix = "If memory ran out, lower --jobs. Run the same command to continue."
            raise UserError(f"A run's process was killed. {fix}") from error
        raise
    finally:
        pool.shutdown(cancel_futures=True)
        stop_sender.close()


def _start_worker(stop_receiver: Any, started: Any, gpus: list[str], threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C too, and ends its workers
    slurm.listen()
    escape_what_cannot_be_printed()
    tqdm.set_lock(threading.RLock())  # tqdm's default is a semaphore, which a worker that ends abruptly would leak
    with started.get_lock():
        number = started.value
        started.value += 1
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpus[number % len(gpus)]
    torch.set_num_threads(min(threads, torch.get_num_threads()))
    stop_when_closed(stop_receiver, then=_end_with_parent)


def _end_with_parent() -> None:
    """Exit when the parent dies. An orphaned worker would keep its run locked, and the study could not continue."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
