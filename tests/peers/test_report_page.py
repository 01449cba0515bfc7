"""Stepping through a report in Chromium."""

import json
from urllib.parse import unquote

import pytest

from eval.report import page
from tests import endpoint, pages
from tests.pages import HOSTILE
from train import api


def element(browser, selector):
    return browser.find_element("css selector", selector)


def opened(browser, file):
    browser.get_log("browser")
    browser.get(file.as_uri())


def is_drawn(browser):
    wait = "const [image, done] = arguments; image.decode().then(() => done(image.width > 300), () => done(false))"
    return browser.execute_async_script(wait, element(browser, "img"))


def test_a_game_is_stepped_through_and_what_the_model_wrote_stays_text(browser, tmp_path):
    reply = HOSTILE + json.dumps({"action_type": "EARNINGS_CALL", "action_target": None})
    with endpoint.serving(lambda request, number: endpoint.completion(reply)) as (policy, _):
        settings = {"game_options": {"turns": 2}, "episodes": 3, "system_prompt": HOSTILE, "baselines": False}
        api.evaluate(policy, game="boardroom", report=tmp_path / "report.html", **settings)
    opened(browser, tmp_path / "report.html")

    def position():
        assert is_drawn(browser)
        drawn = pages.words(unquote(element(browser, "img").get_attribute("src").partition(",")[2]))[0]
        return element(browser, "output").text, drawn, element(browser, ".prompt pre").text[:6]

    assert position() == ("1 of 2", "Turn 1 of 2", "Turn 1") and not element(browser, ".back").is_enabled()
    assert element(browser, ".reply pre").text == reply and element(browser, ".action pre").text == "type EARNINGS_CALL"
    element(browser, ".system_prompt summary").click()
    assert element(browser, ".system_prompt pre").text == HOSTILE
    element(browser, ".next").click()
    assert position() == ("2 of 2", "Turn 2 of 2", "Turn 2")
    element(browser, ".next").click()
    assert position() == ("The end", "The end", "") and not element(browser, ".next").is_enabled()
    element(browser, ".stepper").send_keys("\ue012")  # the left arrow
    assert position()[0] == "2 of 2"
    element(browser, "option:last-child").click()
    assert position()[0] == "1 of 2" and element(browser, "option:checked").text.startswith("Worst")

    assert browser.title == "Evaluation on boardroom" and not browser.get_log("browser")
    assert browser.execute_script("return [document.scripts.length, document.images.length]") == [2, 1]
    assert not browser.execute_script("return performance.getEntriesByType('resource').map(each => each.name)")


@pytest.mark.parametrize("inside", ["<script>top.document.title = 1</script>", '<g onload="top.document.title = 1"/>'])
def test_a_picture_cannot_run_a_script(browser, tmp_path, inside):
    """It may come from a user's game, or from somebody else's run folder."""
    picture = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 9 9">{inside}</svg>'
    samples = {"pieces": [picture], "games": [{"title": HOSTILE, "frames": [{"picture": [0], "reply": "x"}]}]}
    section = page.Section(HOSTILE, HOSTILE, tables=[(HOSTILE, [[HOSTILE] * 2] * 2)], samples=samples)
    page.write_new(tmp_path / "report.html", page.render("Safe", {HOSTILE: HOSTILE}, [HOSTILE], [section]))
    opened(browser, tmp_path / "report.html")
    assert is_drawn(browser) and browser.title == "Safe" and not browser.get_log("browser")
    assert all(element(browser, each).text == HOSTILE for each in ("h2", "dd", ".warning", "th", "td", "option"))
