"""The pages, in a real browser and a real notebook."""

import http.client
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import psutil
import pytest
from browser import FIREFOX, headless, opened
from pytest import approx
from simulated_ranks import record_ranks
from support import ROOT, STEPWATCH, python, script, stepwatch, wait_for

import stepwatch as sw
from stepwatch._runfile import folders
from stepwatch._views.html.colours import colours_of
from stepwatch._views.html.thinning import extremes


@pytest.fixture(scope="module")
def browser():
    with headless() as started:
        yield started


def url_of(result):
    result.to_html("page.html")
    return Path("page.html").resolve().as_uri()


def train(clock, name="job", epochs=3, steps=40, phase="upload", spike_at=None):
    with sw.record(name, quiet=True) as run:
        for _ in sw.epochs(epochs):
            for step, _ in enumerate(sw.steps(clock.loader(steps, 0.02))):
                clock.spend("forward", 5 if step == spike_at else 0.03)
                clock.spend(phase, 0.005)
                sw.log(**{phase: 1 / (step + 1)})
            clock.spend("validation", 0.1)
            clock.spend("checkpoint", 0.05)
    return run.report()


def traces(page, chart):
    drawn = page.evaluate("id => document.getElementById(id).data", chart)
    return {trace.get("name"): trace for trace in drawn}


def axis(page, chart, name="xaxis"):
    return page.evaluate(f"id => document.getElementById(id).layout.{name}.range", chart)


def place(page, chart, across=0.5, down=0.5):
    page.locator(f"#{chart}").evaluate("chart => chart.scrollIntoView({block: 'center'})")
    box = page.locator(f"#{chart} .nsewdrag").first.bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def tooltip(page, chart, x, down=0.5):
    low, high = axis(page, chart)
    page.mouse.move(*place(page, chart, (x - low) / (high - low), down))
    return page.inner_text("#tooltip").splitlines() if page.is_visible("#tooltip") else None


def drag(page, chart, start, end, meanwhile=lambda: None):
    page.mouse.move(*place(page, chart, start))
    page.mouse.down()
    page.mouse.move(*place(page, chart, (start + end) / 2))
    meanwhile()
    page.mouse.move(*place(page, chart, end))
    page.mouse.up()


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
        if not FIREFOX:
            drag(page, "steps", 0.5, 0.55)
            page.mouse.dblclick(*place(page, "steps"))
            assert axis(page, "steps") == [0.5, 120.5]


@pytest.mark.skipif(bool(FIREFOX), reason="its driver emulates no phone")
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


STEERED = """
    import os, time, stepwatch as sw
    with sw.record("live", quiet=True, hang_after=1):
        while not os.path.exists("go"):
            time.sleep(0.02)
        for step in sw.steps(range(99_999)):
            with sw.phase("forward"):
                time.sleep(0.02 + step % 5 * 0.001)
            with sw.phase("upload"):
                while os.path.exists("hang"):
                    time.sleep(0.02)
            sw.log(loss=1 / (step + 1))
            if os.path.exists("stop"):
                break
    """


@pytest.fixture
def served():
    """A job that files steer, and the address of its page."""
    processes = [subprocess.Popen([sys.executable, script(STEERED)])]
    try:
        wait_for(
            lambda: (
                folders.all_runs() and folders.meta_of(folders.files_of(folders.resolve(None))[0])
            )
        )
        web = [*STEPWATCH, "watch", "--web"]
        processes.append(subprocess.Popen(web, stdout=subprocess.PIPE, text=True))
        yield *processes, processes[1].stdout.readline().split()[0]
    finally:
        for process in processes:
            process.kill()
            process.communicate()


def test_the_served_page_keeps_what_the_reader_chose(browser, served):
    _, server, url = served
    with opened(browser, url) as page:

        def await_update():
            drawn = page.get_attribute("body", "data-drawn")
            page.wait_for_selector(f"body:not([data-drawn='{drawn}'])")

        assert page.title() == "starting: live"
        assert "mark its loop" not in page.inner_text("main")
        Path("go").touch()
        page.wait_for_selector("#memory .nsewdrag", state="attached")
        wait_for(lambda: page.locator("#steps .nsewdrag").count() and axis(page, "steps")[1] > 20)
        charts = ("steps", "histogram", "metric-loss", "memory")
        drag(page, "steps", 0.3, 0.6, meanwhile=await_update)
        for chart in charts[1:]:
            drag(page, chart, 0.3, 0.6)
        assert page.locator("button.whole:visible").count() == 4
        page.locator("#step-time button[value=upload]").first.click()
        page.locator("#facts dd").first.select_text()

        def chosen():
            return {
                "zooms": [axis(page, chart) for chart in charts],
                "is_hidden": "upload" not in traces(page, "steps"),
                "selected": page.evaluate("getSelection().toString()"),
                "tooltip": page.is_visible("#tooltip") and page.inner_text("#tooltip").split()[1],
            }

        tooltip(page, "steps", round(np.mean(axis(page, "steps"))))
        before = chosen()
        await_update()
        assert chosen() == before and all(before.values())
        Path("stop").touch()
        wait_for(lambda: page.title() == "finished: live")
        page.evaluate("getSelection().empty()")
        steps = sw.load().to_dict()["train"]["steps"]
        page.wait_for_selector(f"#facts >> text={steps:,} steps")

    (address,) = {one.laddr for one in psutil.Process(server.pid).net_connections()}

    def status(path, **headers):
        connection = http.client.HTTPConnection(*address)
        connection.request("GET", path, headers=headers)
        return connection.getresponse().status

    assert address.ip == "127.0.0.1"
    token = "?" + url.partition("?")[2]
    assert [status(path + token) for path in ("/", "/job.py", "/../job.py")] == [200, 404, 404]
    assert status("/" + token, Host="example.com") == 403
    without_it = ("/", "/update", "/?token=", "/?token=%C3%A9", "/" + token[:-1])
    assert {status(path) for path in without_it} == {403}


def test_the_served_page_shows_a_time_left_only_while_it_holds(browser, served):
    job, server, url = served
    Path("go").touch()
    with opened(browser, url, expected="ERR_INTERNET_DISCONNECTED") as page:

        def await_state(title, has_time_left):
            def holds():
                shows_it = bool(re.search(r"\d left", page.inner_text("main")))
                return re.match(title, page.title()) and shows_it == has_time_left

            wait_for(holds)

        def set_offline(is_offline):
            if FIREFOX:  # as a tunnel that takes requests and never answers
                server.send_signal(signal.SIGSTOP if is_offline else signal.SIGCONT)
            else:
                page.context.set_offline(is_offline)

        await_state(r"[\d:]+ left", True)
        set_offline(True)
        await_state("offline: live", False)
        assert "Still trying" in page.inner_text("#notice")
        set_offline(False)
        await_state(r"[\d:]+ left", True)
        assert page.is_hidden("#notice")
        Path("hang").touch()
        await_state("hang: live", False)
        assert "in upload" in page.inner_text(".finding.severe")
        os.rename("stepwatch-runs", "removed")
        job.kill()
        await_state("lost: live", False)
        assert "was removed" in page.inner_text("#notice")
        assert "stepwatch: lost" in page.inner_text("main")


def test_a_notebook_shows_reports_and_comparisons(clock):
    train(clock, "a"), train(clock, "b")
    cells = ["import stepwatch as sw; sw.load('a')", "sw.compare('a', 'b')"]
    book = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    nbclient.NotebookClient(book, timeout=120).execute()
    report, compared = (cell.outputs[0].data["text/html"] for cell in book.cells)
    assert "Input-bound" in report and "No difference" in compared
    assert len(json.dumps(book)) < 100_000
