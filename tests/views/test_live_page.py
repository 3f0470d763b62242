"""The page of `watch --web`, in Chromium and in Firefox."""

import http.client
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from browser import headless, opened
from pages import axis, drag, is_in_view, tooltip, traces
from pytest import approx
from support import STEPWATCH, script, wait_for

import stepwatch as sw
from stepwatch._runfile import folders


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    with headless(request.param) as started:
        yield started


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
            if (
                browser.browser_type.name == "firefox"
            ):  # as a tunnel that takes requests and never answers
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


def test_a_reader_who_has_scrolled_and_selected_still_sees_the_end(browser, served):
    job, _, url = served
    Path("go").touch()
    with opened(browser, url) as page:
        page.wait_for_selector("#state >> text=left")
        page.wait_for_selector("#memory .nsewdrag", state="attached")
        page.locator("#state .verdict").select_text()
        page.locator("#histogram").evaluate("chart => chart.scrollIntoView()")
        status, top = page.locator("#status"), page.locator("#histogram").bounding_box()["y"]
        assert "left" in status.inner_text() and is_in_view(status)
        Path("hang").touch()
        page.wait_for_selector("#status >> text=hang")
        job.kill()
        page.wait_for_selector("#status >> text=killed")
        assert is_in_view(status)
        assert "left" not in page.inner_text("#state")
        assert page.locator("#histogram").bounding_box()["y"] == approx(top, abs=30)
