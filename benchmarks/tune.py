"""`stepwatch tune` beside an exhaustive search of its settings and `train-doctor fix`.

Six jobs have planted faults or none, and six are from corpus.toml. Run this as corpus.py is run.
The stated speed-up is set against plain reruns of the whole job. The search, the share of its gain
and the check of the effects use whole runs that are forked from this process, to spare the imports.
Results are kept in --out, and the totals are of all that is there.
"""

import argparse
import contextlib
import gc
import hashlib
import itertools
import json
import os
import random
import re
import runpy
import select
import shlex
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import corpus
import numpy as np
import tomllib
import torch
import torch._dynamo  # every optimizer imports it
from torch.optim.optimizer import register_optimizer_step_pre_hook

from stepwatch._changes import change, registry
from stepwatch._launch import imports

PLANTED = "anomaly", "threads", "slow-loader", "short-epochs", "unsharded", "healthy"
FROM_THE_CORPUS = "vae", "dcgan", "wgan-gp", "pyg-gin", "word-language-model", "nanogpt"
HEALTHY = "healthy", "word-language-model", "nanogpt"
LOADERS = [{"num_workers": 0}] + [
    {"num_workers": count, "persistent_workers": persistent}
    for count in (1, 2, 4, 8)
    for persistent in (True, False)
]
LEAST_GAIN = 0.05  # below which the search has found nothing but noise
ROW = "{:<21}{:>6}{:>8}{:>7}{:>8}{:>7}{:>7}  {:<16}{}"


@dataclass
class Job:
    command: list[str]
    folder: Path
    environment: dict[str, str]

    def run(self, *before):
        settings = {"cwd": self.folder, "env": self.environment, "capture_output": True}
        return subprocess.run([*before, *self.command], check=True, text=True, **settings).stdout


@dataclass
class Outcome:
    seconds: float
    updates: int
    weights: str
    has_loader: bool
    has_anomaly_on: bool


def prepare(name, checkouts, copy):
    shutil.rmtree(copy, ignore_errors=True)
    if name in PLANTED:
        copy.mkdir()
        shutil.copy(Path(__file__).with_name("tune_job.py"), copy)
        return Job(["tune_job.py", name], copy, dict(os.environ))
    (script,) = [
        s for s in tomllib.loads(corpus.MANIFEST.read_text())["scripts"] if s["name"] == name
    ]
    if fault := corpus.fault_of_checkout(script, checkouts):
        sys.exit(fault)
    environment = corpus.environment_of(script)
    del environment["OMP_NUM_THREADS"]  # as a user would run it
    command = [script["script"], *script["arguments"].split()]
    return Job(command, corpus.prepare(script, checkouts, copy), environment)


def run_here(job, changes):
    """In a forked process. It uses `tune`'s changes, and none of its measurements or checks."""
    os.chdir(job.folder)
    os.environ.update(job.environment)
    sys.argv, sys.path[0] = job.command, str(job.folder)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(0)
    change.apply({k: v for k, v in changes.items() if k != "gc_freeze"}, imports.after_import)
    optimizers, updates, loaders = {}, itertools.count(), []

    def at_update(optimizer, *_):
        optimizers[id(optimizer)] = optimizer
        if next(updates) == 0 and changes.get("gc_freeze"):  # that one needs a recorded run
            gc.freeze()

    register_optimizer_step_pre_hook(at_update)
    iterate = torch.utils.data.DataLoader.__iter__
    torch.utils.data.DataLoader.__iter__ = lambda loader: loaders.append(1) or iterate(loader)
    began = time.perf_counter()
    kept = runpy.run_path(job.command[0], run_name="__main__")
    seconds = time.perf_counter() - began
    weights = [p for one in optimizers.values() for g in one.param_groups for p in g["params"]]
    weights = weights or list(kept["model"].parameters())  # for updates by hand
    digest = hashlib.sha1(b"".join(p.detach().numpy().tobytes() for p in weights)).hexdigest()
    return Outcome(seconds, next(updates), digest, bool(loaders), torch.is_anomaly_enabled())


def forked(job, changes, limit_s=None):
    """None if it fails, or takes longer than the limit."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            os.setsid()
            for descriptor in (1, 2):
                os.dup2(os.open(job.folder / "forked.log", os.O_WRONLY | os.O_CREAT), descriptor)
            os.write(writing, json.dumps(vars(run_here(job, changes))).encode())
        except BaseException:
            sys.excepthook(*sys.exc_info())
        finally:
            os.write(writing, b" ")
            os._exit(0)
    os.close(writing)
    try:
        said = select.select([reading], [], [], limit_s)[0] and os.read(reading, 4096).strip()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(reading)
    return Outcome(**json.loads(said)) if said else None


def search(job, base):
    """Every combination that leaves the arithmetic and the amount of data alone.

    A run is ended once it is slower than the best so far.
    """

    def keeps_the_weights(changes):
        found = forked(job, changes, 1.5 * base.seconds)
        return found is not None and found.weights == base.weights

    threads = [{"threads": n} for n in sorted({1, len(os.sched_getaffinity(0))})]
    axes = [
        [{"detect_anomaly": False}] if base.has_anomaly_on else [{}],
        [{"gc_freeze": True}],  # it costs nothing, so the runs without it are left out
        LOADERS[::-1] if base.has_loader else [{}],
        [*filter(keeps_the_weights, threads)] or [{}],
    ]
    best, best_s = {}, base.seconds
    for parts in itertools.product(*axes):
        changes = {name: value for part in parts for name, value in part.items()}
        found = forked(job, changes, best_s)
        if found and found.updates == base.updates:
            best, best_s = changes, found.seconds
    return best


def peer_choice(job, program):
    """Returns its changes, of those that `tune` has too, and the seconds that it took."""
    began = time.perf_counter()
    least = "--repeats=4", "--warmup-runs=0", "--seconds=1", "--steps=20"
    found = json.loads(job.run(program, "fix", "--json", "--no-card", *least, "--", sys.executable))
    kept = " ".join(one["title"] for one in found["candidates"] if one["decision"] == "keep")
    workers = re.search(r"num_workers=(\d+)", kept)
    return {"num_workers": int(workers[1])} if workers else {}, time.perf_counter() - began


def in_turn(runs, rounds):
    """Returns each run's outcomes. The order is reversed in every other round."""
    found = {name: [] for name in runs}
    for number in range(rounds):
        for name in list(runs)[:: -1 if number % 2 else 1]:
            found[name].append(runs[name]())
    return found


def rerun_speedup(job, command, rounds):
    def seconds(*before):
        began = time.perf_counter()
        job.run(sys.executable, "-m", *before, "--quiet")
        return time.perf_counter() - began

    changed = shlex.split(command)[: -len(job.command)]
    runs = {"before": lambda: seconds("stepwatch", "run"), "after": lambda: seconds(*changed)}
    before, after = map(sum, in_turn(runs, rounds).values())
    return before / after


def is_effect_right(effect, base, tuned):
    """`reordered` must leave the amount of work alone, and `same` the weights too."""
    return tuned.updates == base.updates and (tuned.weights == base.weights) == (effect == "same")


def measure(job, options):
    tune = "-m", "stepwatch", "tune", "--json", "--budget", options.budget
    tuned = json.loads(job.run(sys.executable, *tune))
    chosen = {"base": {}, "tune": {one["setting"]: one["value"] for one in tuned["changes"]}}
    result = {"tuned": tuned, "chosen": chosen}
    if tuned["changes"]:
        result["rerun"] = rerun_speedup(job, tuned["command"], options.rounds)
    if not options.no_search:
        base = forked(job, {}) or sys.exit(f"The job failed: see {job.folder / 'forked.log'}")
        chosen["search"] = search(job, base)
    if options.peer:
        chosen["peer"], result["peer_s"] = peer_choice(job, options.peer)
    if not any(chosen.values()):
        return result | {"speedups": dict.fromkeys(chosen, 1.0)}
    # Afresh, since the search's best time is partly luck.
    distinct = {json.dumps(one): one for one in chosen.values()}
    runs = {key: lambda changes=one: forked(job, changes) for key, one in distinct.items()}
    found = in_turn(runs, options.rounds)
    outcomes = {who: found[json.dumps(one)] for who, one in chosen.items()}
    seconds = {who: sum(one.seconds for one in own) for who, own in outcomes.items()}
    result["speedups"] = {who: seconds["base"] / own for who, own in seconds.items()}
    if tuned["changes"]:
        result["right"] = is_effect_right(tuned["effect"], outcomes["base"][0], outcomes["tune"][0])
    if "peer" in chosen:
        result["peer_repeats_data"] = outcomes["peer"][0].updates != outcomes["base"][0].updates
    return result


def show(name, result):
    def times(factor):
        return "" if factor is None else f"{factor:.2f}"

    tuned, speedups = result["tuned"], result["speedups"]
    effect = {True: f"{tuned['effect']}", False: f"WRONG {tuned['effect']}"}.get(
        result.get("right")
    )
    kept = " ".join(f"{k}={registry.spelled(v)}" for k, v in result["chosen"]["tune"].items())
    figures = tuned["speedup"], result.get("rerun"), *map(speedups.get, ("tune", "search", "peer"))
    cells = f"{tuned['spent_s']:.0f}", *map(times, figures), effect or "", kept or "nothing"
    print(ROW.format(name, *cells), flush=True)


def show_totals(results):
    def show_total(what, text, is_met):
        print(f"{what:<52}{text:<10}{'met' if is_met else 'MISSED'}")

    def share(who):
        rows = [
            one["speedups"] for one in results.values() if {who, "search"} <= {*one["speedups"]}
        ]
        rows = [one for one in rows if 1 - 1 / one["search"] >= LEAST_GAIN]
        best = sum(1 - 1 / one["search"] for one in rows)
        return sum(1 - 1 / one[who] for one in rows) / best if rows else None

    print(f"\nOf {len(results)} jobs:")
    if (own := share("tune")) is not None:
        show_total("share of the search's saved time, target 90%", f"{own:.0%}", own >= 0.9)
    if (peers := share("peer")) is not None:
        print(f"{'the same for train-doctor':<52}{peers:.0%}")
    if errors := [
        abs(r["tuned"]["speedup"] / r["rerun"] - 1) for r in results.values() if "rerun" in r
    ]:
        close = sum(error <= 0.1 for error in errors)
        what = f"stated within 10% of a rerun (median {statistics.median(errors):.1%})"
        show_total(what, f"{close} of {len(errors)}", close == len(errors))
    if healthy := [bool(results[name]["tuned"]["changes"]) for name in HEALTHY if name in results]:
        show_total(
            "healthy jobs with a change", f"{sum(healthy)} of {len(healthy)}", not any(healthy)
        )
    if right := [one["right"] for one in results.values() if "right" in one]:
        show_total("wrong effects", f"{right.count(False)} of {len(right)}", all(right))


def main():
    known = [*PLANTED, *FROM_THE_CORPUS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="the corpus's checkouts")
    parser.add_argument("names", metavar="NAME", nargs="*", help=f"of {', '.join(known)}")
    parser.add_argument("--out", type=Path, help="keep the results and the trials here")
    parser.add_argument("--peer", metavar="PROGRAM", help="the path of train-doctor")
    parser.add_argument("--no-search", action="store_true", help="leave out the exhaustive search")
    parser.add_argument("--budget", default="5m", help="tune's, for each job")
    parser.add_argument("--rounds", type=int, default=2, help="of each set of reruns")
    options = parser.parse_intermixed_args()
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no job named {', '.join(unknown)}. Choose from {', '.join(known)}.")
    out = (options.out or Path(tempfile.mkdtemp(prefix="tune-"))).resolve()
    out.mkdir(parents=True, exist_ok=True)
    print(f"The results are in {out}. The last three speed-ups leave out the imports.")
    print(ROW.format("job", "s", "stated", "rerun", "tune", "search", "peer", "effect", "kept"))
    for name in options.names or known:
        result = measure(prepare(name, options.folder, out / name), options)
        (out / f"{name}.json").write_text(json.dumps(result, indent=2))
        show(name, result)
    show_totals({one.stem: json.loads(one.read_text()) for one in out.glob("*.json")})


if __name__ == "__main__":
    main()
