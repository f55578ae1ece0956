#!/usr/bin/env bash
# Build the Dockerfile of HEAD with buildah, run it as a cluster user would, and convert it to a .sif.
# It needs no Docker engine and no image registry. Run it as root, with buildah, debootstrap and
# apptainer on the PATH.
#
#   scripts/check_image.sh SCRATCH_DIR [TEMPLATEFLOW_HOME]
#
# TEMPLATEFLOW_HOME holds the atlas, where it cannot be downloaded. BASE_IMAGE names a base to pull;
# without it, one is made with debootstrap and kept in SCRATCH_DIR for the next time.
set -euo pipefail

repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
mkdir -p "${1:?usage: $0 SCRATCH_DIR [TEMPLATEFLOW_HOME]}"
scratch=$(realpath "$1")
atlas=${2:-}
image=localhost/bids-petquant
base=${BASE_IMAGE:-localhost/bids-petquant-base}
max_bytes=1500000000

export BUILDAH_ISOLATION=chroot CONTAINERS_STORAGE_CONF=$scratch/storage.conf
cat >"$CONTAINERS_STORAGE_CONF" <<EOF
[storage]
driver = "vfs"
runroot = "$scratch/run"
graphroot = "$scratch/storage"
EOF

step() { printf '\n== %s\n' "$*"; }
fail() { echo "error: $*" >&2; exit 1; }

make_base() {
    local container
    [[ -d $scratch/rootfs ]] ||
        debootstrap --variant=minbase --include=python3,python3-venv,ca-certificates \
            bookworm "$scratch/rootfs"
    rm -f "$scratch"/rootfs/var/cache/apt/archives/*.deb
    container=$(buildah from scratch)
    buildah add -q "$container" "$scratch/rootfs" /
    buildah config --env PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
    buildah commit -q --rm "$container" "$base"
}

build() {
    local context=$scratch/context trust=()
    rm -rf "$context"
    mkdir "$context"
    git -C "$repository" archive HEAD | tar -x -C "$context"
    [[ -z $atlas ]] || cp -rL "$atlas" "$context/templateflow"
    # Behind a proxy, pip needs the host's certificates. They are mounted, and stay out of the image.
    [[ -z ${PIP_CERT:-} ]] || trust=(-v "$PIP_CERT:/run/ca.crt:ro" --build-arg PIP_CERT=/run/ca.crt)
    buildah bud --build-arg "BASE_IMAGE=$base" "${trust[@]}" -t "$image" "$context"
}

# Uid 1000 has no passwd entry, no home and no network. It can write only to /out and to an empty
# /dev/shm, as under docker run --read-only. numba's log is unbuffered, or workers' lines are lost.
as_user() {
    local input=$1
    shift
    unshare --net --mount sh -c 'mount -t tmpfs tmpfs /dev/shm && exec "$@"' sh \
        buildah run --user 1000:1000 --env HOME=/nonexistent \
        --env NUMBA_DEBUG_CACHE=1 --env PYTHONUNBUFFERED=1 \
        -v "$input:/data:ro" -v "$scratch/out:/out" \
        -v "$scratch/empty:/tmp:ro" -v "$scratch/empty:/var/tmp:ro" "$container" -- "$@" |
        tee -a "$scratch/run.log" | { grep -v '\[cache\]' || true; }
}

run() {
    container=$(buildah from -q --pull-never "$image")
    trap 'buildah rm "$container" >/dev/null' EXIT
    rm -rf "$scratch/out" "$scratch/run.log"
    mkdir -p "$scratch/empty"
    install -d -o 1000 -g 1000 "$scratch/out"
    as_user "$scratch/empty" bids-petquant-demo /out/demo
    # With no labels given, the regions come from the atlas in the image.
    local raw=$scratch/out/demo/bids
    as_user "$raw" bids-petquant /data /out/atlas participant --participant-label 01
    as_user "$raw" bids-petquant /data /out/atlas group
    [[ -s $scratch/out/atlas/sub-01.html && -s $scratch/out/atlas/group/group.html ]] ||
        fail "a report is missing"
    grep -q '\[cache\] data loaded' "$scratch/run.log" || fail "no compiled kernel was used"
    ! grep '\[cache\] data saved' "$scratch/run.log" || fail "these kernels were compiled again"
}

convert() {
    rm -f "$scratch/image.tar"
    buildah push -q "$image" "docker-archive:$scratch/image.tar"
    local bytes
    bytes=$(stat -c %s "$scratch/image.tar")
    echo "the image is $((bytes / 1000000)) MB, uncompressed"
    ((bytes < max_bytes)) || fail "the image is too large"
    APPTAINER_CACHEDIR=$scratch/apptainer APPTAINER_TMPDIR=$scratch apptainer -q build --force \
        "$scratch/bids-petquant.sif" "docker-archive:$scratch/image.tar"
    apptainer sif list "$scratch/bids-petquant.sif"
    echo "$scratch/bids-petquant.sif is $(($(stat -c %s "$scratch/bids-petquant.sif") / 1000000)) MB"
}

[[ -n ${BASE_IMAGE:-} ]] || buildah images -q "$base" &>/dev/null || { step "Base image"; make_base; }
step "Build"
build
step "Both levels as uid 1000"
run
step "Convert to a .sif"
convert
