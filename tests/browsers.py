"""A real browser, which reaches only this machine."""

import contextlib
import shutil

import pytest

LAPTOP, PHONE = {"width": 1366, "height": 850}, {"width": 390, "height": 844}


@contextlib.contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not installed; .ci/install-browser installs it")
    flags = [
        "--no-proxy-server",
        "--disable-quic",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with (
        playwright.sync_playwright() as driver,
        contextlib.closing(driver.chromium.launch(executable_path=program, args=flags)) as browser,
    ):
        yield browser


def new_page(browser, **options):
    """A visitor who has not logged in. The machine may be busy, so the page is given time."""
    context = browser.new_context(viewport=LAPTOP, **options)
    context.set_default_timeout(120_000)
    return context.new_page()
