#!/usr/bin/env bash
# Submit a SLURM array with one task for each participant, and a group job that follows it.
#
#   submit_array.sh APP BIDS_DIR OUTPUT_DIR [options of bids-petquant]
#
# APP is a .sif image, or the installed command. The options go to both levels.
# These variables change what is submitted, as do sbatch's own (SBATCH_PARTITION, SBATCH_ACCOUNT):
#
#   PARTICIPANTS    labels, such as "01 02"            (default: all that have PET)
#   CPUS, MEM, TIME of each job                        (default: 2, 8G, 01:00:00)
#   AT_ONCE         the most tasks to run at one time  (default: 50)
#   RUNTIME         apptainer or singularity           (default: apptainer)
#   APPTAINER_BIND  folders that the options name, outside BIDS_DIR and OUTPUT_DIR
set -euo pipefail

fail() { echo "error: $*" >&2; exit 64; }

# Each job runs this same file: --job LEVEL LABELS APP BIDS_DIR OUTPUT_DIR [options]
job() {
    local level=$1 app=$3 bids=$4 output=$5 labels command chosen=()
    IFS=, read -ra labels <<<"$2"
    shift 5
    [[ $level == group ]] || chosen=(--participant-label "${labels[SLURM_ARRAY_TASK_ID]}")
    command=("$app")
    # Folders keep their paths in the container, so that links and recorded sources stay true.
    [[ $app != *.sif ]] ||
        command=("${RUNTIME:-apptainer}" run --cleanenv -B "$bids:$bids:ro" -B "$output:$output" "$app")
    # --cleanenv hides SLURM's variables, so the limits are passed as options.
    exec "${command[@]}" "$bids" "$output" "$level" ${chosen[@]+"${chosen[@]}"} \
        --nprocs "$SLURM_CPUS_PER_TASK" --mem "${MEM:-8G}" "$@"
}

with_pet() {
    local folder
    shopt -s nullglob
    for folder in "$1"/sub-*/pet/ "$1"/sub-*/ses-*/pet/; do
        folder=${folder#"$1"/}
        echo "${folder%%/*}"
    done | sort -u
}

submit() {
    (($# >= 3)) || fail "usage: $0 APP BIDS_DIR OUTPUT_DIR [options of bids-petquant]"
    local app=$1 bids output option labels list array group
    [[ -f $app ]] || app=$(command -v "$1") || fail "$1 is neither an image nor a command"
    [[ -d $2 ]] || fail "$2 is not a folder"
    app=$(realpath -s "$app") bids=$(realpath "$2") output=$(realpath -m "$3")
    shift 3
    for option; do
        [[ ! $option =~ ^--(participant|subject)[-_]label ]] ||
            fail "name participants in the variable PARTICIPANTS, not with $option"
    done
    read -rd '' -a labels <<<"${PARTICIPANTS:-$(with_pet "$bids")}" || true
    ((${#labels[@]})) || fail "$bids has no participant with a pet folder"
    list=$(IFS=,; echo "${labels[*]}")

    mkdir -p "$output/logs"
    local sbatch=(sbatch --parsable --export=ALL --ntasks=1 --cpus-per-task="${CPUS:-2}"
        --mem="${MEM:-8G}" --time="${TIME:-01:00:00}")
    array=$("${sbatch[@]}" --job-name=petquant --output="$output/logs/slurm-%A_%a.out" \
        --array="0-$((${#labels[@]} - 1))%${AT_ONCE:-50}" \
        "$0" --job participant "$list" "$app" "$bids" "$output" "$@")
    # afterany, because the group level lists the scans that failed and goes on without them.
    group=$("${sbatch[@]}" --job-name=petquant-group --output="$output/logs/slurm-%j_group.out" \
        --dependency="afterany:${array%%;*}" \
        "$0" --job group "$list" "$app" "$bids" "$output" "$@")
    echo "array $array has ${#labels[@]} participants; group job $group follows; logs in $output/logs"
}

if [[ ${1:-} == --job ]]; then
    shift
    job "$@"
else
    submit "$@"
fi
