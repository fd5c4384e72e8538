#!/usr/bin/env bash
# Start a one-node Slurm on this machine, and run examples/fit.sbatch and a walk-forward on it. It takes ten minutes.
#
#     sudo apt-get install slurm-wlm munge && make test && sudo scripts/slurm_check.sh
#
# The cluster has its own folder, key and ports, and ends with the script. Its two GPUs are only names.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
export SLURM_CONF=$work/slurm.conf PATH=$root/.venv/bin:$PATH PYTHONPATH=$root/tests
export MASTER_ADDR=127.0.0.1 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

cat > slurm.conf <<CONF
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$work/munge.socket,cred_expire=10
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmctldLogFile=$work/slurmctld.log
SlurmdLogFile=$work/slurmd.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=8 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES
CONF
echo "Name=gpu File=/dev/tty[0-1]" > gres.conf
mkdir state spool
mungekey --create --keyfile munge.key
trap 'scancel --me; sleep 2; kill $(jobs -p); echo "Logs are in $work"' EXIT
munged --foreground --force --socket "$work/munge.socket" --key-file "$work/munge.key" \
  --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" \
  2> munge.log &
sleep 1
slurmctld -D 2> /dev/null &
slurmd -D 2> /dev/null &
for _ in $(seq 30); do [ "$(sinfo -h -o %t 2> /dev/null)" = idle ] && break; sleep 1; done

expect() { grep -q -- "$2" "$1" || { cat "$1"; echo "FAILED: $1 lacks '$2'"; exit 1; }; }
refused() {
  local message=$1
  shift
  if sbatch --quiet --wait --output=refused.log --open-mode=truncate "$@" || grep Traceback refused.log; then
    echo "FAILED: sbatch $* was not refused cleanly"
    exit 1
  fi
  expect refused.log "$message"
}

stocklstm sample synthetic.csv --stocks=20 --days=400
small=(--data.path=synthetic.csv --trainer.accelerator=cpu --model.hidden_size=16 --model.dropout=0.1)

echo "Wrong task counts"
refused "ntasks-per-node=1" -n 4 --wrap "stocklstm fit ${small[*]}"
refused "ntasks-per-node=1" -n 2 --wrap "srun stocklstm fit ${small[*]} --trainer.devices=1"
refused "ntasks-per-node=2" --ntasks-per-node=1 --wrap "srun stocklstm fit ${small[*]} --trainer.devices=2"
refused "before .stocklstm fit" -n 2 --wrap "stocklstm fit ${small[*]} --trainer.devices=2"

echo "Interactive jobs with two tasks"
# `script` gives the job a terminal, as a user's would have.
at_prompt() { timeout 200 script --quiet --return --command "$1" prompt.log > /dev/null; }
on_two="stocklstm fit ${small[*]} --trainer.devices=2 --trainer.max_epochs=1"
number=0
for start in "salloc -n 2 srun" "salloc -n 2 --job-name=mine" "srun -n 2 --pty"; do
  at_prompt "$start $on_two --name=prompt$((++number))"
done
# Only the first task has the terminal. The shell of the other has nobody to type in it.
for start in "" "srun --overlap"; do
  at_prompt "srun -n 2 --pty sh -c '[ ! -t 0 ] || $start $on_two --name=prompt$((++number)); true'"
done
python -c "
from stocklstm import Run
for number in range(1, $number + 1):
    summary = Run(f'runs/prompt{number}/version_0').summary
    assert (summary['status'], summary['settings']['devices']) == ('finished', 2), number"
at_prompt "salloc -n 2 srun stocklstm fit ${small[*]} --name=alone" || true
expect prompt.log "or pass --trainer.devices=2"
[ ! -e runs/alone ] || { echo "FAILED: one of two tasks trained alone"; exit 1; }

echo "A job that reaches its time limit, against one that does not"
long=("$root/examples/fit.sbatch" "${small[@]}" --trainer.max_epochs=12 --patience=12)
sbatch --quiet --wait --output=unbroken.log "${long[@]}" --name=unbroken
slowly='--trainer.callbacks={"class_path": "planted.Dawdle", "init_args": {"step": 0}}'
sbatch --quiet --wait --output=requeued.log --time=2 --signal=USR1@60 "${long[@]}" --name=requeued "$slowly"
expect requeued.log "requeueing Slurm job"
expect requeued.log "Resuming from"
python -c "
from helpers import assert_same_weights
assert_same_weights(*(f'runs/{name}/version_0/checkpoints/last.ckpt' for name in ('unbroken', 'requeued')))"
sbatch --quiet --wait --output=test.log -n 2 --wrap "stocklstm test --ckpt_path runs/requeued"
expect test.log test_loss

echo "Walk-forward folds as Slurm jobs that reach their time limit, against one process"
sent="top 10%and 5%j%x"  # Slurm and submitit would read these as placeholders
folds=(stocklstm walk-forward --config cpu "${small[@]}" --folds=2 --threads=1)
"${folds[@]}" --name=here > here.log 2>&1
"${folds[@]}" --name="$sent" --jobs=2 --slurm="{minutes: 2, signal: USR1@100}" "$slowly" > sent.log 2>&1 \
  || { cat sent.log; exit 1; }
cat "runs/$sent"/slurm/*.out > jobs.log
expect jobs.log "requeueing Slurm job"
cmp runs/here/predictions.parquet "runs/$sent/predictions.parquet"
echo "All passed, on $(sinfo --version)."
