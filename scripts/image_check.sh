#!/usr/bin/env bash
# Build the Dockerfile with no Docker engine, then fit, stop, resume and report in it as user 1000.
#
#     sudo apt-get install buildah podman runc debootstrap && sudo scripts/image_check.sh FOLDER TORCH_WHEEL
#
# The base is a stand-in made from Debian's packages. TORCH_WHEEL is a torch 2.13.0 for Python 3.11, best a CPU build.
# The images are kept in FOLDER, apart from any others of yours.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(realpath --canonicalize-missing "${1:?give a folder to work in}")
wheel=$(realpath "${2:?give a wheel of torch}")
storage=(--root "$work/images" --runroot "$work/state")
runtime=(--runtime runc)  # crun refuses a machine that has both versions of cgroups
mkdir -p "$work"
cd "$work"

containers() { podman "${storage[@]}" "${runtime[@]}" "$@"; }

make_base() {
  debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm base > debootstrap.log
  chroot base python3 -m venv /usr/local
  # It trusts what this machine trusts, so that it works behind a proxy.
  cp /etc/ssl/certs/ca-certificates.crt base/etc/ssl/certs/
  printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n' > base/etc/pip.conf
  tar -C base -c . | containers import --quiet --change ENV=PATH=/usr/local/bin:/usr/bin:/usr/sbin - base
}

containers image exists base || make_base
buildah "${storage[@]}" build "${runtime[@]}" --layers --network=host --volume "$(dirname "$wheel"):/wheels:ro" --tag stocklstm \
  --build-arg BASE_IMAGE=localhost/base --build-arg TORCH_SOURCE="/wheels/$(basename "$wheel")" "$root"

rm -rf data runs
install -d -o 1000 data runs
# Podman would raise these two limits, which a sandbox may not allow.
run() { containers run --rm --network=none --ulimit=nofile=4096 --ulimit=nproc=4096 "$@"; }
in_image() { run --volume "$work/runs:/work/runs" "$@"; }
with_data() { in_image --volume "$work/data:/work/data:ro" "$@"; }
fail() { echo "FAILED: $1"; exit 1; }
fit=(fit --config configs/v100.yaml --data.path=data/crsp.csv.gz --ckpt_path=last)

in_image --volume "$work/data:/work/data" stocklstm sample data/crsp.csv.gz --layout ciz
with_data stocklstm "${fit[@]}" --name=unbroken

echo "A stop by SIGTERM, as from docker stop"
with_data --name stopped stocklstm "${fit[@]}" --name=stopped > stopped.log 2>&1 &
until grep -q "^Epoch 0" stopped.log; do
  kill -0 $! || fail "$(cat stopped.log)"
  sleep 0.1
done
containers stop --time 10 stopped
status=0
wait $! || status=$?
[ $status = 143 ] && grep "Stopped and saved" stopped.log || fail "status $status: $(cat stopped.log)"

with_data stocklstm "${fit[@]}" --name=stopped | tee resumed.log
grep -q "Resuming from" resumed.log || fail "it began again"
in_image --entrypoint python stocklstm -c "
import torch
first, second = (torch.load(f'runs/{name}/version_0/checkpoints/last.ckpt') for name in ('unbroken', 'stopped'))
torch.testing.assert_close(first['state_dict'], second['state_dict'], rtol=0, atol=0)"

with_data stocklstm report runs/stopped
with_data stocklstm predict --ckpt_path runs/stopped --data.path data/crsp.csv.gz --output runs/scores.parquet
with_data stocklstm doctor --config configs/v100.yaml --data.path=data/crsp.csv.gz
echo "The default command, with no folder mounted"
run stocklstm
[ -z "$(find runs ! -uid 1000)" ] || fail "some files are not user 1000's"
echo "All passed, on $(buildah --version) and $(podman --version)."
