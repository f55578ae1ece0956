#!/usr/bin/env bash
# On a one-node SLURM of its own, on loopback, check that a job array and the SLURM plugin give the
# same numbers as a local run, and that a killed job fails only its scan. Run it as root, with
# Debian's slurmctld, slurmd, slurm-client and munge, and with bids-petquant and its python on the PATH.
#
#   scripts/check_slurm.sh NEW_SCRATCH_DIR
set -euo pipefail

scripts=$(realpath "$(dirname "$0")")
mkdir "${1:?usage: $0 NEW_SCRATCH_DIR}"
cd "$1"
scratch=$PWD
export SLURM_CONF=$scratch/slurm.conf
daemons=()

step() { printf '\n== %s\n' "$*"; }
fail() { echo "error: $*" >&2; exit 1; }

wait_for() {
    for _ in {1..600}; do
        "$@" && return
        sleep 0.5
    done
    fail "gave up waiting for $*"
}
node_is_idle() { [[ $(sinfo -h -o %t 2>/dev/null) == idle ]]; }
queue_is_empty() { [[ -z $(squeue -h) ]]; }
is_running() { [[ -n $(squeue -h -t running -n "$1") ]]; }

start_slurm() {
    local host
    host=$(hostname -s)
    mkdir state spool
    cat >"$SLURM_CONF" <<EOF
ClusterName=check
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$scratch/munge.sock
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=check Nodes=ALL Default=YES State=UP
EOF
    mungekey --create --keyfile munge.key
    munged --foreground --force --key-file "$scratch/munge.key" --socket "$scratch/munge.sock" \
        --pid-file "$scratch/munged.pid" --seed-file "$scratch/munge.seed" &>munged.log &
    daemons+=($!)
    wait_for test -S munge.sock
    slurmctld -D &>slurmctld.log &
    daemons+=($!)
    slurmd -D &>slurmd.log &
    daemons+=($!)
    wait_for node_is_idle
}

stop_slurm() {
    timeout 10 scancel --partition=check || true
    kill "${daemons[@]}" || true
    wait
}

# Tables and maps are compared byte for byte.
same_as_local() {
    local count=0 file
    while IFS= read -r file; do
        cmp "local/$file" "$1/$file"
        count=$((count + 1))
    done < <(cd local && find sub-*/ group -name '*.tsv' -o -name '*.nii.gz')
    ((count)) || fail "the local run wrote nothing"
    echo "$1: all $count tables and images are the same as the local run's"
}

trap stop_slurm EXIT
step "Start SLURM"
start_slurm

step "Local run"
python - <<'EOF'
from bids_petquant.simulation import add_scan, simulate, small_design

for seed, tracer in enumerate(("carfentanil", "carfentanil", "fdg"), 1):
    scan = simulate(small_design(tracer, seed=seed, fwhm=4.5))
    add_scan("bids", scan, {"sub": f"0{seed}"}, blood=tracer == "fdg")
EOF
options=(--derivatives "labels=$scratch/bids/derivatives/labels" --psf-fwhm 4.5 --no-report)
bids-petquant bids local participant "${options[@]}"
bids-petquant bids local group "${options[@]}"

step "Job array"
CPUS=1 MEM=4G "$scripts/submit_array.sh" bids-petquant bids array "${options[@]}"
wait_for queue_is_empty
same_as_local array

step "SLURM plugin, with one job killed"
printf 'plugin: SLURM\nplugin_args: {poll_sleep_duration: 1, job_finished_timeout: 2}\n' >plugin.yml
plugin=(env -u LOGNAME -u USER bids-petquant bids "by plugin" participant "${options[@]}"
    --use-plugin plugin.yml)
"${plugin[@]}" 2>plugin.log &
submitter=$!
wait_for is_running sub-01.petquant
scancel --full --signal=KILL --name=sub-01.petquant
status=0
wait $submitter || status=$?
cat plugin.log
((status == 1)) || fail "the exit code is $status, not 1"
grep -q 'sub-01: its job, .* ended without a result' plugin.log || fail "the kill was not reported"
grep -q '2 of 3 scans done' plugin.log || fail "the other scans did not finish"

step "SLURM plugin, again"
"${plugin[@]}"
bids-petquant bids "by plugin" group "${options[@]}"
same_as_local "by plugin"

step "SLURM plugin, stopped"
env -u LOGNAME -u USER bids-petquant bids stopped participant "${options[@]}" --use-plugin SLURM &
submitter=$!
wait_for is_running sub-01.petquant
kill $submitter
status=0
wait $submitter || status=$?
((status == 143)) || fail "the exit code is $status, not 143"
wait_for queue_is_empty
! compgen -G 'stopped/sub-03' || fail "a job ran on after the command was stopped"
echo "its jobs were cancelled"
