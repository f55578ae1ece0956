import shutil

import pytest


@pytest.fixture(scope="session")
def browser():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    program = next(filter(None, map(shutil.which, ("chromium", "google-chrome"))), None)
    if not program:
        pytest.skip("Chromium is not on the PATH, so reports are not opened in a browser")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser):
    """Opens a report offline. A console error, a dialog or a request fails the test."""
    context = browser.new_context(offline=True, viewport={"width": 1340, "height": 900})
    problems = []

    def open_page(path):
        page, address = context.new_page(), path.resolve().as_uri()
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda sent: sent.url == address or problems.append(sent.url))
        page.goto(address)
        page.wait_for_selector("body[data-ready]")
        return page

    yield open_page
    context.close()
    assert not problems
