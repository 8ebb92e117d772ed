"""Pages in the system's Chromium."""

import csv
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

WIDTHS = (1280, 420)
_HEIGHT = 900
_SIZES = """() => {
  const boxes = selector => [...document.querySelectorAll(selector)].map(each => each.getBoundingClientRect());
  const scrolls = [...document.querySelectorAll("table, .scroll")]
    .filter(each => each.checkVisibility() && each.scrollWidth > each.clientWidth + 1);
  return {
    sideways: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    small_texts: boxes("svg text").filter(box => box.width > box.height && box.height < 8).length,
    squeezed_cells: boxes("td:first-child").filter(box => box.height > 2 * box.width).length,
    without_a_hint: scrolls.filter(each => !each.previousElementSibling.checkVisibility()).length,
  };
}"""


def program(name):
    if not (path := shutil.which(name)):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"{name} is not installed; run scripts/setup --dev --optional")
    return path


@contextmanager
def opened(address, width=WIDTHS[0]):
    """The page, with its first timeline drawn. It can reach only loopback, and any complaint of its scripts fails."""
    complaints = []
    with sync_playwright() as playwright:
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=program("chromium"), args=[offline])
        page = browser.new_page(viewport={"width": width, "height": _HEIGHT})
        page.set_default_timeout(60_000)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(error.stack))
        page.goto(address.as_uri() if isinstance(address, Path) else address)
        if page.locator(".explorer").count():
            page.locator(".explorer.ready").first.wait_for()
        yield page
        browser.close()
    assert complaints == []


def check_fit(page):
    """The page does not scroll sideways, what does says so, and its plots' text and its cells can be read."""
    sizes = page.evaluate(_SIZES)
    assert not any(sizes.values()), sizes


def seen_at_once(page, selector):
    """An element's text, which must lie on the first screen with no scrolling."""
    element = page.locator(selector).first
    box = element.bounding_box()
    assert box["y"] + box["height"] <= _HEIGHT and box["x"] + box["width"] <= page.viewport_size["width"], box
    assert element.evaluate("each => each.scrollWidth <= each.clientWidth + 1")
    return element.inner_text()


def point_at(page, plot, x, y, click=False):
    """Move the pointer to a place on the first timeline's or fabric's own axes, and return the tooltip's text."""
    page.locator(f"[data-plot={plot}] .canvas").first.scroll_into_view_if_needed()
    place = page.locator(".explorer").first.evaluate(
        """(section, [plot, x, y]) => {
          const {view} = section.drawings[plot], box = view.el.getBoundingClientRect();
          return [box.left + view.frame.x_scale.compute(x), box.top + view.frame.y_scale.compute(y)];
        }""",
        [plot, x, y],
    )
    (page.mouse.click if click else page.mouse.move)(*place)
    return page.locator(".tooltip").first.inner_text()


def saved(page, plot):
    """A plot's SVG and the rows of its CSV, as its buttons save them."""
    figure = page.locator(f"figure[data-plot={plot}], figure:has(svg[data-plot={plot}])").first
    texts = []
    for kind in ("SVG", "CSV"):
        with page.expect_download() as download:
            figure.locator(".save").get_by_text(kind).click()
        assert download.value.suggested_filename == f"{plot}.{kind.lower()}"
        texts.append(Path(download.value.path()).read_text(encoding="utf-8"))
    return texts[0], list(csv.DictReader(texts[1].splitlines()))
