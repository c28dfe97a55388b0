"""Copy, download and reload in Firefox, from a file. The other browser tests use Chromium."""

import gc
import os
import shutil
import socket
from pathlib import Path

import pytest

import jevcal
from jevcal.api.reporting import report
from tests import simulation

# Mozilla's driver warns as it is imported, so the tests import it, and it leaves sockets open.
pytestmark = [
    pytest.mark.slow,
    pytest.mark.usefixtures("no_figures"),
    pytest.mark.filterwarnings("ignore:'telnetlib' is deprecated", "ignore::ResourceWarning"),
]


@pytest.fixture
def firefox(tmp_path):
    from marionette_driver.marionette import Marionette

    found = shutil.which("firefox-esr") or shutil.which("firefox")
    if found is None:
        missing = pytest.fail if os.environ.get("JEVCAL_REQUIRE_BROWSER") else pytest.skip
        missing("There is no firefox on PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    prefs = {
        "browser.download.folderList": 2,
        "browser.download.dir": str(tmp_path / "downloads"),
        "browser.download.alwaysOpenPanel": False,
        "network.dns.disabled": True,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
    }
    (tmp_path / "downloads").mkdir()
    browser = Marionette(
        bin=os.path.realpath(found),
        port=port,
        headless=True,
        prefs=prefs,
        gecko_log=str(tmp_path / "gecko.log"),
    )
    try:
        browser.start_session()
        yield browser
    finally:
        browser.cleanup()
        gc.collect()  # Or its warnings would fail some later test.


def test_a_moved_slider_is_copied_downloaded_and_kept_over_a_reload(firefox, tmp_path):
    from marionette_driver import By, Wait, keys

    def find(selector):
        return firefox.find_element(By.CSS_SELECTOR, selector)

    def until(condition):
        Wait(firefox, timeout=60).until(lambda _: condition())

    def ready():
        return firefox.find_elements(By.CSS_SELECTOR, "body[data-ready]")

    report(jevcal.load_cases(simulation.log("sharp", 400)), "command-gate", "report.html")
    firefox.navigate(Path("report.html").resolve().as_uri())
    until(ready)
    find("#controls [data-preset=now]").click()
    find("[data-threshold=requested] [type=range]").send_keys(keys.Keys.ARROW_RIGHT)

    find("#controls .download").click()
    saved = tmp_path / "downloads" / "edited.toml"
    until(lambda: saved.exists() and saved.stat().st_size)
    assert jevcal.load_policy(saved).threshold_values["requested"] == 0.79

    find("#controls .copy").click()
    until(lambda: find("#controls .copied").text)
    assert find("#controls .copied").text == "Copied."
    firefox.execute_script("document.body.prepend(document.createElement('textarea'))")
    paste = (
        keys.Keys.META
        if firefox.session_capabilities["platformName"] == "mac"
        else keys.Keys.CONTROL
    )
    find("body > textarea").send_keys(paste + "v")
    assert find("body > textarea").get_property("value") == saved.read_text()

    firefox.refresh()
    until(ready)
    assert find("[data-threshold=requested] output").text == "0.79"
    assert find("#policy").get_property("value") == saved.read_text()
