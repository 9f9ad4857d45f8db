"""Finding the source of running code, and what it mentions."""

import __future__

import ast
import itertools
import linecache
import sys
import textwrap

import pytest

from stepswarm.envs.inspection.calls import name_call
from stepswarm.envs.inspection.mentions import mentions_of
from stepswarm.envs.inspection.source import NoSourceError, find_definition

NUMBERS = itertools.count()


@pytest.fixture
def run(tmp_path):
    """A function that runs a text as a file, and returns its names. The file then holds `edited`."""

    def run(text, edited=None, **names):
        path = tmp_path / f"text_{next(NUMBERS)}.py"
        path.write_text(text if edited is None else edited)
        exec(compile(text, str(path), "exec"), names)
        return names

    return run


def source_of(function):
    return ast.unparse(find_definition(function.__code__, None))


def method(body):
    return "class Env:\n def step(self, i):\n" + textwrap.indent(body, "  ")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("return a - b", "return b - a"),
        ("return a if b else 0", "return a if not b else 0"),
        ("return a and b", "return a or b"),
        ("return a in b", "return a not in b"),
        ("return a is None", "return a is not None"),
        ("return -a", "return +a"),
        ("return a * 1", "return a * 1.0"),
        ("return a * 0.0", "return a * -0.0"),
        ("return (a, b)", "return [a, b]"),
        ("return [min(x) for x in a]", "return [max(x) for x in a]"),
        ("return lambda: a - b", "return lambda: b - a"),
        ("if a:\n  b += 1\n  b *= 2\n return b", "if a:\n  b += 1\n b *= 2\n return b"),
    ],
)
def test_any_edit_that_changes_the_code_is_seen(before, after, run):
    text, edited = (f"def f(a, b):\n {body}\n" for body in (before, after))
    assert source_of(run(text)["f"]) == ast.unparse(ast.parse(text))
    with pytest.raises(NoSourceError, match="has changed"):
        source_of(run(text, edited)["f"])


def test_an_edit_is_seen_where_pytest_has_rewritten_asserts(tmp_path):
    from _pytest.assertion.rewrite import rewrite_asserts

    text = "def f(a, b):\n assert a > 0\n return a - b\n"
    for name, on_disk in (("same", text), ("edited", text.replace("a - b", "b - a"))):
        (path := tmp_path / f"{name}.py").write_text(on_disk)
        rewrite_asserts(tree := ast.parse(text), text.encode())
        exec(compile(tree, str(path), "exec"), names := {})
        if name == "same":
            assert source_of(names["f"]) == ast.unparse(ast.parse(text))
        else:
            with pytest.raises(NoSourceError):
                source_of(names["f"])


def test_lambdas_on_one_line_are_told_apart(run):
    texts = ["lambda: lambda: 1", "lambda a: a", "lambda a: -a", "lambda a=lambda: 2: a", "lambda: 3"]
    functions = run(f"fs = [{', '.join(texts)}]; g = lambda: 4")["fs"]
    assert [source_of(each) for each in functions] == [ast.unparse(ast.parse(text)) for text in texts]
    assert source_of(functions[0]()) == "lambda: 1"
    assert source_of(functions[3]()) == "lambda: 2"


def test_a_notebooks_cell_is_found(monkeypatch):
    """It is compiled a statement at a time, under the `__future__` imports of earlier cells."""
    text = "import math\n@staticmethod\ndef f(a):\n def g(b: int): ...\n return math.sin(a)\n"
    monkeypatch.setitem(linecache.cache, "<cell>", (len(text), None, text.splitlines(True), "<cell>"))
    names = {}
    for statement in ast.parse(text).body:
        flags = __future__.annotations.compiler_flag
        exec(compile(ast.Module([statement], []), "<cell>", "exec", flags), names)
    assert "math.sin(a)" in source_of(names["f"].__func__)


@pytest.mark.parametrize(
    "line",
    [
        "T[i] = 1",
        "T[i + 1] = 1",
        "T[self.k] += 1",
        "T[i][0] = 1",
        "del T[i:]",
        "self.T[-i] = 1",
        "T.append(i)",
    ],
)
def test_a_change_in_place_is_seen_in_any_spelling(line, run):
    mentions = mentions_of(run(method(line))["Env"].step)
    assert (mentions.modified, "T" in mentions.read) == ({"T"}, "append" not in line)


def test_variables_are_not_taken_for_globals_or_attributes(run):
    body = "k = [n for n in G]\nself.n = self.k + len(k)\nself.__p = __q\nglobal H\nH = lambda G: G"
    mentions = mentions_of(run(method(body))["Env"].step)
    assert set(mentions.globals) == {"G", "len", "_Env__q", "H"}
    assert mentions.assigned == {"n", "_Env__p", "H"}


def test_code_with_no_source_may_read_all_that_it_names():
    exec(method("if self.render_mode:\n self.draw(G)\nself.n = 1"), names := {})
    mentions = mentions_of(names["Env"].step, renders=False)
    assert mentions.read == mentions.names >= {"draw", "G", "n"}
    assert (mentions.globals, mentions.assigned) == (("G",), {"n"})


@pytest.mark.parametrize(
    "body",
    [
        "if self.render_mode == 'human':\n for k in i:\n  if k: self.draw()",
        "if 'human' == self.render_mode: self.draw()",
        "if self.render_mode is not None: self.draw()",
        "if self.render_mode != None: self.draw()",
        "if self.render_mode: self.draw()",
        "if self.render_mode in ('human', 'ansi'): self.draw()",
        "if i and self.unwrapped.render_mode in {'human'}: self.draw()",
        "if self.render_mode == 'human' or self.render_mode == 'ansi': self.draw()",
        "if getattr(self, 'render_mode', None): self.draw()",
        "if self.render_mode is None: pass\nelse: self.draw()",
        "if self.render_mode != 'human': return\nself.draw()",
        "if not self.render_mode or i: return\nself.draw()",
        "mode = self.render_mode\nif mode == 'human': self.draw()",
        "return self.draw() if self.render_mode else None",
        "self.render_mode == 'human' and self.draw()",
        "match self.render_mode:\n case 'human' | 'ansi': self.draw()",
    ],
)
def test_what_needs_a_render_mode_is_left_out(body, run):
    step = run(method(body))["Env"].step
    assert "draw" not in mentions_of(step, renders=False).names
    assert "draw" in mentions_of(step).names


@pytest.mark.parametrize(
    "body",
    [
        "if i or self.render_mode == 'human': self.draw()",
        "if self.render_mode != 'human': self.draw()",
        "if self.render_mode in (None, 'human'): self.draw()",
        "if self.render_mode == i: self.draw()",
        "if self.settings.render_mode: self.draw()",
        "if self.render_mode: self.draw()\nself.draw()",
        "if self.render_mode is None and i: return\nself.draw()",
        "if i:\n if not self.render_mode: return\nself.draw()",
        "mode = self.render_mode\nif i: mode = 'human'\nif mode: self.draw()",
        "match self.render_mode:\n case 'human': pass\n case _: self.draw()",
    ],
)
def test_what_may_run_with_no_render_mode_is_kept(body, run):
    assert "draw" in mentions_of(run(method(body))["Env"].step, renders=False).names


def test_a_call_keeps_its_name_when_the_code_around_it_changes(run):
    def draw():
        return name_call(sys._getframe(1))

    text = "def reset():\n a = draw()\n return [a, draw(), *[draw() for _ in 'x']]\n"
    moved = "# Above.\n" + text.replace(" a =", " # Inside.\n len('')\n a  =")
    expected = [("reset: draw()", number) for number in range(3)]
    for running, on_disk in ((text, text), (moved, moved), (text, "# Later.\n" + text)):
        assert run(running, on_disk, draw=draw)["reset"]() == expected
    assert len(set(run(text, "", draw=draw)["reset"]())) == 3
