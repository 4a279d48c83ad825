"""Remake the manual's pictures of the report and of Prefect's UI, after `make demo`.

This needs the `dev` extra, and Chromium (.ci/install-browser). compare.py draws the chart of speeds.
"""

import argparse
import base64
import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from playwright.sync_api import Browser, Page
from usage import SHARDWISE

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from browsers import chromium  # noqa: E402

IMAGES = ROOT / "docs/images"
# The form's help has full paths. This folder stands in the picture for the temporary one.
SHOWN_FOLDER = "/data"
BESIDE_THE_MENU = {"x": 256, "y": 0, "width": 844, "height": 1000}


def shorten_paths(page: Page, folder: Path) -> None:
    page.evaluate(
        """([real, shown]) => {
            const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
            while (texts.nextNode()) texts.currentNode.data = texts.currentNode.data.replaceAll(real, shown);
        }""",
        [str(folder), SHOWN_FOLDER],
    )


def report(browser: Browser, demo: Path) -> None:
    """The report, down to the end of its first pair of duplicates."""
    page = browser.new_page(viewport={"width": 1130, "height": 900})
    page.goto((demo / "out/report.html").as_uri())
    boxes = [text.bounding_box() for text in page.locator("pre").all()[:2]]
    bottom = max(box["y"] + box["height"] for box in boxes)
    clip = {"x": 0, "y": 0, "width": 1130, "height": bottom + 12}
    page.screenshot(path=IMAGES / "report.png", full_page=True, clip=clip)


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[str]:
    """Run the recipe and the command that open docs/deployment.md, on a free port. Gives the UI's address."""
    manual = (ROOT / "docs/deployment.md").read_text()
    (folder / "nightly.yaml").write_text(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1])
    flags = re.search(r"\$ shardwise (serve .*)", manual)[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
    environment |= {"PREFECT_HOME": str(folder / "prefect"), "PYTHONUNBUFFERED": "1"}
    environment |= {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}
    command = [SHARDWISE, *shlex.split(flags), "--port", "0"]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.split()[1] for line in server.stdout if line.startswith("UI:"))
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()


def prefect_ui(browser: Browser, demo: Path) -> None:
    """The form for a custom run, beside the page of the run that it starts."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        (folder / "raw").mkdir()
        shutil.copy(demo / "docstrings.jsonl", folder / "raw")
        with serving(folder) as address:
            page = browser.new_page(viewport={"width": 1100, "height": 1000})
            page.set_default_timeout(240_000)
            page.goto(f"{address}/v2/deployments")
            page.get_by_role("link", name="nightly").click()
            page.get_by_role("button", name="Run", exact=True).click()
            page.get_by_text("Custom run").click()
            page.get_by_role("spinbutton", name="threshold").fill("0.85")
            page.wait_for_timeout(2000)
            shorten_paths(page, folder)
            form = page.screenshot(clip=BESIDE_THE_MENU)

            with page.expect_response("**/create_flow_run") as answer:
                page.get_by_role("button", name="Submit").click()
            run = answer.value.json()["id"]
            wait_until_completed(page, f"{address}/api/flow_runs/{run}")
            page.goto(f"{address}/v2/runs/flow-run/{run}")
            page.get_by_role("tab", name="Artifacts").click()
            page.get_by_text("A link to the report").wait_for()
            page.wait_for_timeout(5000)  # The graph of tasks is animated.
            page.evaluate("document.querySelector('main').scrollIntoView()")
            finished = page.screenshot(clip=BESIDE_THE_MENU)
    side_by_side(browser, [form, finished], IMAGES / "prefect-ui.png")


def wait_until_completed(page: Page, run: str) -> None:
    while (state := page.request.get(run).json().get("state_type")) != "COMPLETED":
        if state in ("FAILED", "CRASHED", "CANCELLED"):
            raise SystemExit(f"The served run ended as {state}.")
        page.wait_for_timeout(2000)


def side_by_side(browser: Browser, pictures: list[bytes], target: Path) -> None:
    page = browser.new_page()
    tags = "".join(f'<img src="data:image/png;base64,{base64.b64encode(png).decode()}">' for png in pictures)
    page.set_content(f'<main style="display: flex; gap: 12px; width: max-content">{tags}</main>')
    page.locator("main").screenshot(path=target)


if __name__ == "__main__":
    makers = {"report": report, "prefect-ui": prefect_ui}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--demo", type=Path, default=ROOT / "demo", help="the folder that `make demo` wrote")
    parser.add_argument("--only", choices=makers, help="make only this picture")
    arguments = parser.parse_args()
    with chromium() as browser:
        for picture in [arguments.only] if arguments.only else makers:
            makers[picture](browser, arguments.demo.resolve())
