#!/usr/bin/env bash
# Install with Windows' own builds of Python and torch under Wine, then run the README's commands and all tests.
#
#     sudo apt-get install wine wine64 binutils-mingw-w64-x86-64 && scripts/wine_check.sh FOLDER [pytest's arguments]
#
# It also needs micromamba, for Python and Microsoft's runtime. A second run reuses what is in FOLDER.
# Wine is not Windows. It shows wrong calls, paths and encodings, but not every file lock, and no GPU.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(realpath --canonicalize-missing "${1:?give a folder to work in}")
shift
python=$work/python
clone="$work/prefix/drive_c/Zoë Müller/stock lstm"

export LANG=C.UTF-8 WINEPREFIX=$work/prefix WINEDEBUG=-all WINEPATH="Z:$python;Z:$python/Library/bin"
# Microsoft's runtime in place of Wine's. No .NET or browser to download, and no debugger to wait after a crash.
export WINEDLLOVERRIDES='ucrtbase,vcruntime140,vcruntime140_1,msvcp140,vcomp140=n,b;mscoree,mshtml,winedbg.exe='
export KMP_AFFINITY=disabled
# Linux lets a process use AMX only after it asks, which a Windows program never does.
export ONEDNN_MAX_CPU_ISA=AVX512_CORE_BF16 MKL_ENABLE_INSTRUCTIONS=AVX512

install_python() {
  # From 3.12, Python calls functions that Wine 8 lacks.
  CONDA_OVERRIDE_WIN=10 micromamba create --quiet --yes --platform win-64 --prefix "$python" --channel conda-forge \
    python=3.11 vc14_runtime vcomp14 ucrt
  rm -rf "${python:?}/lib"  # to Windows, it would be the same folder as Lib
  wine winecfg -v win10
}

# Packages that are written in Rust take random numbers from a library that Wine 8 lacks. This forwards to an older one.
add_random_library() {
  printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > "$work/random.def"
  x86_64-w64-mingw32-ld --dll --entry=0 "$work/random.def" -o "$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll"
}

# Under Wine, Python needs pipes for its input and output.
windows() { true | wine "$@" 2>&1 | cat; }

mkdir -p "$work"
[ -f "$python/python.exe" ] || install_python
add_random_library
mkdir -p "$clone"
git -C "$root" ls-files -z | tar -C "$root" --null --files-from=- -c | tar -C "$clone" -x
cd "$clone"
windows "$python/python.exe" scripts/install.py --dev
windows .venv/Scripts/stocklstm.exe fit --config configs/v100.yaml
windows .venv/Scripts/python.exe scripts/readme_check.py
windows .venv/Scripts/python.exe -u -m pytest -q -n 2 --dist worksteal "$@"
echo "All passed, under $(wine --version)."
