"""The first finding on causes of slow training from public reports, against causes.toml.

Each script in causes/ rewrites one report, and takes --fixed for the report's fix. A finding scores
"named" if it gives the cause, "phase only" if it is true but stops short of that, and else
"nothing" or "wrong".
"""

import argparse
import ast
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import tomllib
from corpus import ENVIRONMENT, LIMIT_S, NO_ANSWER

import stepwatch as sw

SCRIPTS = Path(__file__).resolve().with_suffix("")
MANIFEST = SCRIPTS.with_suffix(".toml")
PEERS_BIN = SCRIPTS.parents[1] / ".venv-peers" / "bin"
PEER_VERDICTS = {
    "train-doctor": r"1\. \[(\w+)\]|findings: none",
    "TraceML": r"Verdict: ([A-Z][A-Z0-9 -]*[A-Z])",
}
NO_VERDICT = *NO_ANSWER, "INSUFFICIENT STEP-TIME DATA", "NO CLEAR PERFORMANCE BOTTLENECK"
SCORES = "named", "phase only", "nothing", "wrong", "failed"
ROW = "{:<19}{:<14}{:<33}{:<12}{:>8}  {:<22}{}"
PAIRS = 3  # the first run is judged, against the median gain of so many pairs


class JobFailed(Exception):
    pass


def output_of(command, log, **variables):
    with log.open("w") as output:
        settings = {"cwd": log.parent, "env": os.environ | ENVIRONMENT | variables}
        try:
            subprocess.run(
                command, stdout=output, stderr=output, timeout=LIMIT_S, check=True, **settings
            )
        except subprocess.SubprocessError as error:
            raise JobFailed(log) from error
    return log.read_text()


def record(script, run, *arguments):
    """Returns the loop's seconds by the script's own clock, and the findings."""
    command = [sys.executable, "-m", "stepwatch", "run", "--quiet", "--out", run, script]
    output = output_of([*command, *arguments], run.with_suffix(".log"))
    return float(re.search(r"LOOP (\S+)", output)[1]), sw.load(run).to_dict()["findings"]


def judge(verdict, truth, is_specific=True):
    if verdict in truth.get("names", []):
        return "named" if is_specific else "phase only"
    if verdict in truth.get("phase", []):
        return "phase only"
    return "nothing" if verdict in NO_VERDICT else "wrong"


def verdict_of(finding):
    return finding.get("setting") or finding.get("kind")


def judge_finding(finding, cause, script):
    lines = enumerate(script.read_text().splitlines(), 1)
    numbers = "|".join(str(number) for number, line in lines if line.endswith("# the cause"))
    pattern = cause["pattern"].replace("{line}", rf"{re.escape(script.name)}:({numbers})\b")
    text = "\n".join(finding.get(key) or "" for key in ("message", "advice", "where"))
    text += f"\n{(finding.get('prediction') or {}).get('change', '')}"
    return judge(verdict_of(finding), cause["stepwatch"], bool(re.search(pattern, text, re.I)))


def predicted_range(finding, real):
    if not (prediction := finding.get("prediction")):
        return ""
    most, least = (prediction["loop_s"] / max(end, 1e-9) for end in prediction["predicted_range_s"])
    return f"{least:.3g} to {most:.3g}{'' if least <= real <= most else ' MISSED'}"


def try_stepwatch(cause, script, folder):
    """Returns the verdict, the score and the rest of the row."""
    gains, runs = [], []
    for _ in range(PAIRS):
        faulty_s, findings = record(script, folder / f"faulty-{len(runs)}")
        fixed_s, twins = record(script, folder / f"fixed-{len(runs)}", "--fixed")
        gains.append(faulty_s / fixed_s)
        runs.append((findings, twins))
        if not (findings and findings[0]["prediction"]):
            break
    (findings, twins), real = runs[0], statistics.median(gains)
    first = findings[0] if findings else {}
    remains = any(judge_finding(one, cause, script) == "named" for one in twins)
    twin = "STILL NAMED" if remains else f"clear: {verdict_of(twins[0]) if twins else None}"
    figures = f"{real:.2f}", predicted_range(first, real), twin
    return verdict_of(first), judge_finding(first, cause, script), figures


def marked_for_traceml(source):
    """As its README has it: all that is done with a batch, once fetched, is in `trace_step`."""
    tree = ast.parse(source)
    step = next(
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.For | ast.FunctionDef)
        and "optimizer.step()" in map(ast.unparse, node.body)
    )
    start = int("next(" in ast.unparse(step.body[0]))
    block = ast.parse("with traceml_ai.trace_step(model): pass").body[0]
    block.body, step.body = step.body[start:], [*step.body[:start], block]
    return f"import traceml_ai\ntraceml_ai.init(mode='auto')\n{ast.unparse(tree)}\n"


def try_peer(peer, cause, script, folder):
    (folder := folder / peer).mkdir()
    job, source = folder / script.name, script.read_text()
    job.write_text(marked_for_traceml(source) if peer == "TraceML" else source)
    for module in cause.get("borrows", []):  # what the peers' environment lacks
        spec = find_spec(module)
        origin = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
        (folder / origin.name).symlink_to(origin)
    whole_run = ["--steps", "1000000", "--profiler-steps", "0"]
    command = {
        "train-doctor": ["train-doctor", "profile", *whole_run, "--", PEERS_BIN / "python", job],
        "TraceML": ["traceml", "run", "--master-addr", "127.0.0.1", job],
    }[peer]
    log = folder / "output.log"
    output = output_of(command, log, PATH=f"{PEERS_BIN}{os.pathsep}{os.environ['PATH']}")
    if not (said := re.search(PEER_VERDICTS[peer], output)):
        raise JobFailed(log)
    return said[1], judge(said[1], cause[peer]), ("", "", "")


def try_all(causes, tools, out):
    """Prints a row for each script and tool. Returns each tool's scores, by script."""
    scores = {tool: {} for tool in tools}
    for cause in causes:
        name = cause["name"]
        script, folder = SCRIPTS / f"{name}.py", out / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        for tool in [one for one in tools if one in cause]:
            try:
                if tool == "stepwatch":
                    verdict, score, figures = try_stepwatch(cause, script, folder)
                else:
                    verdict, score, figures = try_peer(tool, cause, script, folder)
            except JobFailed as log:
                verdict, score, figures = None, "failed", ("", "", f"see {log}")
            scores[tool][name] = score
            print(ROW.format(name, tool, verdict or "none", score, *figures).rstrip(), flush=True)
    return scores


def show_total(what, scores):
    counts = Counter(scores)
    parts = ", ".join(f"{counts[score]} {score}" for score in SCORES)
    print(f"{what:<34}of {counts.total():>2}: {parts}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="NAME", nargs="*", help="only these scripts")
    parser.add_argument("--held-out", action="store_true", help="the held-out scripts instead")
    parser.add_argument("--peers", action="store_true", help="train-doctor and TraceML too")
    parser.add_argument("--out", type=Path, help="keep the runs and the jobs' output here")
    options = parser.parse_intermixed_args()
    if options.peers and not PEERS_BIN.is_dir():
        parser.error("--peers needs the peers' environment: run `make .venv-peers/installed`.")

    causes = tomllib.loads(MANIFEST.read_text())["causes"]
    causes = [one for one in causes if one.get("held_out", False) == options.held_out]
    known = [one["name"] for one in causes]
    if unknown := [name for name in options.names if name not in known]:
        parser.error(f"no script named {', '.join(unknown)}. Choose from {', '.join(known)}.")
    causes = [one for one in causes if one["name"] in (options.names or known)]
    out = (options.out or Path(tempfile.mkdtemp(prefix="causes-"))).resolve()

    print(f"The runs are in {out}.")
    print(ROW.format("script", "tool", "first finding", "score", "speed-up", "predicted", "fixed"))
    scores = try_all(causes, ["stepwatch", *(PEER_VERDICTS if options.peers else ())], out)
    print()
    for tool, by_script in scores.items():
        show_total(tool, by_script.values())
    if options.peers:
        show_total(
            "stepwatch on the peers' scripts", map(scores["stepwatch"].get, scores["TraceML"])
        )
    return int(any("failed" in by_script.values() for by_script in scores.values()))


if __name__ == "__main__":
    sys.exit(main())
