"""The pages, in a real browser and a real notebook."""

import itertools
import json
import re
from collections import OrderedDict
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest
import torch
from browser import headless, opened
from pages import PHONE, axis, drag, is_in_view, place, tooltip, traces, train, url_of
from pytest import approx
from simulated_ranks import record_ranks
from support import ROOT, python, script, sleep, stepwatch, wait_for

import stepwatch as sw
from stepwatch._views.html.colours import colours_of
from stepwatch._views.html.thinning import extremes


@pytest.fixture(scope="module")
def browser():
    with headless() as started:
        yield started


class Sleeps(torch.nn.Linear):
    def __init__(self, seconds):
        super().__init__(1, 1)
        self.seconds = seconds

    def forward(self, inputs):
        sleep(self.seconds)
        return super().forward(inputs)


def test_the_page_its_tooltips_and_its_zoom(clock, browser):
    with opened(browser, url_of(train(clock))) as page:
        assert page.inner_text(".verdict").startswith("Input-bound")
        drawn = traces(page, "steps")
        assert drawn["data"]["y"] == approx([20] * 240)
        assert drawn["validation"]["x"] == drawn["checkpoint"]["x"] == [40, 80, 120]
        colours = {name: one["marker"]["color"] for name, one in traces(page, "typical").items()}
        assert colours == {name: drawn[name]["fillcolor"] for name in ("data", "forward", "upload")}
        assert tooltip(page, "steps", 80) == [
            "step 80: 55.0 ms", "data 20.0 ms", "forward 30.0 ms", "upload 5.00 ms",
            "validation 100 ms", "checkpoint 50.0 ms",
        ]  # fmt: skip
        assert tooltip(page, "typical", 35) == ["training", "forward 30.0 ms"]
        assert tooltip(page, "histogram", 55.01)[0].startswith("120 steps of 55.0 ms")

        drag(page, "steps", 0.5, 0.55)
        assert axis(page, "steps") == approx([60.5, 66.5], abs=0.3)
        assert tooltip(page, "steps", 63)[0] == "step 63: 55.0 ms"  # the middle of a wide bar
        page.click("button.whole:visible")
        assert axis(page, "steps") == [0.5, 120.5]
        drag(page, "steps", 0.5, 0.55)
        page.mouse.dblclick(*place(page, "steps"))
        assert axis(page, "steps") == [0.5, 120.5]


def test_a_dark_phone_scrolls_and_names_stay_text(clock, browser, hostile):
    url, phone = url_of(train(clock, hostile, phase=hostile)), {"width": 360, "height": 700}
    with opened(browser, url, viewport=phone, color_scheme="dark", has_touch=True) as page:
        assert page.inner_text("h1") == hostile.replace("\x1b", "?")
        assert any("<b>%{y}" in line for line in tooltip(page, "steps", 20))
        assert page.locator("img, b").count() == 0
        assert page.locator("#step-time button", has_text="<b>%{y}").first.is_visible()
        assert page.locator("#steps .nsewdrag").first.bounding_box()["width"] > 250
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(22, 24, 28)"

        def swipe(right, up):
            (x, y), fingers = place(page, "steps", 0.2), page.context.new_cdp_session(page)
            before = page.evaluate("scrollY")
            for part in range(6):
                points = [{"x": x + right * part / 5, "y": y - up * part / 5}]
                kind = "touchMove" if part else "touchStart"
                fingers.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            fingers.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
            return before

        swipe(right=100, up=0)
        zoomed = wait_for(lambda: axis(page, "steps")[0] > 10 and axis(page, "steps"), 20)
        before = swipe(right=20, up=150)
        wait_for(lambda: page.evaluate("scrollY") > before + 50, 20)
        assert axis(page, "steps") == zoomed


def test_a_merged_point_gives_its_range_and_its_slowest_step(clock, browser):
    with opened(browser, url_of(train(clock, epochs=1, steps=26_000, spike_at=21_234))) as page:
        exactly = "slowest: step 21,235, 5.0[23] s, 5.00 s of it in forward"
        for _ in range(3):
            lines, (low, high) = tooltip(page, "steps", 21_235), axis(page, "steps")
            assert re.fullmatch(r"steps 21,\d+ to 21,\d+: .* on average", lines[0])
            assert re.fullmatch(exactly, lines[1])
            assert 55 < axis(page, "steps", "yaxis")[1] < 220
            assert len(traces(page, "steps")["off the scale"]["x"]) == 1
            middle = (21_235 - low) / (high - low)
            drag(page, "steps", middle - 0.04, middle + 0.04)
        assert "step 21,235" in page.inner_text("main")
    assert Path("page.html").stat().st_size < 8e6
    values = np.zeros(10_001)
    values[[77, 10_000]] = -1, 1
    assert {77, 10_000} <= set(extremes(values, 50).tolist())


def test_a_slow_first_step_many_phases_and_odd_metrics(clock, browser):
    with sw.record(quiet=True) as run:
        for step in sw.steps(range(1, 3001)):
            clock.spend("forward", 5 if step == 1 else 0.001)
            for part in range(1, 13):
                stalls = step == 1500 + 100 * (part - 1)
                clock.spend(f"part {part}", 0.0561 - part * 0.001 if stalls else 0.0001)
            sw.log(rate=1e-5, loss=1 / step if step < 2000 else float("nan"))
    with opened(browser, url_of(run.report())) as page:
        assert 2.2 < axis(page, "steps", "yaxis")[1] < 9
        assert "5.00 s" in page.locator("#steps .annotation").all_text_contents()
        for step, slowest in (
            (1500, "step 1,500, 57.2 ms, 55.1 ms of it in part 1"),
            (2600, "step 2,600, 46.2 ms, 44.1 ms of it in part 12"),  # one of the smaller phases
        ):
            assert f"slowest: {slowest}" in tooltip(page, "steps", step + 6)
        fills = [one["fillcolor"] for one in traces(page, "steps").values() if "fillcolor" in one]
        assert len(set(fills)) == len(fills) == 9
        assert len(set(colours_of(map(str, range(200))).values())) == 200

        low, high = axis(page, "metric-rate", "yaxis")
        assert 0 < low < 1e-5 < high < 2e-5
        assert tooltip(page, "metric-rate", 8)[0].startswith("train 0.00001 at step")
        assert page.text_content("#metric-loss .annotation") == "first NaN at step 2,000"
        assert tooltip(page, "metric-loss", 11.5)[0].startswith("train NaN at step 2,")


def test_a_step_is_shown_with_its_workers(browser):
    with opened(browser, url_of(sw.load(ROOT / "tests" / "samples" / "format-1"))) as page:
        lane, batch = tooltip(page, "typical", 20, down=0.75)
        assert lane == "worker 0" and re.fullmatch(r"load 4\d.\d ms", batch)


def test_the_heat_map_shows_the_straggler(clock, browser):
    data = np.full((6, 50), 0.001)
    data[4] += 0.03
    with opened(browser, url_of(sw.load(record_ranks(clock, data)))) as page:
        assert np.mean(traces(page, "ranks")[None]["z"], axis=1) == approx([0, 0, 0, 0, 30, 0])
        assert tooltip(page, "ranks", 20, down=4.5 / 6) == ["rank 4, step 20", "30.0 ms late"]


@pytest.mark.parametrize("steps", [0, 1, 30])
def test_a_killed_run(browser, steps):
    source = f"""
        import os, time, stepwatch as sw
        for step in sw.steps(range({steps})):
            sw.log(loss=float("nan"))
        with sw.phase("checkpoint"):
            time.sleep(1.5)
            os.kill(os.getpid(), 9)
        """
    python(script(source))
    with opened(browser, url_of(sw.load())) as page:
        assert "last seen in checkpoint" in page.inner_text(".verdict")


@pytest.mark.parametrize(
    ("ending", "shown"),
    [
        ("{}['lr']", "Failed at job.py:1 with KeyError: 'lr'"),
        ("import os; os._exit(3)", "Failed with exit status 3"),
    ],
)
def test_a_crash_has_a_box(browser, ending, shown):
    stepwatch("run", "--quiet", script(ending))
    with opened(browser, url_of(sw.load())) as page:
        assert page.inner_text(".finding.severe .verdict") == shown


def test_results_have_pages_too(clock, browser):
    train(clock, "a"), train(clock, "b", spike_at=3)
    script("feed = range(9)")
    for arguments, shown in (
        (["compare", "a", "b"], "A (a)"),
        (["whatif", "--faster=forward=2"], "times faster"),
        (["bench", "job.py:feed", "--batches=6"], "a batch"),
    ):
        assert stepwatch(*arguments, "--html=new/page.html").returncode == 0
        with opened(browser, Path("new/page.html").resolve().as_uri(), has_charts=False) as page:
            assert shown in page.inner_text(".verdict")
    done = stepwatch("report", "--html=new")
    assert (done.returncode, done.stderr) == (2, "stepwatch: new is a folder: give a file's name\n")


def test_each_checkpoints_marker_gives_its_own_step(clock, browser):
    with opened(browser, url_of(train(clock, epochs=10, steps=50))) as page:
        page.locator("#steps").scroll_into_view_if_needed()
        markers = page.locator("#steps .xy2 .trace").last.locator(".point").all()
        for step, marker in zip(range(50, 501, 50), markers, strict=True):
            box = marker.bounding_box()
            page.mouse.move(
                box["x"] + (0.3 if step == 500 else 0.7) * box["width"],
                box["y"] + box["height"] / 2,
            )
            lines = page.inner_text("#tooltip").splitlines()
            assert lines[0].startswith(f"step {step}:") and "checkpoint 50.0 ms" in lines


def test_the_loss_has_a_chart_and_the_metrics_without_one_are_named(clock, browser):
    with sw.record(quiet=True) as run:
        for _ in sw.steps(range(20)):
            clock.spend("forward", 0.01)
            sw.log(**{f"m{number}": number for number in range(14)}, loss=1)
    with opened(browser, url_of(run.report())) as page:
        assert page.locator("#metric-loss").count() == 1
        assert page.inner_text("#uncharted").endswith(": m11, m12, m13.")


def test_a_phone_shows_the_source_whole_names_and_separate_ticks(attached, browser):
    def job():
        names = {"a_rather_long_name_for_an_encoder": Sleeps(0.03), "head": Sleeps(0.01)}
        model = torch.nn.Sequential(OrderedDict(names))
        for step in range(60):
            sleep(0.05 * 1.1**step)
            model(torch.ones(2, 1)).sum().backward()

    attached(job)
    with opened(browser, url_of(sw.load()), viewport=PHONE) as page:
        assert page.locator("#source code").first.bounding_box()["x"] < PHONE["width"] / 3
        name, short = (page.locator("#layers tr").nth(n).bounding_box() for n in (1, 2))
        assert "encoder" in page.locator("#layers tr").nth(1).inner_text()
        assert name["height"] < 2.2 * short["height"]  # its class may take a second line
        ticks = [one.bounding_box() for one in page.locator("#histogram .xtick").all()]
        assert len(ticks) > 1
        assert all(a["x"] + a["width"] < b["x"] for a, b in itertools.pairwise(ticks))
        places = [one.split()[0] for one in page.locator("#lines td[title]").all_inner_texts()]
        assert len(places) == len(set(places)) > 0


def test_a_phone_shows_what_changed_between_two_folders(clock, browser):
    for folder, seconds in ("main", 0.05), ("branch", 0.02):
        with sw.record("train", out=folder, quiet=True):
            for _ in sw.steps(range(50)):
                clock.spend("forward", seconds)
    url = url_of(sw.compare("main", "branch"))
    with opened(browser, url, has_charts=False, viewport=PHONE) as page:
        assert "B (branch) is 2.5 times faster than A (main)" in page.inner_text(".verdict")
        assert is_in_view(page.locator("td", has_text="-30.0 ms").first)


def test_a_crowd_of_markers_is_thinned_out_and_commands_are_code(clock, browser):
    with sw.record(quiet=True) as run:
        for step in sw.steps(range(200_000)):
            clock.sleep(0.02 if step % 200 == 199 else 0.001)
    with opened(browser, url_of(run.report())) as page:
        assert 5 < len(traces(page, "steps")["off the scale"]["x"]) < 40
        assert "`" not in page.inner_text("main")
        assert page.locator("#findings code").count() > 0


def test_the_rollout_stands_out_on_a_dark_page(clock, browser):
    with opened(browser, url_of(train(clock, phase="rollout")), color_scheme="dark") as page:
        bar = page.locator("#phases tr", has_text="rollout").locator(".bar span")
        lights = [
            luminance(one.evaluate("one => getComputedStyle(one).backgroundColor"))
            for one in (bar, page.locator("body"))
        ]
    assert (lights[0] + 0.05) / (lights[1] + 0.05) > 3  # what WCAG asks of a graphic


def luminance(colour):
    red, green, blue = ((int(part) / 255) ** 2.2 for part in re.findall(r"\d+", colour))
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def test_the_page_of_explain(browser):
    slow_models = ROOT / "tests" / "explain" / "scripts" / "slow_models.py"
    assert stepwatch("explain", "--html=page.html", slow_models, "time_steps").returncode == 0
    url = Path("page.html").resolve().as_uri()
    with opened(browser, url, has_charts=False, viewport=PHONE) as page:
        assert "is indexed" in page.inner_text(".verdict")
        cells = page.locator("#source tr", has_text="cause: time_steps").locator("td")
        assert all(re.fullmatch(r"[\d.]+ [mu]?s", one) for one in cells.all_inner_texts()[:2])
        assert "select" in page.locator("#operators tr").nth(1).inner_text()
        assert page.locator("#memory polygon").bounding_box()["height"] == approx(200, abs=1)
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_notebook_shows_reports_and_comparisons(clock):
    train(clock, "a"), train(clock, "b")
    cells = ["import stepwatch as sw; sw.load('a')", "sw.compare('a', 'b')"]
    book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    nbclient.NotebookClient(book, timeout=120).execute()
    report, compared = (cell.outputs[0].data["text/html"] for cell in book.cells)
    assert "Input-bound" in report and "No difference" in compared
    assert len(json.dumps(book)) < 100_000
