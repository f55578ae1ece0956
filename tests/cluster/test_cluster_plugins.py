"""--use-plugin and the job array, on mock SLURM commands. scripts/check_slurm.sh uses real ones."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from bids_petquant.core.errors import UsageError
from bids_petquant.workflows.plugins import Plugin, read_plugin
from tests.helpers import save

SUBMIT_ARRAY = Path(__file__).parents[2] / "scripts" / "submit_array.sh"
ACCEPT = 'echo "$*" >>"$HERE/submitted"; number=$(($(wc -l <"$HERE/submitted") + 100))'


def plugin_file(study, arguments=""):
    pace = "poll_sleep_duration: 0.02, job_finished_timeout: 0"
    text = f"plugin: SLURM\nplugin_args: {{{pace}, {arguments}}}"
    return "--use-plugin", save(study.folder / "plugin.yml", text)


@pytest.mark.parametrize("name", ["MultiProc", "legacymultiproc", "Linear"])
def test_local_plugins_are_served_by_the_pool(name, tmp_path):
    assert read_plugin(name) is None
    file = save(tmp_path / "plugin.yml", f"plugin: {name}\nplugin_args: {{maxtasksperchild: 1}}")
    assert read_plugin(str(file)) is None


def test_names_and_files(mock_command, tmp_path):
    mock_command("qsub", "")
    assert read_plugin("sge") == read_plugin("SGEGraph") == Plugin("SGE", {})
    file = save(tmp_path / "plugin.yml", "plugin: PBS\nplugin_args:\n  qsub_args: -q short\n")
    assert read_plugin(str(file)) == Plugin("PBS", {"qsub_args": "-q short"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must hold 'plugin: NAME'"),
        ("plugin: [", "not valid YAML"),
        ("plugin: SLURM\nsbatch_args: -p short", "at most a mapping 'plugin_args'"),
        ("plugin: Slurp", "choose from SLURM, SGE"),
        ("plugin: SLURM\nplugin_args: {sbatch_arg: -p short}", "it takes sbatch_args"),
        ("plugin: SLURM\nplugin_args: {sbatch_args: [-p, short]}", "one piece of text"),
        ("plugin: SLURM\nplugin_args: {max_jobs: 0}", "max_jobs: must be a number, 1 or more"),
        ("plugin: SLURM", "needs sbatch, which is not on the PATH"),
    ],
)
def test_a_plugin_that_cannot_be_used(text, message, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match=message):
        read_plugin(str(save(tmp_path / "plugin.yml", text)))


def test_a_killed_job_fails_only_its_scan_and_the_numbers_are_a_local_runs(
    study, options, start, mock_command, same_as_one_run, monkeypatch
):
    monkeypatch.delenv("LOGNAME", raising=False)
    mock_command("squeue", "")
    run_unless_killed = '[[ $* == *"-J sub-02"* ]] || "${!#}" >/dev/null'
    notes = mock_command(
        "sbatch", f"{ACCEPT}; {run_unless_killed}; echo Submitted batch job $number"
    )
    given = plugin_file(study, "sbatch_args: --mem-per-cpu=3G")
    ran = start(study.arguments(*options, *given, "--omp-nthreads", 2)).wait()
    (error,) = ran.errors
    assert ran.code == 1
    assert "sub-02: its job, 102, ended without a result" in error
    assert [study.status(f"sub-0{n}")["Status"] for n in (1, 2, 3)] == ["done", "failed", "done"]
    submitted = (notes / "submitted").read_text().splitlines()
    assert [line.split(" -o ")[0] for line in submitted] == [
        "--mem-per-cpu=3G --cpus-per-task=2"
    ] * 3

    assert start(study.arguments(*options)).wait().err.count("reused") == 2
    assert same_as_one_run(study)


def test_a_silent_scheduler_fails_no_job_and_stopping_cancels_them(
    study, options, start, mock_command, wait_until
):
    mock_command("sbatch", f"{ACCEPT}; echo Submitted batch job $number")
    mock_command("squeue", 'echo >>"$HERE/asked"; echo "squeue: error: no controller" >&2; exit 1')
    notes = mock_command("scancel", 'echo "$*" >"$HERE/cancelled"')
    job = start(study.arguments(*options, *plugin_file(study, "max_jobs: 2")))
    wait_until(lambda: (notes / "asked").exists() and (notes / "asked").stat().st_size > 2)
    os.kill(job.pid, signal.SIGTERM)
    assert job.wait().code == 128 + signal.SIGTERM
    assert sorted((notes / "cancelled").read_text().split()) == ["101", "102"]
    assert "--cpus-per-task=1 --mem=" in (notes / "submitted").read_text()


def test_a_refused_job_gives_the_schedulers_reason(study, options, start, mock_command):
    mock_command("sbatch", "echo 'sbatch: error: invalid partition' >&2; exit 1")
    ran = start(study.arguments(*options, *plugin_file(study, "max_tries: 0"))).wait()
    assert ran.code == 64
    assert "was refused (sbatch: error: invalid partition)" in ran.errors[0]


def test_the_array_runs_each_participant_in_the_image_and_then_the_group(study, mock_command):
    mock_command("apptainer", '(IFS="|"; echo "$*") >>"$HERE/ran"')
    notes = mock_command(
        "sbatch",
        f"""{ACCEPT}
        last=0
        [[ $* =~ --array=0-([0-9]+) ]] && last=${{BASH_REMATCH[1]}}
        while [[ $1 == --* ]]; do shift; done
        for task in $(seq 0 $last); do SLURM_CPUS_PER_TASK=2 SLURM_ARRAY_TASK_ID=$task "$@"; done
        echo "$number;cluster" """,
    )
    (study.raw / "sub-04" / "anat").mkdir(parents=True)
    (study.raw / "sub-03" / "ses-b" / "pet").mkdir(parents=True)
    image = save(study.folder / "app.sif", "")
    command = [SUBMIT_ARRAY, image.name, "raw", "out", "--ref-region", "a name"]
    subprocess.run(command, cwd=study.folder, check=True, timeout=60)

    raw, out = study.raw, study.out
    start = f"run|--cleanenv|-B|{raw}:{raw}:ro|-B|{out}:{out}|{image}|{raw}|{out}"
    levels = [*(f"participant|--participant-label|sub-0{n}" for n in (1, 2, 3)), "group"]
    expected = [f"{start}|{level}|--nprocs|2|--mem|8G|--ref-region|a name" for level in levels]
    assert (notes / "ran").read_text().splitlines() == expected
    assert "--dependency=afterany:101 " in (notes / "submitted").read_text().splitlines()[1]
