"""The manual's examples run, and its links lead somewhere."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    text, names = page.read_text(encoding="utf-8"), {"__name__": __name__}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        if "export_minari" in example:
            pytest.importorskip("minari")
        exec(example, names)
    for name, anchor in re.findall(r"\]\(([\w/.-]*)#?([\w-]*)\)", text):
        # A picture is not text, but it has to exist.
        target = (page.parent / name if name else page).read_text(encoding="utf-8", errors="ignore")
        headings = [
            re.sub(r"[^\w-]", "", line.lstrip("# ").lower().replace(" ", "-"))
            for line in target.splitlines()
            if line[:1] == "#"
        ]
        assert not anchor or anchor in headings
