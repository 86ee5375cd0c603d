import base64
import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pytest
from matplotlib.figure import Figure
from scipy import stats

import streamfit as sf
from cases import each, fitted
from feeds import Feed, two_periods
from streamfit.drift.trends import trends
from streamfit.snapshots.history import History

MARKUP = "</script><script>document.title='run'</script><b>$\\oops$"
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


def words_in_pictures(path):
    pictures = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', path.read_text("utf-8"))
    return [" ".join(ElementTree.fromstring(base64.b64decode(p)).itertext()) for p in pictures]


@each()
def test_every_family_is_drawn_with_its_history(case, tmp_path):
    two_periods(case, tmp_path / "run", count=200)
    sf.report(tmp_path / "run", tmp_path / "page.html")
    model, *over_time = words_in_pictures(tmp_path / "page.html")
    assert " = " not in model  # the text that stands for a model with no drawing
    assert over_time
    assert all("records" in chart for chart in over_time)
    (note,) = case.make().plot(Figure().subplots()).texts
    assert note.get_text() == "nothing learned yet"


@each(where=lambda case: case.name == "gaussian")
def test_a_gaussian_is_drawn_as_its_density(case):
    records = case.draw(np.random.default_rng(0), 100)
    x, y = fitted(case, records).plot(Figure().subplots()).lines[0].get_data()
    assert y == pytest.approx(stats.norm(records.mean(), records.std()).pdf(x))
    assert "always 5" in fitted(case, [5, 5]).plot(Figure().subplots()).texts[0].get_text()


def test_a_chain_is_drawn_as_its_transitions():
    chain = sf.MarkovChain()
    chain.update_many(list("aaabab"))
    ax = chain.plot(Figure().subplots())
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]
    assert ax.collections[0].get_array().tolist() == [[0.5, 0.5], [1, 0]]


def test_a_forgetful_model_is_drawn_as_it_stands(tmp_path):
    window = sf.Window(sf.Gaussian(), size=2)
    window.update_many([100, 1, 3])
    x, y = window.plot(Figure().subplots()).lines[0].get_data()
    assert y == pytest.approx(stats.norm(2, 1).pdf(x))
    sf.report(window, tmp_path / "page.html")
    assert "density" in words_in_pictures(tmp_path / "page.html")[0]


def test_bands_cover_the_truth_and_skip_periods_without_the_key(tmp_path):
    x = np.random.default_rng(0).normal(size=(30, 100))
    keys = np.where(np.arange(3000) // 100 == 7, "b", "a")
    sf.fit(Feed(only={"x": x.reshape(-1), "key": keys}), by="key", every=100, state=tmp_path)
    mean = next(t for t in trends(History(tmp_path), [("b",), ("a",)], 25) if t.key == ("a",))
    expected = np.where(np.arange(30) == 7, np.nan, x.mean(axis=1))[-25:]
    assert mean.values == pytest.approx(expected, nan_ok=True)
    assert np.sum((mean.low < 0) & (mean.high > 0)) >= 22
    assert 0.2 < np.nanmedian(mean.high - mean.values) < 0.3  # 0.2 if known to be independent


def test_the_command(cli, tmp_path):
    sf.save(sf.fit(Feed(only={"x": [1.0, 2, 4], "key": list("aab")}), by="key"), "fit.parquet")
    assert cli("report", "fit.parquet", "-o", "page.html", "--key", "b").status == 0
    assert ["always 4" in words for words in words_in_pictures(tmp_path / "page.html")] == [True]
    assert cli("report", "fit.parquet", "-o", "fit.parquet").status == 2
    assert "no snapshot" in cli("report", "nowhere", "-o", "page.html").err
    sf.report(sf.Keyed(sf.Gaussian()), "page.html")
    assert not words_in_pictures(tmp_path / "page.html")


@pytest.fixture
def page():
    """A tab that fails the test on any error, or any request but for the page itself."""
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        tab, faults, requests = browser.new_page(), [], []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda message: faults.append(message.text))
        tab.on("request", lambda request: requests.append(request.url))
        yield tab
        browser.close()
    assert faults == []
    assert [url[:5] for url in requests if not url.startswith("data:")] == ["file:"]


@pytest.mark.server
def test_ten_thousand_keys_in_a_browser(page, tmp_path):
    x = np.random.default_rng(0).normal(size=(48, 10_000))
    x[24:, 4321] += 9
    table = {"sensor": np.tile(np.arange(10_000), 48), "x": x.reshape(-1)}
    sf.fit(Feed(only=table), by="sensor", every=240_000, state=tmp_path / "run")
    sf.report(tmp_path / "run", path := tmp_path / "page.html")
    assert path.stat().st_size < 2_500_000
    page.goto(path.as_uri())
    assert page.locator("*").count() < 1000
    assert page.locator("#moved td").first.inner_text() == "4321"
    assert page.locator("article h3").first.inner_text().startswith("4321")
    assert page.evaluate("[...document.images].every((image) => image.naturalWidth > 0)")
    keys = page.locator(".listing td.key")
    page.get_by_role("button", name="Next").click()
    assert keys.first.inner_text() == "10"
    page.get_by_role("button", name="mean", exact=True).click()
    assert keys.first.inner_text() == "4321"
    page.get_by_role("searchbox").fill("9999")
    assert keys.all_inner_texts() == ["9999"]


@pytest.mark.server
def test_markup_in_the_data_stays_text_in_a_browser(page, tmp_path):
    table = pa.table(
        {
            "<i>key": [MARKUP, "=1+1"] * 50,
            "<u>label": ["<b>$\\oops$", "é", "_x", "a\x07b", "日本"] * 20,
            "x": [MARKUP, *map(str, range(99))],
        }
    )
    sf.fit(Feed(only=table), by="<i>key", every=40, state=tmp_path / "<b>run")
    sf.report(tmp_path / "<b>run", path := tmp_path / "page.html")
    page.goto(path.as_uri())
    assert page.title() == "streamfit: <b>run"
    assert page.locator("b, u, i:not(.meter i)").count() == 0
    assert set(page.locator(".listing td.key").all_inner_texts()) == {MARKUP, "=1+1"}
    assert MARKUP in page.locator("#moved").inner_text()
    assert "<script>document.title" in page.locator("#rejects").inner_text()
    assert "<b>$\\oops$" in words_in_pictures(path)[0]
