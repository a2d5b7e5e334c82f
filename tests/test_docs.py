"""The manual's examples run and show their actual output, and links resolve."""

import os
import re
import runpy
import shlex
from decimal import Decimal
from pathlib import Path

import pytest
from matplotlib import pyplot

import bayeslsq as bl
from bayeslsq.cli import main

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = sorted(ROOT.glob("docs/*.md"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"\n\n```text\n(.*?)^```$", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"(?<![\w.])-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
USES_DRAWS = re.compile(r"idata|draws|sample\(|compare|Regressor|random_seed|mode\(\)")


def read_page(page):
    return page.read_text(encoding="utf-8")


def find_examples(page):
    return [block for block in FENCED.finditer(read_page(page)) if block[1] in ("python", "console")]


def run_examples(page, capsys):
    """Run the blocks of `page` in one namespace, and yield each Python block with what it printed."""
    namespace = {"__name__": "__main__"}
    for block in find_examples(page):
        if block[1] == "python":
            padding = "\n" * block.string.count("\n", 0, block.start(2))  # for line numbers in tracebacks
            exec(compile(padding + block[2], page, "exec"), namespace)
            yield block, capsys.readouterr().out
        else:
            for command in re.findall(r"^\$ bayeslsq(.*)", block[2], re.MULTILINE):
                assert main(shlex.split(command)) == 0, command
            capsys.readouterr()


def assert_same_output(printed, documented, uses_draws):
    """Compare numbers to their last digit or, as another processor gives other draws, to a few percent."""
    assert NUMBER.sub("#", printed).split() == NUMBER.sub("#", documented).split()
    for line, expected_line in zip(
        printed.strip().splitlines(), documented.strip().splitlines(), strict=True
    ):
        actual, expected = ([Decimal(n) for n in NUMBER.findall(text)] for text in (line, expected_line))
        for value, expected_value in zip(actual, expected, strict=True):
            size = max(map(abs, expected)) / 20 if uses_draws else abs(expected_value) / 10**5
            assert abs(value - expected_value) <= size + Decimal(1).scaleb(
                expected_value.as_tuple().exponent
            ), line


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", read_page(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.fixture
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.usefixtures("empty_directory")
@pytest.mark.parametrize(
    "page", [page for page in (README, *DOCS) if find_examples(page)], ids=lambda page: page.name
)
def test_examples_run_and_show_their_output(page, capsys):
    text = read_page(page)
    for block, printed in reversed(list(run_examples(page, capsys))):
        output = OUTPUT.match(text, block.end())
        if os.environ.get("BAYESLSQ_UPDATE_DOCS"):
            lines = "".join(f"{line.rstrip()}\n" for line in printed.splitlines())
            new_output = f"\n\n```text\n{lines}```" if lines else ""
            text = text[: block.end()] + new_output + text[(output or block).end() :]
            page.write_text(text, encoding="utf-8")
        else:
            assert_same_output(printed, output[1] if output else "", bool(USES_DRAWS.search(block[2])))


@pytest.mark.parametrize("page", [README, *DOCS], ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", read_page(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in list_anchors(target), link


def test_the_readme_lists_every_page_and_notebook():
    for path in {*DOCS, *ROOT.glob("notebooks/*.ipynb")} - {ROOT / "docs/index.md"}:
        assert f"]({path.relative_to(ROOT).as_posix()})" in read_page(README)


def test_the_site_lists_every_page():
    configuration = (ROOT / "zensical.toml").read_text(encoding="utf-8")
    assert set(re.findall(r'"([\w-]+\.md)"', configuration)) == {page.name for page in DOCS}


@pytest.mark.slow
@pytest.mark.usefixtures("empty_directory")
def test_the_figures_can_be_drawn_again():
    runpy.run_path(str(ROOT / "docs/figures/draw.py"))["save_figures"](Path())
    committed = {path.name for path in ROOT.glob("docs/figures/*.png")}
    assert {path.name for path in Path().iterdir()} == committed


def test_reference_lists_every_public_name():
    listed = re.findall(r"^::: bayeslsq\.(\w+)$", read_page(ROOT / "docs/reference.md"), re.MULTILINE)
    assert sorted(listed) == sorted(set(bl.__all__) - {"__version__"})
