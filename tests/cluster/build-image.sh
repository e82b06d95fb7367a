#!/bin/bash
# Usage: [DEEPSPEED_EXTENSIONS=without] build-image.sh operator|trainer-cpu|trainer-cuda [COMMAND...]
# Builds an image from its real Dockerfile, without a registry or Docker, into .cache/images/NAME.tar.
# Given a command, runs that in the image instead of writing the archive.
set -Eeuo pipefail
source "$(dirname "$0")/common.sh"
NAME=${1:?image name} IMAGES=$CACHE/images BASE=localhost/qlorajob-base:local
cd "$ROOT"
mkdir -p "$IMAGES"
LOG=$IMAGES/$NAME.log TAG=localhost/qlorajob-$NAME:local
OPTIONS=()
if [ "$NAME" != operator ]; then
  OPTIONS=(--build-arg "VARIANT=${NAME#trainer-}" --build-arg "DEEPSPEED_EXTENSIONS=${DEEPSPEED_EXTENSIONS:-with}")
fi
exec 3>&2
trap 'tail -n 30 "$LOG" >&3' ERR

buildah() { command buildah --root "$CACHE/buildah" --runroot "$CACHE/buildah-run" --storage-driver overlay "$@"; }

build_base() {
  local mirror container root=$CACHE/base-root
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
  rm -rf --one-file-system "$root"
  unshare --mount debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates bookworm "$root" $mirror
  rm -rf "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*
  container=$(buildah from scratch)
  buildah add "$container" "$root" /
  buildah config --env PATH=/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --rm "$container" $BASE
  rm -rf --one-file-system "$root"
}

# Lends the host's pip certificate, index and wheel folders to the build as mounts, so none ends up in the image.
pip_mounts() {
  local config=$IMAGES/$NAME.pip.conf
  echo "[global]" >"$config"
  for key in cert index-url find-links; do
    local variable=PIP_${key^^}; variable=${variable//-/_}
    local value=${!variable:-$("$ROOT/.venv/bin/pip" config get "global.$key" 2>/dev/null || true)}
    [ -n "$value" ] || continue
    echo "$key = $value" >>"$config"
    for path in $value; do [ ! -e "$path" ] || echo "--volume=$path:$path:ro"; done
  done
  echo "--volume=$config:/etc/pip.conf:ro"
}

build() {
  {
    flock 9 # two builds may both find the base missing
    if ! buildah inspect --type image $BASE &>/dev/null; then
      echo "Building a Debian base image"
      build_base &>"$LOG"
    fi
  } 9>"$IMAGES/base.lock"
  echo "Building the $NAME image"
  mapfile -t arguments < <(pip_mounts)
  buildah bud --isolation chroot --pull-never --layers --build-arg BASE_IMAGE=$BASE "${arguments[@]}" "${OPTIONS[@]}" \
    --file "image/Dockerfile.${NAME%-*}" --tag "$TAG" . &>"$LOG"
}

if (($# > 1)); then
  build
  container=$(buildah from --pull-never "$TAG")
  trap 'buildah rm "$container" >/dev/null' EXIT
  buildah run --isolation chroot "$container" -- "${@:2}"
  exit
fi

sources=$(find pyproject.toml requirements operator image -type f -not -name '*.pyc' -print0 |
  sort -z | xargs -0 sha256sum | sha256sum)${OPTIONS[*]}
if [ -e "$IMAGES/$NAME.tar" ] && [ "$sources" = "$(cat "$IMAGES/$NAME.sources")" ]; then exit 0; fi
build
rm -f "$IMAGES/$NAME".{tar,part}
echo "$sources" >"$IMAGES/$NAME.sources"
buildah push "$TAG" "docker-archive:$IMAGES/$NAME.part:$TAG" &>>"$LOG"
mv "$IMAGES/$NAME.part" "$IMAGES/$NAME.tar"
