"""What the compiler takes, against Python itself."""

import textwrap

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from generated_envs import assert_agrees, generate
from support import DATA

CASES = dict(section.split("\n", 1) for section in (DATA / "steps.txt").read_text().split("\n## ")[1:])


@pytest.mark.parametrize("case", CASES)
def test_it_agrees_with_python(case, tmp_path):
    start, _, body = CASES[case].rpartition("# step\n")
    assert_agrees(generate(tmp_path, body, start or "pass"))


def test_float32_is_rounded_as_numpy_does_to_the_last_bit(tmp_path):
    body = "self.f = np.clip(self.f * 0.9 + a / 3, -1, 2.7)\nr = float(max(self.f[0], 1.1) * 1.7)"
    assert_agrees(generate(tmp_path, body, "self.f = np.array([0.1, 0.7], np.float32)"), tolerance=0)


def combined(forms, *parts):
    return st.builds(str.format, st.sampled_from(forms), *parts)


# Each keeps its values small, so that no step overflows.
WHOLE = st.recursive(
    st.sampled_from(["a", "self.n", "self.t", "k", "2", "-3", "len(self.q)", "self.v[1]", "sum(self.q)"]),
    lambda inner: combined(
        ["({} + {})", "({} * {} % 11)", "({} // 2 - {})", "min({}, {})", "({} if a else {})", "int({} > {})",
         "self.v[({} + {}) % 3]"],
        inner,
        inner,
    ),
    max_leaves=4,
)  # fmt: skip
REAL = combined(
    ["({} * 0.5 + self.x)", "math.cos({})", "np.clip({} / 3, -self.gain, 1)", "abs(self.x - {}) ** 0.5"],
    WHOLE,
)
TEST = st.recursive(
    combined(["{} < {}", "{} == {}", "{} % 2 != {} % 3", "({} in self.q or {})"], WHOLE, WHOLE),
    lambda inner: combined(["({} and {})", "({} or not {})"], inner, inner),
    max_leaves=2,
)
SIMPLE = st.one_of(
    combined(
        [
            "self.n = int({}) % 23",
            "k = {} % 7",
            "r += {}",
            "self.v[a] = {} % 9",
            "self.q.append(int({}) % 5)",
        ],
        WHOLE,
    ),
    combined(["self.x = {} % 3", "r -= {}"], REAL),
    st.sampled_from(
        ["self.v = self.v[::-1].copy()", "self.v[1:] += 1", "self.q.rotate(1)", "done = self.t > 12"]
    ),
    combined(
        [
            "if {}:\n    return np.zeros(2), r, False, False, {{}}",
            "if self.q and {}:\n    r += self.q.popleft()",
        ],
        TEST,
    ),
)


def indented(blocks):
    return blocks.map(lambda lines: textwrap.indent("\n".join(lines), "    "))


def compound(inner):
    block = indented(st.lists(inner, min_size=1, max_size=2))
    return st.one_of(
        combined(["if {}:\n{}\nelse:\n{}"], TEST, block, block),
        combined(["for k in range({} % 4):\n{}", "for k in [1, {} % 3]:\n{}"], WHOLE, block),
        combined(
            [
                "for _ in range(12):\n    if {}:\n        break\n{}",
                "for k in range(2):\n    if {}:\n        continue\n{}",
            ],
            TEST,
            block,
        ),
    )


def assert_generated_step_agrees(lines, folder):
    start = "self.v, self.q = np.arange(3), deque([1], maxlen=3)"
    assert_agrees(generate(folder, "\n".join(["k = 1", *lines]), start), n_steps=16)


STEPS = st.lists(st.recursive(SIMPLE, compound, max_leaves=3), min_size=2, max_size=4)


@pytest.mark.slow
@settings(max_examples=25, suppress_health_check=list(HealthCheck))
@given(STEPS)
def test_generated_steps_agree_with_python(tmp_path, lines):
    assert_generated_step_agrees(lines, tmp_path)
