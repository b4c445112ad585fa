"""Time the console's pages in Chromium after a burst, each from its address to its content.

It needs `chromium` on the PATH.
"""

import json
import shutil
from urllib.parse import quote

from playwright.sync_api import Browser, Page, Playwright, sync_playwright

import product
from product import Figures, Project, Schedule
from wide_stage import api_of

FLAGS = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
TRIES = 3
OPEN = """async (address) => {
    const start = performance.now();
    const drawn = () => new Promise((resolve) => requestAnimationFrame(resolve));
    await new Promise((resolve) => {
        addEventListener("hashchange", resolve, { once: true });
        location.hash = address;
    });
    do await drawn();
    while (document.querySelector(".skeleton, [aria-busy]"));
    return performance.now() - start;
}"""


def launch_chromium(playwright: Playwright) -> Browser:
    if not (chromium := shutil.which("chromium")):
        raise RuntimeError("chromium is not on the PATH")
    return playwright.chromium.launch(executable_path=chromium, args=FLAGS.split())


def addresses(schedule: Schedule) -> dict[str, str]:
    report = {name: value for name, value in schedule["report"].items() if name != "range"}
    report |= {"from": "2026-09-01", "to": "2026-09-30"}
    return {
        "overview": "overview",
        "overview_of_a_day": "overview?seconds=86400",
        "dead_jobs": "jobs",
        "pipelines": "pipelines",
        "tables": "tables",
        "streams": "streams",
        "keys": "keys",
        "schedules": "schedules",
        "schedules_by_name": f"schedules?prefix={schedule['name'][:-1]}",
        "one_schedule": f"schedules/{schedule['name']}",
        "reports": "reports",
        "builder": f"build?report={quote(json.dumps(report))}",
    }


def milliseconds(tab: Page, address: str) -> float:
    tab.evaluate(OPEN, "#/keys?between")
    return float(tab.evaluate(OPEN, f"#/{address}"))


def time_pages(project: Project) -> Figures:
    """As an admin, who sees every customer's schedules and reports."""
    pages = addresses(project.schedules()[0])
    with api_of(project, "api,worker") as api, sync_playwright() as playwright:
        url, tab = f"http://127.0.0.1:{api.port}", launch_chromium(playwright).new_page()
        headers = {"X-Shukei-Console": "1"}
        tab.request.post(f"{url}/v1/session", data={"key": api.key}, headers=headers)
        failures: list[str] = []
        tab.on("response", lambda answer: None if answer.ok else failures.append(answer.url))
        tab.goto(f"{url}/#/keys")
        tab.wait_for_selector("tbody tr")
        figures = {
            f"{name}_ms": min(milliseconds(tab, address) for _ in range(TRIES))
            for name, address in pages.items()
        }
    if failures:
        raise RuntimeError(f"the console was refused {failures}")
    return figures


def main() -> None:
    with product.scratch_project(product.parser(__doc__).parse_args()) as project:
        project.load()
        project.import_schedules(project.schedules())
        project.burst()
        product.report(time_pages(project))


if __name__ == "__main__":
    main()
