#!/usr/bin/env bash
# Run the kernel's tests and the README's commands on 64-bit Arm, emulated by QEMU. It shows results, never speed.
#
#     sudo apt-get install qemu-user mmdebstrap && make test && sudo scripts/arm_check.sh FOLDER
#
# FOLDER gets Debian's Python for Arm, with the Arm builds of the packages in .venv. A second run reuses them.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(realpath --canonicalize-missing "${1:?give a folder to work in}")
system=$work/debian
venv=$work/venv
packages=$venv/lib/python3.11/site-packages

install_python() {
  mmdebstrap --quiet --variant=extract --arch=arm64 --include=python3.11,libstdc++6,libgomp1,tzdata bookworm "$system"
  # QEMU would show the host's processor. This is a Neoverse N1, as in Graviton 2 and Ampere Altra.
  mkdir -p "$system/proc"
  for core in $(seq 0 $(($(nproc) - 1))); do
    printf '%s\t: %s\n' processor "$core" Features "fp asimd aes crc32 atomics fphp asimdhp asimdrdm asimddp" \
      "CPU implementer" 0x41 "CPU architecture" 8 "CPU variant" 0x3 "CPU part" 0xd0c "CPU revision" 1
    echo
  done > "$system/proc/cpuinfo"

  # Python takes this script for itself, so the processes that it starts are emulated too.
  mkdir -p "$venv/bin"
  echo "home = $system/usr/bin" > "$venv/pyvenv.cfg"
  launcher python "qemu-aarch64 -cpu neoverse-n1 -L '$system' -0 '$venv/bin/python' '$system/usr/bin/python3.11'"
  launcher stocklstm "'$venv/bin/python' -m stocklstm"
  launcher tensorboard "'$venv/bin/python' -m tensorboard.main"
}

launcher() {
  printf '#!/bin/sh\nexec %s "$@"\n' "$2" > "$venv/bin/$1"
  chmod +x "$venv/bin/$1"
}

install_packages() {
  local pip=("$root/.venv/bin/python" -m pip)
  # Later builds of torch for Arm bring gigabytes of CUDA.
  { "${pip[@]}" freeze --all --exclude-editable | grep -Ev '^(torch=|triton|cuda-|nvidia-[^m])'; echo torch==2.10.0; } \
    > "$work/requirements.txt"
  "${pip[@]}" install --quiet --no-deps --only-binary=:all: --python-version=3.11 --target="$packages" \
    --platform=manylinux2014_aarch64 --platform=manylinux_2_{17..36}_aarch64 -r "$work/requirements.txt"
  echo "$root" > "$packages/stocklstm.pth"
}

mkdir -p "$work"
[ -x "$venv/bin/tensorboard" ] || install_python
[ -f "$packages/stocklstm.pth" ] || install_packages
export NUMBA_CACHE_DIR=$work/kernels
cd "$root"
"$venv/bin/python" -m pytest -q -n 2 --dist worksteal tests/model/test_fused{,_threads,_spills}.py
"$venv/bin/python" scripts/readme_check.py --small
echo "All passed, under $(qemu-aarch64 --version | head -n 1)."
