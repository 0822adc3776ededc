"""`plan.save_html`. The tests that need a browser run where Chromium is installed."""

import json
import math
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest

import sorus
from sorus import nn

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"><!--{{data}}&amp;.py"
BROWSER = shutil.which("chromium")
needs_browser = pytest.mark.skipif(BROWSER is None, reason="needs Chromium")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        if text.strip():
            self.texts.append((self.tags[-1][0], text))

    def texts_of(self, tag):
        return [text for inside, text in self.texts if inside == tag]

    @property
    def data(self):
        return json.loads(self.texts_of("script")[0])


def saved(plan, folder):
    plan.save_html(folder / "plan.html")
    return Page((folder / "plan.html").read_text(encoding="utf-8"))


def rendered(plan, folder):
    """The document once its script has run, with its blocks as the script has read them under `data`."""
    path = folder / "plan.html"
    plan.save_html(path)
    probe = "<script>byId('data').textContent = JSON.stringify(blocks)</script>"
    path.write_text(path.read_text(encoding="utf-8") + probe, encoding="utf-8")
    options = ["--headless", "--no-sandbox", "--disable-background-networking", f"--user-data-dir={folder / 'profile'}"]
    command = [BROWSER, *options, "--dump-dom", path.as_uri()]
    return Page(subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout)


def training_plan(**options):
    model = nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(256, 256), nn.Tanh())))
    optimizer = sorus.optim.AdamW(model.parameters())

    def step(x):
        model(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return sorus.compile(step, **options).plan(sorus.ones(512, 256))


def plan_from_file(name):
    scope = {}
    exec(compile("def f(x): return (x @ x).sin()", name, "exec"), scope)
    return sorus.compile(scope["f"]).plan(sorus.ones(64, 64))


def test_the_page_has_the_figures_and_refers_to_nothing(tmp_path):
    plan = training_plan(memory_budget="3MiB")
    page = saved(plan, tmp_path)
    figures = {label: value for label, value, _ in page.data["figures"]}
    assert f"peak {figures['Peak']}" in repr(plan)
    assert figures["Smallest budget"] == f"{math.ceil(plan.min_budget_bytes / 1024)} KiB"
    assert page.data["limit"] == 3 << 20
    assert not re.search(r"https?:|url\(|@import|\b(src|href)=", (tmp_path / "plan.html").read_text())


@pytest.mark.parametrize("kind", [str, os.fsencode, Path])
def test_paths(kind, tmp_path):
    plan_from_file("f.py").save_html(kind(tmp_path / "plan é.html"))
    assert os.listdir(tmp_path) == ["plan é.html"]


def test_bad_paths(tmp_path):
    plan = plan_from_file("f.py")
    with pytest.raises(FileNotFoundError, match="missing"):
        plan.save_html(tmp_path / "missing" / "plan.html")
    with pytest.raises(TypeError, match="PathLike"):
        plan.save_html(3)
    with pytest.raises(ValueError):
        plan.save_html(f"{tmp_path}/a\0b")
    assert not os.listdir(tmp_path)


def test_a_file_name_stays_text(tmp_path):
    page = saved(plan_from_file(HOSTILE), tmp_path)
    assert page.tags == saved(plan_from_file("f.py"), tmp_path).tags
    assert f"{HOSTILE}:1" in [line for *_, line in page.data["distinctSteps"]]


def test_control_characters_in_a_file_name_are_shown(tmp_path):
    page = saved(plan_from_file("café\n.py"), tmp_path)
    assert "café\\x0a.py:1" in [line for *_, line in page.data["distinctSteps"]]


def test_a_block_takes_few_bytes(tmp_path):
    def chain(x):
        for _ in range(2000):
            x = x @ x
        return x

    page = saved(sorus.compile(chain).plan(sorus.ones(8, 8)), tmp_path)
    assert 2000 < len(json.dumps(page.data)) < 2000 * 25


@needs_browser
@pytest.mark.parametrize("budget", [None, "3MiB"])
def test_the_browser_reads_blocks_that_fill_the_peak_and_never_overlap(budget, tmp_path):
    plan = training_plan(memory_budget=budget)
    page = rendered(plan, tmp_path)
    blocks = page.data
    assert max(block["offset"] + block["bytes"] for block in blocks) == plan.peak_bytes
    for step in {block["lower"] for block in blocks}:
        live = sorted((b["offset"], b["offset"] + b["bytes"]) for b in blocks if b["lower"] <= step < b["upper"])
        assert all(first[1] <= second[0] for first, second in zip(live, live[1:]))
    legend = page.texts_of("canvas")
    assert {"Parameter", "Gradient", "Optimizer state", "Activation", "Input"} <= set(legend)
    assert ("Swapped" in legend) == (budget is not None)
    assert any("test_plan_page.py:" in cell for cell in page.texts_of("td"))


@needs_browser
def test_the_browser_shows_a_file_name_as_text(tmp_path):
    page = rendered(plan_from_file(HOSTILE), tmp_path)
    assert f"{HOSTILE}:1" in page.texts_of("td")
    assert page.texts_of("title") == ["Memory plan"] and "img" not in dict(page.tags)


@needs_browser
def test_an_empty_plan(tmp_path):
    page = rendered(sorus.compile(lambda: None).plan(), tmp_path)
    assert ("p", {"id": "empty"}) in page.tags and "0 B" in page.texts_of("dd")
