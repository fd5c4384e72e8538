"""Run under Slurm: check the job's tasks, and requeue it before its time limit. It imports nothing heavy."""

import os
import re
import signal
import subprocess
import threading

from stocklstm.common.errors import UserError

# What `#SBATCH --signal=USR1@120` sends before the time limit. Windows has no such signal.
TIME_LIMIT: int | None = getattr(signal, "SIGUSR1", None)
time_is_short = threading.Event()
# In a job of such a name, Lightning starts the processes as it would without Slurm. In any other it expects srun to.
_INTERACTIVE_NAMES = ("bash", "interactive")
_RANK_VARIABLES = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")


def is_first_process() -> bool:
    """Return whether this is a run's first process, as its launcher says: Slurm, torchrun or Lightning."""
    return all(os.environ.get(name, "0") == "0" for name in _RANK_VARIABLES)


def listen() -> None:
    """Catch the time-limit signal, which would kill the process, and set a flag so that training can save first."""
    if TIME_LIMIT and threading.current_thread() is threading.main_thread():
        signal.signal(TIME_LIMIT, lambda number, frame: time_is_short.set())


def requeue_after(signal_number: int) -> None:
    """Requeue the job if the signal was the time limit's. Call it once the run is saved and its locks are free."""
    time_is_short.clear()
    job = os.environ.get("SLURM_JOB_ID")
    if signal_number != TIME_LIMIT or not job or not _is_first_task():
        return
    print(f"The time limit is near: requeueing Slurm job {job}.", flush=True)
    try:
        subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True, check=True)
    except subprocess.CalledProcessError as error:
        raise _requeue_failed(job, error.stderr or str(error)) from error
    except OSError as error:
        raise _requeue_failed(job, str(error)) from error


def check_tasks(devices: int, nodes: int) -> None:
    """Refuse a job without exactly one task for each device, and tell Lightning who starts the processes.

    With another number, tasks would train apart, or wait for each other for ever.
    """
    tasks = _tasks()
    if tasks is None:
        return
    if _starts_its_own_processes(tasks):
        os.environ["SLURM_JOB_NAME"] = "interactive"
        return
    _require_task_for_each_device(tasks, devices, nodes)
    if tasks > 1 and not _was_started_by_srun():
        raise UserError(f"The job's {tasks} tasks were not started. Use sbatch, and put `srun` before `stocklstm fit`.")
    os.environ["SLURM_NTASKS_PER_NODE"] = str(devices)  # Lightning refuses a plain --ntasks, even a right one
    if _has_interactive_name():  # srun's tasks inherit it from salloc
        os.environ["SLURM_JOB_NAME"] = "stocklstm"


def require_one_task(command: str) -> None:
    tasks = _tasks() or 1
    if tasks > 1 and _was_started_by_srun():
        raise UserError(f"srun started `stocklstm {command}` {tasks} times, and it is one process. Write `srun -n 1`.")


def gives_each_task_its_cores() -> bool:
    return _tasks() is not None and _was_started_by_srun() and "SLURM_CPUS_PER_TASK" in os.environ


def _requeue_failed(job: str, cause: str) -> UserError:
    fix = "Add `#SBATCH --requeue`, and submit it again."
    return UserError(f"Slurm job {job} is saved, but `scontrol requeue` failed: {cause.strip()}. {fix}")


def _require_task_for_each_device(tasks: int, devices: int, nodes: int) -> None:
    job_nodes = int(os.environ.get("SLURM_NNODES", "1"))
    has_right_total = tasks == devices * nodes
    if has_right_total and job_nodes == nodes and _every_node_has(devices):
        return
    fix = f"Write `#SBATCH --nodes={nodes} --ntasks-per-node={devices}` in place of any -n or --ntasks"
    if not has_right_total and tasks % job_nodes == 0:
        fix += f", or pass --trainer.devices={tasks // job_nodes} --trainer.num_nodes={job_nodes}"
    raise UserError(
        f"Slurm gave {tasks} task(s) on {job_nodes} node(s), and the run uses {devices} device(s) on each of "
        f"{nodes} node(s). {fix}. For more cores, use --cpus-per-task."
    )


def _every_node_has(tasks: int) -> bool:
    """Return whether every node has this many tasks. Slurm writes "4(x2),3" for nodes with 4, 4 and 3."""
    spread = os.environ.get("SLURM_TASKS_PER_NODE", str(tasks))
    counts = re.findall(r"(\d+)(?:\(x\d+\))?", spread)
    return set(counts) == {str(tasks)}


def _tasks() -> int | None:
    """Return the job's number of tasks, or None outside Slurm and under torchrun, which starts its own processes."""
    tasks = os.environ.get("SLURM_NTASKS")
    if not tasks or "LOCAL_WORLD_SIZE" in os.environ:
        return None
    return int(tasks)


def _is_first_task() -> bool:
    return os.environ.get("SLURM_PROCID", "0") == "0"


def _starts_its_own_processes(tasks: int) -> bool:
    """Return whether Lightning, and not srun, must start the other ranks."""
    if _was_started_by_srun():
        return tasks == 1 and _has_interactive_name()
    return _has_interactive_name() or os.environ.get("ENVIRONMENT") != "BATCH"


def _has_interactive_name() -> bool:
    return os.environ.get("SLURM_JOB_NAME") in _INTERACTIVE_NAMES


def _was_started_by_srun() -> bool:
    """Return whether srun runs this command in every task. A batch script and salloc's shell are in no job step."""
    return "SLURM_STEP_ID" in os.environ and not _is_under_pty_shell()


def _is_under_pty_shell() -> bool:
    """Return whether this runs in a shell such as that of `srun --pty bash`.

    An srun from there passes its variables on, but those tasks have no terminal.
    """
    task = int(os.environ.get("SLURM_TASK_PID", os.getpid()))
    if "SLURM_PTY_PORT" not in os.environ or task == os.getpid():
        return False
    import psutil

    try:
        return psutil.Process(task).terminal() is not None
    except psutil.Error:  # a container hides the host's processes
        return True
