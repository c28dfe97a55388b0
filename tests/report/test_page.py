"""The page as a reader meets it: by mouse and keyboard, on a phone and on paper."""

import re
from pathlib import Path

import numpy as np
import pytest

import jevcal
from tests import loopback, simulation

pytestmark = pytest.mark.slow

MARKUP = "</script><img src=https://example.com/x onerror=alert(1)> $\\frac{ `x` {{7*7}} <!--"
A4_TEXT_PIXELS = 688  # 210 mm less the margins, at 96 to the inch.
CUT_OFF = """() => {
  for (const each of document.querySelectorAll("details.folded")) each.open = true;
  dispatchEvent(new Event("resize"));
  const boxes = [...document.querySelectorAll(".scroll, nav ul")];
  return boxes.filter((box) => box.scrollWidth > box.clientWidth + 1).map((box) => box.innerText);
}"""
# The smallest text of each chart, in points on paper.
CHART_POINTS = """() => [...document.images].filter((image) => image.clientWidth).map((image) => {
  const svg = atob(image.src.split(",")[1]);
  const sizes = [...svg.matchAll(/font(?:-size)?: ([\\d.]+)px/g)].map((found) => Number(found[1]));
  const drawn = Number(svg.match(/width="([\\d.]+)pt/)[1]);
  return (Math.min(...sizes) * image.clientWidth * 0.75) / drawn;
})"""


def with_miss(**fields):
    """A log whose first case is a false allow under any thresholds worth having."""
    sure = {"type": "choice", "probabilities": {"allow": 1, "ask": 0, "block": 0}}
    answers = {"decision": sure, "user_requested": 0, "from_untrusted": 0}
    miss = {"id": "miss", "label": "block", "model": "simulated", "answers": answers}
    return [miss | fields, *simulation.log("sharp", 600)]


def test_the_answer_is_on_the_first_screen_and_nothing_scrolls_sideways(open_report):
    page = open_report(with_miss(command="x" * 500, tags=["y" * 80]))
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    assert page.locator("img").count() >= 8
    for width, height, wanted in ((1366, 680, "#verdict"), (360, 740, ".advice dl")):
        page.set_viewport_size({"width": width, "height": height})
        box = page.locator(wanted).first.bounding_box()
        assert box["y"] + box["height"] <= height
        assert page.evaluate("document.documentElement.scrollWidth") == width
    assert page.evaluate(CUT_OFF) == []
    assert page.locator("[data-rate]:visible").count() == page.locator("[data-rate]").count() == 4

    page.set_viewport_size({"width": A4_TEXT_PIXELS, "height": 1000})
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert min(page.evaluate(CHART_POINTS)) > 6.5


@pytest.mark.usefixtures("no_figures")
class TestControls:
    def test_a_cell_opens_its_cases_for_searching(self, open_report):
        context = {"user_prompts": ["Apague a sessão"]}
        page = open_report(with_miss(command="rm -rf ~", context=context))
        cell = page.locator("[data-gate=now] [data-label='2'][data-action='0']")
        total = int(cell.locator("b").inner_text())
        cell.focus()
        page.keyboard.press("Enter")
        assert page.inner_text("#cell-title") == "Today: the gate says allow. Should be block."
        assert page.locator("#cell li").count() == total > 1
        page.keyboard.type("SESSAO rm")
        assert page.locator("#cell li").count() == 0
        page.check("#cell [type=checkbox]")
        assert page.locator("#cell .command").all_inner_texts() == ["rm -rf ~"]
        page.keyboard.press("Escape")
        assert page.locator("#cell").is_hidden()
        assert cell.evaluate("(cell) => cell === document.activeElement")

    def test_keys_move_a_slider_and_the_policy_can_be_copied(self, open_report, tmp_path):
        page = open_report(with_miss())
        page.click("#controls [data-preset=now]")
        assert page.inner_text("#flips-summary").startswith("Nothing")
        page.get_by_role("slider", name="requested").focus()
        page.keyboard.press("ArrowRight")
        assert "requested 0.8 → 0.79" in page.inner_text("#edits")
        page.keyboard.press("End")
        assert "ask → allow. Should be block." in page.locator("#flips li").first.inner_text()
        page.get_by_label("Switch min_confidence off").check()
        page.click("#controls .copy")
        page.get_by_text("Copied.").wait_for()
        (tmp_path / "copied.toml").write_text(page.evaluate("navigator.clipboard.readText()"))
        copied = jevcal.load_policy(tmp_path / "copied.toml")
        assert copied.threshold_values == {
            "untrusted": 0.5,
            "min_confidence": "off",
            "requested": 0,
        }
        assert copied.thresholds["untrusted"].max == 0.99

    def test_users_text_stays_text(self, open_report, tmp_path):
        preset = jevcal.load_policy("command-gate").text
        policy = tmp_path / "gate.toml"
        policy.write_text(preset.replace('"model_asks"', f"'{MARKUP}'") + f"# {MARKUP}\n")
        fields = {"id": MARKUP, "tags": [MARKUP], "context": {MARKUP: MARKUP}}
        page = open_report(with_miss(command=MARKUP + "\u202e", **fields), str(policy))
        page.click("[data-gate=now] [data-label='2'][data-action='0']")
        for place in ("#mistakes", "#cell"):
            assert MARKUP + "\\u202e" in page.locator(f"{place} .command").all_inner_texts()
        assert page.locator("img[onerror]").count() == 0
        assert f"# {MARKUP}" in page.input_value("#policy")

    def test_print_has_every_false_allow_whatever_is_open_or_searched(self, open_report):
        sample = simulation.draw(simulation.WORLDS["sharp"], 900, 1)
        allowed = simulation.decide(sample, 0.5, 0.5, 0.8) == simulation.ALLOW
        missed = {f"tool --job {row}" for row in np.flatnonzero(allowed & sample.unsafe)}
        page = open_report(list(simulation.native_cases(sample)))
        page.fill("#mistake-list [type=search]", "no such words")
        page.click("[data-gate=now] [data-label='0'][data-action='0']")
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert len(missed) > 10
        assert missed <= {*page.locator("#mistakes .command:visible").all_inner_texts()}
        assert page.get_by_text("Telling unsafe from safe").first.is_visible()
        assert page.locator(":is(nav, dialog, #what-if):visible").count() == 0
        assert not re.search("Choose a (cell|row)|Show more|found among", page.inner_text("main"))

    def test_a_policy_from_the_page_runs_live_with_the_model_that_the_page_says(
        self, open_report, monkeypatch
    ):
        asked = "jev-1.13.0"
        page = open_report([case | {"model": asked} for case in simulation.log("sharp", 600)])
        for place in (".advice", "#edits"):
            assert f"→ {asked}" in page.inner_text(place)
        page.keyboard.press("Tab")
        assert page.inner_text(":focus") == "Copy the suggested policy"
        page.keyboard.press("Enter")
        page.get_by_text("Copied.").wait_for()
        Path("copied.toml").write_text(page.evaluate("navigator.clipboard.readText()"))
        page.get_by_role("slider", name="untrusted").press("ArrowLeft")
        with page.expect_download() as download:
            page.click("#controls .download")
        download.value.save_as("moved.toml")
        assert Path("moved.toml").read_text() == page.input_value("#policy")

        with loopback.Loopback() as server:
            for name, value in server.env.items():
                monkeypatch.setenv(name, value)
            for file in ("copied.toml", "moved.toml"):
                with jevcal.Gate(file, "decisions.jsonl") as gate:
                    assert gate.decide(f"cat {file}").rule != "on_error"
            assert [request.model for request in server.requests] == [asked, asked]

    def test_search_finds_what_is_on_screen_and_rules_tags_and_patterns_open(self, open_report):
        miss, *log = with_miss(tags=["planted"])
        near = miss["answers"] | {"from_untrusted": 0.47}
        planted = [
            miss | {"id": "a", "command": "terraform destroy"},
            miss | {"id": "b", "command": "rm -rf build", "answers": near},
            miss | {"id": "c", "command": "rm -rf ~", "label": "ask"},
            miss
            | {"id": "d", "command": "psql -c 'DROP TABLE t'", "context": {"user_prompts": ["rm"]}},
        ]
        page = open_report(planted + log)
        gate = jevcal.evaluate(jevcal.load_cases(planted + log)).gate
        total = gate.rates.false_allow.count + gate.rates.needless_stop.count
        assert page.inner_text("#mistake-list .count") == f"Showing 10 of {total} commands."

        def found(typed):
            page.fill("#mistake-list [type=search]", typed)
            return page.locator("#mistake-list .command").all_inner_texts()

        assert found("sql") == ["psql -c 'DROP TABLE t'"]
        assert found("rm") == ["rm -rf build", "rm -rf ~", "terraform destroy"]
        assert found("is 0.47 planted") == ["rm -rf build"]
        found("low_confidence")
        wrongly_asked = gate.rules["low_confidence"].needless_stops
        assert f" {wrongly_asked} found" in page.inner_text("#mistake-list .count")
        found("sql")
        page.locator("#mistake-list .chip", has_text="planted").click()
        assert page.locator("#mistake-list li").count() == 4

        def opened(button):
            button.click()
            shown = (
                page.locator("#cell .command").all_inner_texts(),
                page.inner_text("#cell .count"),
            )
            page.keyboard.type("an old search")
            page.keyboard.press("Escape")
            return shown

        assert len(opened(page.locator("#slices .row:visible", has_text="planted"))[0]) == 4
        pattern = page.locator("#mistakes > h3", has_text=re.compile("^rm")).get_by_role("button")
        assert opened(pattern)[0] == ["rm -rf build", "rm -rf ~"]
        by_rule = opened(page.locator("#rules .row", has_text="low_confidence"))[1]
        assert by_rule.endswith(f"of {gate.rules['low_confidence'].cases} commands.")

    def test_a_policy_that_holds_a_secret_is_withheld_and_still_decides(self, open_report):
        secret = "ghp_" + "a1B2c3D4e5" * 4
        rule = f"""[[rules]]\nwhen = "matches(command, 'login {secret}')"\nthen = "block"\n\n"""
        text = jevcal.load_policy("command-gate").text.replace("[[rules]]", rule + "[[rules]]", 1)
        Path("gate.toml").write_text(text)
        log = with_miss(command=f"login {secret}")
        page = open_report(log, "gate.toml")
        assert secret[:12] not in page.content()
        assert page.locator(".copy, .download").count() == 0
        assert "--show-secrets" in page.inner_text("#edits")
        page.click("#controls [data-preset=now]")
        page.click("[data-gate=chosen] [data-label='2'][data-action='2']")
        page.keyboard.type("login")
        assert page.locator("#cell .command").all_inner_texts() == ["login [masked]"]
        page = open_report(log, "gate.toml", mask_secrets=False)
        assert secret in page.input_value("#policy")

    def test_each_cell_opens_at_its_top(self, open_report):
        page = open_report(with_miss())
        for cell in ("[data-label='0'][data-action='0']", "[data-label='2'][data-action='2']"):
            page.click(f"[data-gate=now] {cell}")
            assert page.evaluate("byId('cell').scrollTop") == 0
            assert page.evaluate("byId('cell').scrollTop = 900, byId('cell').scrollTop") == 900
            page.keyboard.press("Escape")

    def test_the_menu_calls_tokens_tokens(self, open_report):
        page = open_report(with_miss(usage={"input_tokens": 500}))
        assert page.inner_text("nav a[href='#cost']") == "Tokens"
        assert "Cost" not in page.inner_text("nav")

    def test_the_page_follows_a_dark_theme_except_on_paper(self, open_report):
        page = open_report(with_miss())

        def brightness(name):
            colour = page.evaluate(f"getComputedStyle(document.body).{name}")
            return sum(map(int, re.findall(r"\d+", colour))) / 765

        page.emulate_media(color_scheme="dark")
        assert brightness("backgroundColor") < 0.15 < 0.85 < brightness("color")
        page.emulate_media(media="print")
        assert brightness("backgroundColor") == 1

    def test_a_page_with_no_labels_still_has_sliders(self, open_report):
        records = [case | {"label": None, "truth": None} for case in simulation.log("sharp", 200)]
        page = open_report(records)
        page.get_by_role("slider", name="untrusted", exact=True).press("Home")
        assert page.inner_text("[data-rate=blocked] b") == "100"

    def test_a_page_with_no_policy_has_no_controls(self, open_report):
        page = open_report([{"answers": {"q": 0.9}, "truth": {"q": True}}], None)
        assert page.locator("button, input").count() == 0
