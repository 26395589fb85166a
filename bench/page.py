"""The latency of the page between a key and the next item, in Chromium.

    python bench/page.py --job /some/directory --points 1000000 --out page.json

The project in ``--job`` is made from generated rows if it is not there, and is kept for another run.
One that is there must have classes, and gains this run's answers: the true ones for generated rows, and
otherwise the suggestions. "Next item" runs from the key's event until the frame with the next item has been
drawn. "Saved" runs until the page says so, and "chosen" is the request that replaces the answered item.
The baseline, "frame", is the same measure for a key that does nothing. Everyone's browser runs on the
server's machine, and shares its cores.
"""

import argparse
import asyncio
import json
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from playwright.async_api import Browser, Page, async_playwright

from sparseharmonic._utils.parallel import get_threads
from sparseharmonic.app.benchmarks.datasets import generate_classification
from sparseharmonic.app.project import Project

INSTALL_PROBE = """() => {
  window.latencies = { next_item: [], saved: [], frame: [] };
  const getId = () => document.querySelector(".stage .content")?.dataset.id;
  const recordFrame = (name, since) =>
    requestAnimationFrame(() => setTimeout(() => latencies[name].push(performance.now() - since)));
  const waitUntil = (condition, callback) =>
    new MutationObserver((_, observer) => condition() && (observer.disconnect(), callback()))
      .observe(document.body, { childList: true, subtree: true });
  addEventListener("keydown", ({ key, timeStamp }) => {
    if (key === "Shift") return recordFrame("frame", timeStamp);
    const before = getId();
    waitUntil(() => getId() && getId() !== before, () => recordFrame("next_item", timeStamp));
    const isSaved = () => document.querySelector("#save-status").textContent === "All saved";
    waitUntil(isSaved, () => recordFrame("saved", timeStamp));
  }, { capture: true });
  performance.setResourceTimingBufferSize(1e6);
  performance.clearResourceTimings();
}"""
READ_ITEM = """() => {
  const item = document.querySelector(".stage .content");
  const keys = [...document.querySelectorAll(".choice")]
    .map(({ children: [key, name] }) => [name.textContent, key.textContent]);
  return item && [item.dataset.id, Object.fromEntries(keys), !!document.querySelector(".suggested")];
}"""
READ_REQUEST_TIMES = """performance.getEntriesByType("resource").filter((each) => each.name.includes("/api/next"))
  .map((each) => each.duration)"""


async def open_page(browser: Browser, url: str, name: str) -> Page:
    page = await (await browser.new_context()).new_page()
    page.set_default_timeout(1_800_000)
    await page.goto(url)
    await page.get_by_label("Your name").fill(name)
    await page.keyboard.press("Enter")
    await page.wait_for_selector(".stage .content")
    return page


async def label_items(
    page: Page, true_labels: Any, keys: int, reading: float, delay: float
) -> dict[str, list[float]]:
    await page.evaluate(INSTALL_PROBE)
    started = time.perf_counter() + delay
    for index in range(keys):
        # Reading the page at once would compete with the frame that is being timed.
        await asyncio.sleep(started + (index + 0.5) * reading - time.perf_counter())
        while (state := await page.evaluate(READ_ITEM)) is None:
            await asyncio.sleep(0.05)
        name, digits, suggested = state
        key = "Enter" if suggested else "ArrowRight"
        if true_labels is not None:
            key = digits.get(str(true_labels[int(name)]), key)
        elif digits and not suggested:
            key = list(digits.values())[index % len(digits)]
        for fraction, pressed in ((0.75, "Shift"), (1, key)):
            await asyncio.sleep(started + (index + fraction) * reading - time.perf_counter())
            await page.keyboard.press(pressed)
    while min(map(len, (latencies := await page.evaluate("latencies")).values())) < keys:
        await asyncio.sleep(0.1)
    return latencies | {"chosen": await page.evaluate(READ_REQUEST_TIMES)}


async def simulate_team(url: str, people: int, true_labels: Any, keys: int, reading: float) -> dict[str, Any]:
    async with async_playwright() as driver:
        browser = await driver.chromium.launch(
            executable_path=shutil.which("chromium-headless-shell") or shutil.which("chromium")
        )
        pages = [await open_page(browser, url, f"person {number}") for number in range(people)]
        delays = np.random.default_rng(0).uniform(0, reading, people)
        page_results = await asyncio.gather(
            *(
                label_items(page, true_labels, keys, reading, delay)
                for page, delay in zip(pages, delays, strict=True)
            )
        )
    latencies = {name: np.concatenate([each[name] for each in page_results]) for name in page_results[0]}
    return {
        name: dict(zip(("median", "p95", "longest"), np.percentile(ms, [50, 95, 100]).tolist(), strict=True))
        for name, ms in latencies.items()
    }


def run_benchmark(job: Path, arguments: argparse.Namespace) -> dict[str, Any]:
    answers = job / "generated-labels.npy"
    if not job.exists():
        features, labels = generate_classification(arguments.points, seed=0)
        project = Project.create(job, features, classes=np.unique(labels).tolist())
        project.teach({str(row): str(label) for row, label in enumerate(labels[: arguments.labels])})
        np.save(answers, labels)
        del features, project
    true_labels = np.load(answers) if answers.exists() else None
    before, answered = Project(job).status(), len(Project(job).answers())
    if not before.classes:
        sys.exit(f"{job} has no classes to answer with")
    command = [sys.executable, "-m", "sparseharmonic", "serve", str(job), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            options = true_labels, arguments.keys, arguments.reading
            results = {
                people: asyncio.run(simulate_team(url, people, *options)) for people in arguments.people
            }
        finally:
            server.terminate()
    recorded = len(Project(job).answers()) - answered
    if recorded != (pressed := arguments.keys * sum(arguments.people)):
        sys.exit(f"{pressed} keys were pressed, and {recorded} rows were answered")
    return {
        "points": before.rows,
        "labels_before": before.labelled,
        "machine": f"{platform.machine()}, {get_threads()} threads, Python {platform.python_version()}",
        "keys_each": arguments.keys,
        "reading_seconds": arguments.reading,
        "milliseconds_by_people": results,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--job", type=Path, help="a project's directory (default: a temporary one)")
    parser.add_argument("--points", type=int, default=1_000_000, help="rows of a new project")
    parser.add_argument("--labels", type=int, default=100, help="labels that a new project starts with")
    parser.add_argument("--people", type=int, nargs="+", default=[1, 5])
    parser.add_argument("--keys", type=int, default=40, help="answers from each person")
    parser.add_argument("--reading", type=float, default=2.0, help="seconds between a person's keys")
    parser.add_argument("--out", type=Path, help="a JSON file for the results")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        results = run_benchmark(arguments.job or Path(directory, "job"), arguments)
    print(f"{results['points']:,} points; {results['machine']}")
    for people, latencies in results["milliseconds_by_people"].items():
        print(f"\n{f'{people} labelling, in ms':<20} {'median':>8} {'95%':>8} {'longest':>8}")
        for name, values in latencies.items():
            print(f"  {name.replace('_', ' '):<18}", *(f"{value:8.0f}" for value in values.values()))
    if arguments.out:
        arguments.out.write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main()
