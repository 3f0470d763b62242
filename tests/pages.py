"""Makes pages, and reads and drives their charts."""

from pathlib import Path

import stepwatch as sw

PHONE = {"width": 390, "height": 700}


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


def is_in_view(locator):
    """Whether all of it can be seen without scrolling."""
    return locator.evaluate(
        """one => {
            const box = one.getBoundingClientRect();
            return box.left >= 0 && box.right <= innerWidth && box.top >= 0
                && box.bottom <= innerHeight && box.height > 0;
        }"""
    )
