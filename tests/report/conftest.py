import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import jevcal
from jevcal.api.reporting import report
from jevcal.report import contents, page

CLIPBOARD = ["clipboard-read", "clipboard-write"]
BLANK = b'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 4 3"/>'


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a small report's time, and has its own tests."""
    for module in (page, contents):
        monkeypatch.setattr(module, "image", lambda figure, format: BLANK)


# Playwright keeps an event loop running, so it must end before any other test starts one.
@pytest.fixture(scope="module")
def context():
    found = shutil.which("chromium") or shutil.which("chromium-browser")
    if found is None:
        missing = pytest.fail if os.environ.get("JEVCAL_REQUIRE_BROWSER") else pytest.skip
        missing("There is no chromium on PATH")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=found)
        shared = launched.new_context(offline=True, permissions=CLIPBOARD)
        shared.set_default_timeout(60_000)
        shared.new_page()  # Keeps the window open: a new one for each test takes seconds.
        yield shared
        launched.close()


@pytest.fixture
def open_report(context, tmp_path):
    """Writes a report and opens it. Any console message or request fails the test."""
    path, trouble = tmp_path / "report.html", []

    def requested(request):
        if request.url.partition("#")[0] != path.as_uri() and not request.url.startswith("data:"):
            trouble.append(request.url)

    def open_(cases, policy="command-gate", **options):
        cases = jevcal.load_cases(cases) if isinstance(cases, list) else cases
        policy = jevcal.load_policy(policy) if isinstance(policy, str) else policy
        report(cases, policy, path, **options)
        tab = context.new_page()
        tab.on("console", lambda message: trouble.append(message.text))
        tab.on("pageerror", lambda error: trouble.append(str(error)))
        tab.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        tab.on("request", requested)
        tab.goto(path.as_uri())
        tab.wait_for_selector("body[data-ready]")
        return tab

    yield open_
    for tab in context.pages[1:]:
        tab.close()
    assert trouble == []
