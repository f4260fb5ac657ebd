"""The report, as a browser shows it."""

import base64
import os
import shutil
import subprocess
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

from colonnade import KMeans, KNeighborsClassifier
from colonnade.cli.demo import make_customers

MARKUP = "<img src=x onerror=alert(1)>"
DOLLARS = r"$ in & $\frac out"
SCRIPT = "余额"


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.images = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            kind, _, data = dict(attributes)["src"].partition(",")
            assert kind == "data:image/svg+xml;base64"
            self.images.append(ElementTree.fromstring(base64.b64decode(data)))

    def handle_data(self, data):
        self.text += data

    def drawn_text(self):
        texts = (node for image in self.images for node in image.iterfind(".//{*}text"))
        return {"".join(node.itertext()) for node in texts}


@pytest.fixture(scope="module")
def reports(federation, tmp_path_factory):
    known, _ = make_customers()
    bank = known.bank.tail(150).rename({"balance": MARKUP, "loan": SCRIPT})
    bank = bank.with_columns(bank["churned"].replace({"yes": "<b>$a$</b>"}))
    data = federation.add(bank=bank, telco=known.telco.rename({"texts": DOLLARS}))
    folder = tmp_path_factory.mktemp("reports")
    KMeans([2, 3], max_iter=2, partner_profiles=True).fit(data, "churned").report(
        folder / "clusters.html"
    )
    KNeighborsClassifier([1, 5], holdout=0.2).fit(data, "churned").report(folder / "classes.html")
    return folder


def check_clusters(page):
    assert len(page.images) == 1
    assert not page.tags & {"script", "link", "b"}
    for name in (f"bank: {MARKUP}", f"bank: {SCRIPT}", f"telco: {DOLLARS}", "<b>$a$</b>"):
        assert name in page.text
    opening = page.text.partition("In detail")[0]
    assert "Segment 0" in opening and f"er {MARKUP}" in opening
    assert "What each party learned" in page.text and "arbiter" in page.text


def test_names_stay_text_on_cards_and_in_tables(reports):
    check_clusters(Page((reports / "clusters.html").read_text()))


def test_a_classifiers_report_has_the_confusion_matrix_and_errors(reports):
    page = Page((reports / "classes.html").read_text())
    assert {"<b>$a$</b>", "predicted", "held-out", "training"} <= page.drawn_text()
    assert "majority baseline" in page.text and "b" not in page.tags


def test_a_browser_loads_it(reports, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("Chromium is not installed")
    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        *(f"--user-data-dir={tmp_path}", "--enable-logging=stderr", "--dump-dom"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
    ]
    address = (reports / "clusters.html").as_uri()
    done = subprocess.run([browser, *flags, address], capture_output=True, text=True, check=True)

    check_clusters(Page(done.stdout))
    assert ":CONSOLE" not in done.stderr  # Nothing was blocked, and no script ran.
