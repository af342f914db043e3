"""Real Chromium, 1280 px wide. `SCREENSHOTS=folder` keeps pictures of its pages."""

import os
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.needs import needs
from tests.support.waiting import PATIENCE_SECONDS

QUIET = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
QUIET += ["--disable-component-update", "--disable-sync"]
# Prefect's graph draws every frame anew, which takes a whole core where there is no GPU.
FEW_FRAMES = """
window.requestAnimationFrame = draw => setTimeout(() => draw(performance.now()), 250);
window.cancelAnimationFrame = clearTimeout.bind(window);
"""


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    needs(chromium, "Chromium")
    expect.set_options(timeout=PATIENCE_SECONDS * 250)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1280, "height": 1000}, reduced_motion="reduce")
        page.set_default_timeout(PATIENCE_SECONDS * 250)
        page.add_init_script(FEW_FRAMES)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        yield page
        photograph(page, "last")
        browser.close()


def photograph(page, name, seconds=2):
    if folder := os.environ.get("SCREENSHOTS"):
        page.wait_for_timeout(seconds * 1000)
        page.screenshot(path=Path(folder, f"{name}.png"))
        Path(folder, f"{name}.txt").write_text(page.locator("body").aria_snapshot())
