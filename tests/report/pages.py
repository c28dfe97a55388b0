"""Reading and driving an open report."""

from pathlib import Path

import jevcal

MOVE = """([name, value]) => {
  const slider = JSON.parse(document.getElementById("spec").textContent)
    .sliders.find((each) => each.name === name);
  const root = document.querySelector(`.slider[data-threshold="${name}"]`);
  const input = root.querySelector(value === "off" ? "[type=checkbox]" : "[type=range]");
  if (value === "off") input.checked = true;
  else input.value = slider.stops.indexOf(value);
  input.dispatchEvent(new Event("input", { bubbles: true }));
  return root.querySelector("output").textContent;
}"""


def move(page, name, value):
    shown = page.evaluate(MOVE, [name, value])
    assert (shown if value == "off" else float(shown)) == value


def row(page, place, title):
    cells = page.locator(f"{place} tbody tr", has_text=title).first.locator("td")
    return [" ".join(text.split()) for text in cells.all_inner_texts()]


def chosen(page):
    """The policy that Copy and Download would give."""
    Path("chosen.toml").write_text(page.input_value("#policy"))
    return jevcal.load_policy("chosen.toml")


def colour(page):
    return page.get_attribute("#coverage", "class").split()[-1]


def first_screen(page):
    """Its text, once it is seen to fit a small laptop, and a phone's width."""
    page.set_viewport_size({"width": 360, "height": 740})
    page.wait_for_function("() => document.documentElement.scrollWidth === 360")
    page.set_viewport_size({"width": 1366, "height": 680})
    box = page.locator("#verdict").bounding_box()
    assert box["y"] + box["height"] <= 680
    return " ".join(page.inner_text("#verdict").split())
