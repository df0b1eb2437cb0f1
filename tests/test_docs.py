"""The manual's commands and links exist. tests/pipeline/test_manual.py and tests/demos run its examples."""

import re
import shlex
from pathlib import Path

import pytest
import typer

import cloudhpc
from cloudhpc.cli.commands import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    """The words after `cloudhpc`, less any launcher."""
    for line in "".join(blocks(page, "sh")).splitlines():
        if found := re.search(r"(?:^| )cloudhpc[ -]([a-z].*)", line):
            yield shlex.split(found[1], comments=True)


@each_page
def test_commands_take_their_options(page):
    group = typer.main.get_command(app)
    for name, *words in commands(page):
        if not name.endswith(".sif"):
            assert group.commands[name].make_context(name, words).args == []


@each_page
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / (target or page.name)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@pytest.mark.parametrize("name", cloudhpc.__all__)
def test_public_names_are_documented(name):
    assert getattr(cloudhpc, name).__doc__
    assert name in (ROOT / "docs/python.md").read_text()
