import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import RATE, SAMPLES, cli

from dtm_zoo.audio import read_audio

NASTY = "<img src=x onerror=alert(1)>.flac"


@pytest.fixture(scope="module")
def demo(tmp_path_factory, fixed_codec):
    folder = tmp_path_factory.mktemp("demo")
    fixed_codec.save_pretrained(folder / "twin")
    shutil.copy(SAMPLES / "austen-0880.flac", folder / NASTY)
    return folder, cli("demo", folder / NASTY, "--out", folder, "--twin", folder / "twin").out


def test_the_demo_prints_its_rate_and_writes_the_audio(demo, codec, speech):
    (folder, printed), tokens = demo, codec.encode(speech, RATE)
    assert f"{tokens.token_rate:.1f} tokens a second, {tokens.bitrate:.0f} bps" in printed
    assert len(read_audio(folder / "reconstruction.wav", RATE)) == len(speech)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.parametrize("width", [375, 1280])
def test_the_page_in_chromium(demo, codec, speech, width):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, events = browser.new_page(viewport={"width": width, "height": 800}), []
        page.on("pageerror", lambda error: events.append(error))
        page.on("request", lambda request: events.append(request.url[:5]))
        page.goto((demo[0] / "index.html").as_uri())
        assert NASTY in page.inner_text("body")
        assert page.locator("img").count() == 1
        assert page.evaluate("document.querySelector('img').naturalWidth") > 500
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        marks = page.locator(".ticks path").first.get_attribute("d")
        assert marks.count("M") == len(codec.encode(speech, RATE))
        assert page.locator("audio").count() == 6
        assert "at a fixed rate" in page.inner_text("body")

        page.click("h1")
        page.evaluate("document.querySelectorAll('audio')[1].play()")
        page.wait_for_function("document.getElementById('playhead').offsetLeft > 20")
        assert set(events) <= {"file:", "data:"}
