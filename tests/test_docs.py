"""The manual's examples run, and its links lead somewhere."""

import importlib
import re
import shlex
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from stepswarm.scripts.main import COMMANDS, main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Examples from earlier manuals, which users may have copied.
EARLIER = sorted(ROOT.glob("tests/data/earlier_examples/*.md"))
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)

MY_MODULE = """
import gymnasium as gym
from stepswarm.agents import RandomAgent as MyAgent

gym.register("MyEnv-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=9)
"""
# A later flag overrides the example's own, which keeps each command short.
SHORTER = {
    "run": "--episodes 1 --max-steps 5",
    "compare": "--episodes 2 --max-steps 5",
    "rule": "--time-limit 4 --prepare 100000",
    "synthesize": "--time-limit 1",
}


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


def commands(page):
    """The words after `stepswarm`, for each such command in the page's shell examples."""
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [shlex.split(line, comments=True) for line in re.findall(r"\bstepswarm (.*)", script)]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return tmp_path


# The worked examples have a test of their own.
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES + EARLIER if blocks(page, "python") and page.name != "examples.md"],
    ids=lambda page: page.name,
)
def test_python_examples_run(page, folder):
    names = {"__name__": __name__}
    for example in blocks(page, "python"):
        if "export_minari" in example:
            pytest.importorskip("minari")
        if "import jax" in example:
            pytest.importorskip("jax")
        exec(example, names)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(commands, PAGES + EARLIER)), ids=lambda page: page.name)
def test_commands_run(page, folder):
    (folder / "docs").mkdir()
    (folder / "my_module.py").write_text(MY_MODULE)
    (folder / "stock.py").write_text(
        next(each for each in blocks(PAGES[0], "python") if "class Stock" in each)
    )
    (folder / "tanks.py").write_text(blocks(ROOT / "docs/plant.md", "python")[0])
    (folder / "commute.csv").write_text(blocks(ROOT / "docs/tabular.md", "text")[0])
    mass, speed = np.random.default_rng(0).uniform(1, 2, (2, 60))
    for name in ("data.csv", "new.csv"):
        np.savetxt(name, np.c_[mass, speed, mass * speed], delimiter=",", header="mass,speed,y", comments="")
    for words in commands(page):
        if "--minari" in words:
            pytest.importorskip("minari")
        assert main([*words, *SHORTER.get(words[0], "").split()]) == 0, words


@each_page
def test_links_files_and_extras_exist(page):
    text = read(page)
    for name, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(target), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]
    assert all((ROOT / name).exists() for name in re.findall(r"`(\w+/\w+\.py)`", text))
    extras = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]
    assert set(re.findall(r'"\.\[(\w+)\]"', text)) <= set(extras)


def test_the_readme_lists_every_page():
    assert all(f"(docs/{page.name})" in read(PAGES[0]) for page in PAGES[1:])


def test_the_api_page_has_every_public_name():
    sections = dict(part.split("\n", 1) for part in read(ROOT / "docs/api.md").split("\n## "))
    for heading, text in list(sections.items())[1:]:
        names = COMMANDS if heading == "Commands" else importlib.import_module(heading).__all__
        assert set(names) <= set(re.findall(r"`(\w+)", text))
