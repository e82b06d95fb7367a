#!/bin/bash
# Usage: build-deepspeed.sh FOLDER. Builds the installed DeepSpeed again as a wheel with its extensions, which it would
# otherwise compile in each pod: Adam for offloading, and on the CPU its shared-memory collectives.
set -euo pipefail

headers=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
apt-get update
apt-get install --yes --no-install-recommends g++ $([ -e "$headers/Python.h" ] || echo python3-dev)

cd "$(mktemp -d)"
pip download --no-cache-dir --no-deps --no-build-isolation --no-binary deepspeed "$(grep ^deepspeed= /opt/requirements.txt)"
tar --extract --strip-components 1 --file deepspeed-*.tar.gz
if [ "$(uname -m)" = x86_64 ]; then
  # For AVX2, where DeepSpeed would use whatever the building machine, or its emulator, has.
  sed --in-place "s/return '-march=native'/return '-march=x86-64-v3'/; s/-D__\(AVX512\|SCALAR\)__/-D__AVX256__/" \
    op_builder/builder.py
  grep --quiet x86-64-v3 op_builder/builder.py
fi
export DS_ACCELERATOR=${DS_ACCELERATOR:-cuda} DS_BUILD_CPU_ADAM=1
export DS_ENABLE_NINJA=1 CPPFLAGS=-g0 # in parallel, and without the debugging symbols that slow the compiler
[ "$DS_ACCELERATOR" = cuda ] || export DS_BUILD_SHM_COMM=1
pip wheel --no-cache-dir --no-deps --no-build-isolation --wheel-dir "$1" .
