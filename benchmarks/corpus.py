"""Counts, verdict and ETA on other people's training scripts, against the truth in corpus.toml.

FOLDER holds a checkout of each repository, named OWNER+NAME. Run this in an environment with
stepwatch and requirements-corpus.txt. Each script runs unchanged, on synthetic data, in a copy of
its files.
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import corpus_data
import psutil
import tomllib

import stepwatch as sw

MANIFEST = Path(__file__).with_name("corpus.toml")
COUNTS = "steps", "updates", "samples"
# Neither useful nor wrong. Whether the machine was busy is no fact about a script.
NO_ANSWER = None, "too-little-data", "unexplained", "busy-machine"
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
    "MPLBACKEND": "agg",
    "WANDB_MODE": "disabled",
    "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1",
}
LOOK_S, LIMIT_S = 0.5, 300
ROW = "{:<20}{:>4}  {:<13}{:<13}{:<17}{:<25}{:<11}{:>7}{:>8}"


@dataclass
class Score:
    exact: bool | None = False  # None if the script has no true counts
    verdict: str = "failed"
    has_eta: bool = False
    eta_errors: tuple[float, float] | None = None  # as shares of the loop and of the time left


def checkout_of(script, folder):
    return folder / script["repository"].replace("/", "+")


def fault_of_checkout(script, folder):
    checkout = checkout_of(script, folder)
    wanted = f"https://github.com/{script['repository']} at commit {script['commit']}"
    if not (checkout / script["folder"] / script["script"]).is_file():
        return f"Missing checkout: put {wanted} in {checkout}."
    if (checkout / ".git").exists():
        head = subprocess.check_output(["git", "-C", checkout, "rev-parse", "HEAD"], text=True)
        if head.strip() != script["commit"]:
            return f"Wrong commit: {checkout} should hold {wanted}."
    return None


def prepare(script, folder, copy):
    """Returns the working folder. The checkout itself is never written to."""
    for part in script.get("files", [script["folder"]]):
        source = checkout_of(script, folder) / part
        if source.is_file():
            shutil.copy(source, copy / part)
        else:
            shutil.copytree(source, copy / part, ignore=shutil.ignore_patterns(".git"))
    if "data" in script:
        corpus_data.write(copy / script["folder"], **script["data"])
    return copy / script["folder"]


def environment_of(script):
    paths = filter(None, [script.get("python_path"), os.environ.get("PYTHONPATH")])
    return os.environ | ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(paths)}


def watch(command, run, log, interrupt_s, **settings):
    """Runs the job. Returns its exit status and what the live view said on the way."""
    looks, start, is_interrupted = [], time.monotonic(), False
    with log.open("w") as output:
        job = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, **settings)
        try:
            while (age := time.monotonic() - start) < LIMIT_S:
                if age > interrupt_s and not is_interrupted:
                    job.send_signal(signal.SIGINT)
                    is_interrupted = True
                with suppress(psutil.TimeoutExpired):
                    status = int(job.wait(LOOK_S))
                    return 0 if is_interrupted else status, looks  # a Ctrl-C's status varies
                with suppress(sw.RunFileError):  # the job has written nothing yet
                    looks.append(sw.load(run).to_dict()["progress"])
            return "a timeout", looks
        finally:
            if job.is_running():
                for process in [*job.children(recursive=True), job]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def record(script, folder, out):
    """Leaves the run in NAME, the job's output in NAME.log and the live view's in NAME.json."""
    run = out / script["name"]
    run.with_suffix(".json").unlink(missing_ok=True)
    if run.exists():
        shutil.rmtree(run)
    command = [sys.executable, "-m", "stepwatch", "run", "--quiet", "--out", run, script["script"]]
    command += script["arguments"].split()
    copy = run.with_suffix(".files")  # kept, since reports read the script's source
    if copy.exists():
        shutil.rmtree(copy)
    settings = {"cwd": prepare(script, folder, copy), "env": environment_of(script)}
    interrupt_s = script.get("interrupt_s", LIMIT_S)
    status, looks = watch(command, run, run.with_suffix(".log"), interrupt_s, **settings)
    run.with_suffix(".json").write_text(json.dumps({"status": status, "looks": looks}))


def judge_eta(looks, report):
    """An ETA counts as given if at least half of the looks had one, from a quarter of the loop to
    its last tenth. Returns that, and the median errors."""
    loop_s = report["loop_s"]
    if not report["trainings"]:
        return False, None
    end = report["started_at"] + report["trainings"][0]["start_s"] + loop_s
    looks = [one for one in looks if one and one["at"]]
    looks = [one for one in looks if 0.1 <= (end - one["at"]) / loop_s <= 0.75]
    given = [(one["eta_s"], end - one["at"]) for one in looks if one["eta_s"] is not None]
    if not given:
        return False, None
    of_loop = statistics.median(abs(eta - left) / loop_s for eta, left in given)
    of_left = statistics.median(abs(eta - left) / left for eta, left in given)
    return 2 * len(given) >= len(looks), (of_loop, of_left)


def judge_verdict(kind, script):
    if kind in script["verdicts"]:
        return "right"
    return "empty" if kind in NO_ANSWER else "WRONG"


def judge_count(got, truth):
    """Returns whether it is exact, or None without a truth, and the table's cell."""
    if truth is None:
        return None, f"({got})"
    readings = truth if isinstance(truth, list) else [truth]
    return (True, str(got)) if got in readings else (False, f"{got}!={readings[0]}")


def score(script, out):
    """Reads the run afresh, and prints its row."""
    name = script["name"]
    watched = json.loads((out / f"{name}.json").read_text())
    if watched["status"]:
        print(f"{name:<20}FAILED with {watched['status']}: see {out / name}.log", flush=True)
        return Score()
    report = sw.load(out / name).to_dict()
    kind, second, *_ = [one["kind"] for one in report["findings"]] + [None, None]
    counts = [judge_count(report["train"][key], script.get(key)) for key in COUNTS]
    judged = [is_exact for is_exact, _ in counts if is_exact is not None]
    exact = all(judged) if judged else None
    result = Score(exact, judge_verdict(kind, script), *judge_eta(watched["looks"], report))
    eta = "yes" if result.has_eta else "at times" if result.eta_errors else "no"
    row = ROW.format(
        name,
        f"{report['wall_s']:.0f}",
        *(cell for _, cell in counts),
        f"busy: ({second})" if kind == "busy-machine" else f"{result.verdict}: {kind}",
        eta if script["fixed_length"] else f"({eta})",
        *([f"{error:.1%}" for error in result.eta_errors] if result.eta_errors else ["", ""]),
    )
    print(row.rstrip(), flush=True)
    return result


def show_total(what, hits, least, most=1):
    if hits:
        outcome = "met" if least <= sum(hits) / len(hits) <= most else "MISSED"
        print(f"{what:<36}{sum(hits):>3} of {len(hits):<3} target {least:<5.0%}{outcome}")


def show_totals(scripts, scores):
    fixed = [one for one, script in zip(scores, scripts, strict=True) if script["fixed_length"]]
    print()
    show_total("wrong verdicts", [one.verdict == "WRONG" for one in scores], 0, most=0)
    show_total("exact counts", [one.exact for one in scores if one.exact is not None], 0.9)
    show_total("useful verdicts", [one.verdict == "right" for one in scores], 0.9)
    show_total("an ETA, where the length is fixed", [one.has_eta for one in fixed], 0.8)
    if errors := [one.eta_errors for one in fixed if one.eta_errors]:
        of_loop, of_left = map(statistics.median, zip(*errors, strict=True))
        print(f"the ETA's median error: {of_loop:.1%} of the loop, {of_left:.1%} of the time left")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these scripts")
    parser.add_argument("--held-out", action="store_true", help="the held-out scripts instead")
    parser.add_argument("--out", type=Path, help="keep the runs and the jobs' output here")
    parser.add_argument(
        "--rescore",
        action="store_true",
        help="run nothing, and read the runs in --out again; the ETAs are those given at the time",
    )
    options = parser.parse_intermixed_args()
    if options.rescore and not options.out:
        parser.error("--rescore needs --out")

    scripts = tomllib.loads(MANIFEST.read_text())["scripts"]
    scripts = [one for one in scripts if one.get("held_out", False) == options.held_out]
    known = [one["name"] for one in scripts]
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no script named {', '.join(unknown)}. Choose from {', '.join(known)}.")
    scripts = [one for one in scripts if one["name"] in (options.names or known)]
    if options.rescore:
        kept = [one for one in scripts if (options.out / f"{one['name']}.json").exists()]
        if missing := [one["name"] for one in scripts if one not in kept]:
            print(f"{options.out} holds no run of {', '.join(missing)}.", file=sys.stderr)
        if not (scripts := kept):
            return 1
    elif faults := sorted({fault_of_checkout(one, options.folder) for one in scripts} - {None}):
        return "\n".join(faults)
    out = (options.out or Path(tempfile.mkdtemp(prefix="corpus-"))).resolve()
    out.mkdir(parents=True, exist_ok=True)

    # A shell's background job ignores Ctrl-C, and the scripts would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    print(f"The runs are in {out}. A figure in brackets has no truth to be judged by.")
    print(ROW.format("script", "s", *COUNTS, "verdict", "ETA", "of loop", "of left"), flush=True)
    scores = []
    for script in scripts:
        if not options.rescore:
            record(script, options.folder, out)
        scores.append(score(script, out))
    show_totals(scripts, scores)
    return int(any(one.verdict == "failed" for one in scores))


if __name__ == "__main__":
    sys.exit(main())
