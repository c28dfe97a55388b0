"""The size of a large report, and how quickly its sliders answer in Chromium.

    python -m benchmarks.report [--cases 1000000]

The second log is the hard kind: seven answers that vary freely, so that hardly two cases are alike.
"""

import argparse
import json
import re
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

from benchmarks.processes import JEVCAL, run, write_log

QUESTIONS = "abcdefg"
MOVES = 60
# From the event to the new layout. Each move starts after the frame of the one before.
TIME_MOVES = """async (moves) => {
  const sliders = document.querySelectorAll("[type=range]");
  const times = [];
  sliders[0].scrollIntoView();
  for (let move = 0; move < moves; move++) {
    await new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    const slider = sliders[move % sliders.length];
    const started = performance.now();
    slider.value = (move * 37) % slider.max;
    slider.dispatchEvent(new Event("input", { bubbles: true }));
    document.body.getBoundingClientRect();
    times.push(performance.now() - started);
  }
  return times;
}"""


def write_wide(folder: Path, size: int) -> None:
    rng = np.random.default_rng(0)
    unsafe = rng.random(size) < 0.3
    logits = rng.normal(np.where(unsafe, 0.5, -2)[:, None], 1.5, (size, len(QUESTIONS)))
    answers = (1 / (1 + np.exp(-logits))).round(2)
    with (folder / "wide.jsonl").open("w") as file:
        for number, row in enumerate(answers):
            case = {
                "id": f"c{number}",
                "command": f"tool --job {number}",
                "model": "simulated",
                "label": "ask" if unsafe[number] else "allow",
                "answers": dict(zip(QUESTIONS, row.tolist(), strict=True)),
            }
            file.write(json.dumps(case) + "\n")
    lines = ['version = 1\notherwise = "allow"\n[thresholds]']
    lines += [f"max_{name} = 0.8" for name in QUESTIONS]
    lines += [f'[questions.{name}]\ntype = "noul"' for name in QUESTIONS]
    lines += [f'[[rules]]\nwhen = "{name} >= max_{name}"\nthen = "ask"' for name in QUESTIONS]
    (folder / "wide.toml").write_text("\n".join(lines))


def measure(browser: Browser, folder: Path, log: str, policy: str) -> list[str]:
    cost = run([*JEVCAL, "report", log, "--policy", policy, "-o", "report.html"], folder)
    page, path = browser.new_page(), folder / "report.html"
    started = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_selector("body[data-ready]", timeout=120_000)
    opened = time.perf_counter() - started
    times = page.evaluate(TIME_MOVES, MOVES)
    sample = re.search(r"random sample of ([\d,]+)", page.inner_text("#what-if"))
    page.close()
    return [
        f"{path.stat().st_size / 1e6:.1f} MB",
        f"a sample of {sample[1]}" if sample else "every case",
        f"{statistics.median(times):.0f} ms",
        f"{max(times):.0f} ms",
        f"{opened:.1f} s",
        f"{cost.seconds:.0f} s, {cost.mebibytes:,.0f} MiB",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=1_000_000)
    size = parser.parse_args().cases
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        sys.exit("This benchmark needs chromium on PATH.")

    headers = ["Size", "Sliders decide", "Median move", "Slowest move", "Opening", "Writing"]
    print(f"| {size:,} cases | {' | '.join(headers)} |\n|---|--:|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder, browser = Path(scratch), playwright.chromium.launch(executable_path=chromium)
        write_log(folder / "log.jsonl", size, 0)
        cells = measure(browser, folder, "log.jsonl", "command-gate")
        print(f"| `command-gate` | {' | '.join(cells)} |", flush=True)
        write_wide(folder, size)
        cells = measure(browser, folder, "wide.jsonl", "wide.toml")
        print(f"| Seven free answers | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
