"""Run under Slurm: check the job's tasks, and requeue it before its time limit. It imports nothing heavy."""

import os
import re
import signal
import subprocess
import threading

from stocklstm.errors import UserError

# What `#SBATCH --signal=USR1@120` sends before the time limit. Windows has no such signal.
TIME_LIMIT: int | None = getattr(signal, "SIGUSR1", None)
time_is_short = threading.Event()


def listen() -> None:
    """Catch the time-limit signal, which would kill the process, and set a flag so that training can save first."""
    if TIME_LIMIT and threading.current_thread() is threading.main_thread():
        signal.signal(TIME_LIMIT, lambda number, frame: time_is_short.set())


def requeue_after(signal_number: int) -> None:
    """Requeue the job if the signal was the time limit's. Call it once the run is saved and its locks are free."""
    time_is_short.clear()
    job = os.environ.get("SLURM_JOB_ID")
    if signal_number != TIME_LIMIT or not job or os.environ.get("SLURM_PROCID", "0") != "0":
        return
    print(f"The time limit is near: requeueing Slurm job {job}.", flush=True)
    try:
        subprocess.run(["scontrol", "requeue", job], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = str(getattr(error, "stderr", None) or error).strip()
        fix = "Add `#SBATCH --requeue`, and submit it again."
        raise UserError(f"Slurm job {job} is saved, but `scontrol requeue` failed: {cause}. {fix}") from error


def check_tasks(devices: int, nodes: int) -> None:
    """Training needs one task for each device. Otherwise tasks would train apart, or wait for each other for ever."""
    tasks = _tasks()
    if tasks is None or (_is_shell() and os.environ.get("SLURM_PROCID", "0") == "0"):
        return
    has_nodes = int(os.environ.get("SLURM_NNODES", "1"))
    spread = set(re.findall(r"(\d+)(?:\(x\d+\))?", os.environ.get("SLURM_TASKS_PER_NODE", str(devices))))
    if (tasks, has_nodes, spread) != (devices * nodes, nodes, {str(devices)}):
        fix = f"Write `#SBATCH --nodes={nodes} --ntasks-per-node={devices}` in place of any -n or --ntasks"
        if tasks % has_nodes == 0 and tasks != devices * nodes:
            fix += f", or pass --trainer.devices={tasks // has_nodes} --trainer.num_nodes={has_nodes}"
        raise UserError(
            f"Slurm gave {tasks} task(s) on {has_nodes} node(s), and the run uses {devices} device(s) on each of "
            f"{nodes} node(s). {fix}. For more cores, use --cpus-per-task."
        )
    if tasks > 1 and (_is_batch_script() or _is_shell()):
        raise UserError(f"The job's {tasks} tasks were not started. Use sbatch, and put `srun` before `stocklstm fit`.")
    os.environ["SLURM_NTASKS_PER_NODE"] = str(devices)  # Lightning refuses a plain --ntasks, even a right one


def require_one_task(command: str) -> None:
    if (tasks := _tasks() or 1) > 1 and not _is_batch_script() and not _is_shell():
        raise UserError(f"srun started `stocklstm {command}` {tasks} times, and it is one process. Write `srun -n 1`.")


def gives_each_task_its_cores() -> bool:
    return _tasks() is not None and "SLURM_CPUS_PER_TASK" in os.environ


def _tasks() -> int | None:
    """None outside Slurm, and under torchrun, which starts the processes itself."""
    tasks = os.environ.get("SLURM_NTASKS")
    return int(tasks) if tasks and "LOCAL_WORLD_SIZE" not in os.environ else None


def _is_batch_script() -> bool:
    return os.environ.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in os.environ


def _is_shell() -> bool:
    """In salloc or `srun --pty bash`, Lightning starts the processes as it would without Slurm."""
    return os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive")
