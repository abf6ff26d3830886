import base64
import io
import os
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from matplotlib.image import imread

import skysift
from skysift import SkysiftError
from skysift.plotting.page import HtmlTable, Page, Plot, Section, resolve_page_destination
from skysift.plotting.style import create_panels

SPECIAL_TEXT = r"<b>&'$\notmath{$ 星"


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.urls, self.text = [], [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.urls += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def build_special_page():
    figure, (axes,) = create_panels()
    axes.plot([1, 1e6], label=SPECIAL_TEXT)
    axes.set(title=SPECIAL_TEXT, yscale="log")
    axes.set_xticks([0], [SPECIAL_TEXT])
    axes.legend()
    items = [
        SPECIAL_TEXT,
        Plot("special", figure, SPECIAL_TEXT),
        HtmlTable([SPECIAL_TEXT], [[SPECIAL_TEXT], [None], [float("nan")], [12345]], SPECIAL_TEXT),
    ]
    return Page(SPECIAL_TEXT, SPECIAL_TEXT, [Section(SPECIAL_TEXT, items)], [SPECIAL_TEXT], credits=[SPECIAL_TEXT])


def test_page_escapes_text_and_formats_missing_values():
    page = ParsedPage(build_special_page().render_html())
    assert "b" not in page.tags and page.text.count(SPECIAL_TEXT) == 12
    assert "–\n–\n12,345" in page.text
    assert all(url.startswith(("data:", "#")) for url in page.urls)


def test_existing_figure_file_prevents_writing_the_page(tmp_path):
    (figure_path := tmp_path / "special.pdf").write_text("existing")
    with pytest.raises(SkysiftError, match="already exists"):
        resolve_page_destination(tmp_path / "page.html", tmp_path).write_page(build_special_page())
    assert list(tmp_path.iterdir()) == [figure_path]
    destination = resolve_page_destination(tmp_path / "page.html", tmp_path, overwrite=True)
    assert destination.write_page(build_special_page()) == [figure_path]
    assert figure_path.read_bytes().startswith(b"%PDF")


@pytest.mark.services
@pytest.mark.parametrize("function_name", ["validate", "report"])
def test_page_renders_in_chromium(function_name, classified_path, kurcz_model, tmp_path):
    chromium = shutil.which("chromium")
    assert chromium, "chromium must be on the PATH"
    table, page = shutil.copy(classified_path, tmp_path / "<b>&$x$.parquet"), tmp_path / "page.html"
    result = getattr(skysift, function_name)(table, page, model=kurcz_model)
    assert page.stat().st_size < 5e6
    command = [
        *(chromium, "--headless", "--disable-gpu", "--disable-quic", "--no-first-run"),
        *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        f"--user-data-dir={tmp_path / 'profile'}",
        *("--dump-dom", "--window-size=1100,2400", f"--screenshot={tmp_path / 'screenshot.png'}", page.as_uri()),
    ]
    dom = ParsedPage(subprocess.run(command, capture_output=True, check=True, timeout=180).stdout.decode())
    assert "b" not in dom.tags and "<b>&$x$.parquet" in dom.text
    offsets = [dom.text.rindex(phrase) for phrase in ("Simulated sky.", "Cross-test", "Khramtsov et al. 2020")]
    assert offsets == sorted(offsets)
    images = [url.split(",")[1] for url in dom.urls if url.startswith("data:image")]
    assert len(images) == len(result.figures)
    assert all(imread(io.BytesIO(base64.b64decode(image))).std() > 0.02 for image in images)
    # Below pixel row 800, only figures have saturated colours.
    colours = imread(tmp_path / "screenshot.png")[800:, :, :3]
    assert (colours.max(axis=2) - colours.min(axis=2) > 0.3).sum() > 2000
