"""The system's Chromium, or else Playwright's own, and the system's Firefox, all headless."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def installed(*names):
    return next(filter(None, map(shutil.which, names)), None)


@contextlib.contextmanager
def headless(kind="chromium"):
    with sync_playwright() as playwright:
        if kind == "chromium":
            names = os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"
            path = installed(*names)
            yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-quic"])
        elif path := installed("firefox-esr", "firefox"):  # a stock build, over WebDriver BiDi
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            pytest.skip("Firefox is not installed")


@contextlib.contextmanager
def opened(browser, url, has_charts=True, expected=None, **options):
    """Fails on any error but the `expected`, and on any request beyond the page's own address."""
    # A new page costs seconds, so tests without options of their own share one.
    kept = [] if options else [page for one in browser.contexts for page in one.pages]
    page, trouble, own = (
        kept[0] if kept else browser.new_page(**options),
        [],
        (url.partition("?")[0], "data:", "blob:"),
    )
    listeners = {
        "console": lambda message: message.type == "error" and trouble.append(message.text),
        "pageerror": lambda error: trouble.append(str(error)),
        "dialog": lambda dialog: trouble.append(dialog.message),
        "request": lambda one: one.url.startswith(own) or trouble.append(one.url),
    }
    for event, listener in listeners.items():
        page.on(event, listener)
    try:
        page.goto(url, timeout=120_000)
        if has_charts:
            page.wait_for_selector("body[data-drawn]")
        yield page
    finally:
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        if options:
            page.close()
        else:
            page.context.set_offline(False)
            page.goto("about:blank")
    assert [one for one in trouble if not (expected and expected in one)] == []
