import json
import math
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import sympy
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from stepswarm.envs.programs import Program, ProgramClassifier, ProgramRegressor
from stepswarm.envs.programs.fitting import heads
from stepswarm.envs.programs.fitting.constants import fit_constants, loosen
from stepswarm.envs.programs.fitting.views import look
from stepswarm.envs.programs.listing import INTERCEPT, Builder
from stepswarm.envs.programs.operations import GROUPS, read_operations
from stepswarm.envs.programs.search.rounds import draw_script
from stepswarm.envs.programs.search.simulator import SynthesisSimulator
from support import DATA

NAMES = ["lambda", "N", "vitesse é (%)", "E", "np", 'a"\n) #']
X = np.random.default_rng(0).uniform(1, 2, (200, 3))
FRESH = np.random.default_rng(1).uniform(1, 3, (200, 3))


def fit(y, data=X, rounds=60, **options):
    return ProgramRegressor(None, max_rounds=rounds, random_state=0, **options).fit(data, y)


@pytest.mark.parametrize(
    ("law", "size"),
    [
        (lambda a, b, c: -2.5 * a * b**2 / c**1.5, 5),
        (lambda a, b, c: a / (a + b * c), 4),
        (lambda a, b, c: a * b + np.sin(c - a), 5),
        (lambda a, b, c: a * np.exp(-0.37 * b), 5),
        (lambda a, b, c: np.sqrt(a + 0.3 * b * c), 6),
    ],
)
def test_laws_are_recovered_short_and_hold_beyond_the_data(law, size):
    model = fit(law(*X.T))
    np.testing.assert_allclose(model.predict(FRESH), law(*FRESH.T), rtol=1e-9)
    assert model.program_.size <= size
    sizes, losses = zip(*((program.size, loss) for program, loss in model.front_), strict=True)
    assert list(sizes) == sorted(set(sizes))
    assert list(losses) == sorted(losses, reverse=True)


def test_noise_is_not_chased():
    noise = np.random.default_rng(2).normal(size=200)
    assert fit(X[:, 0] * X[:, 1] / X[:, 2] + 0.01 * noise, rounds=12).program_.size == 3
    assert fit(noise, rounds=12).program_.inputs == ()


def test_a_seed_fixes_the_result_and_a_model_can_be_pickled():
    first, second = (fit(np.sin(5 * X[:, 0] ** 2) / X.sum(axis=1), rounds=3) for _ in range(2))
    assert pickle.loads(pickle.dumps(first)).predict(FRESH).tolist() == second.predict(FRESH).tolist()


def test_estimators_pickled_by_the_first_release_still_predict():
    regressor, classifier = pickle.loads((DATA / "estimators-0.1.0.pickle").read_bytes())
    assert regressor.predict([[2, 5]]) == pytest.approx([3 * 2 * 5 + 1])
    assert classifier.predict([[2, 1], [1, 2]]).tolist() == ["left", "right"]


@pytest.mark.parametrize(
    "operations", [["add", "multiply"], ["arithmetic"], ["multiply", "divide", "sqrt", "sin"]]
)
def test_only_the_chosen_operations_are_used(operations):
    model = fit(X[:, 0] ** 2 / np.sqrt(X[:, 1]) + X[:, 2], rounds=6, operations=operations, max_size=12)
    used = {operation.name for program, _ in model.front_ for operation, _ in program._listing.instructions}
    assert used
    assert used <= {operation.name for operation in read_operations(operations)}
    assert model.front_[-1].program.size <= 12


def test_a_few_columns_are_found_among_many():
    table = np.random.default_rng(0).uniform(1, 2, (300, 60))
    assert fit(table[:, 7] * table[:, 41] / table[:, 20], table).program_.inputs == ("x7", "x20", "x41")


def test_constants_are_fitted_inside_functions():
    builder = Builder(3)
    listing = builder.finish([builder.write("sin", builder.write("add", 0, 1))])
    view = look("sum", X.T, 3 * np.sin(1.1 * (X[:, 0] + 0.8 * X[:, 1]) + 0.2)[None])
    found = fit_constants(loosen(listing, {"add", "multiply"}), view, all_free=True, effort=40)
    np.testing.assert_allclose([*found.listing.constants, found.solution.weights[0, 0]], [0.8, 1.1, 0.2, 3])


@settings(max_examples=12)
@given(st.integers(0, 999), st.sampled_from(["sum", "product"]))
def test_a_walkers_loss_is_that_of_its_program_run_afresh_and_nothing_in_it_is_dead(seed, link):
    rng, operations = np.random.default_rng(seed), read_operations(["arithmetic", "powers", "sin", "log"])
    view = look(link, X[:40].T, 2 + np.sin(X[:40].prod(axis=1) ** 2)[None])
    simulator = SynthesisSimulator(view, np.array([0, 2]), operations, 0.03, 4)
    start, actions = simulator.start(None).state, draw_script(operations, 800, rng).reshape(200, 4, -1)
    outcome = simulator.advance(start.repeat(4), actions, np.full(4, 200), np.zeros((200, 4)))
    for state, reward in zip(outcome.states, outcome.rewards.sum(axis=0), strict=True):
        listing = simulator.listing(state)
        design = view.design(listing).T
        design /= abs(design).max(axis=0)
        residual = view.targets[0] - design @ np.linalg.lstsq(design, view.targets[0])[0]
        assert state["losses"] == pytest.approx(residual @ residual, rel=1e-5)
        assert reward == pytest.approx(math.log(start["losses"][0] / state["losses"]) - 0.03 * state["sizes"])
        assert len(listing.instructions) == state["n_kept"]


@pytest.mark.slow
@parametrize_with_checks(
    [kind(None, max_rounds=1, random_state=0) for kind in (ProgramRegressor, ProgramClassifier)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_pipeline_with_text_labels_is_cross_validated():
    iris = load_iris()
    model = make_pipeline(StandardScaler(), ProgramClassifier(None, max_rounds=2, random_state=0))
    assert cross_val_score(model, iris.data, iris.target_names[iris.target], cv=3).mean() > 0.92


def softplus(value):
    return np.log(1 + np.exp(value))


def every_operation(classes=None, own=softplus):
    """A program that applies each operation to columns, and to a constant."""
    builder, terms = Builder(len(NAMES)), [INTERCEPT, 3]
    for index, operation in enumerate(read_operations([*GROUPS, own])):
        first = builder.write("multiply", index % len(NAMES), 0.37)
        terms.append(builder.write(operation, *(first, (index + 1) % len(NAMES))[: operation.arity]))
    terms.append(builder.write("power", builder.write("subtract", -0.25, 0), 3.0))
    weights = np.random.default_rng(0).normal(size=(len(terms), len(classes or [0])))
    return Program(tuple(NAMES), "y", classes, builder.finish(terms), weights)


TABLE = np.random.default_rng(3).uniform(0.1, 2, (30, len(NAMES)))


def by_sympy(program):
    return np.transpose(
        sympy.lambdify([sympy.Symbol(name) for name in NAMES], program.to_sympy(), dummify=True)(*TABLE.T)
    )


def by_python(program):
    namespace = {}
    exec(program.to_python(), namespace)
    return namespace["formula"](*TABLE.T)


def by_torch(program):
    torch = pytest.importorskip("torch")
    return program.to_torch()(torch.tensor(TABLE)).detach().numpy()


@pytest.mark.parametrize("export", [by_sympy, by_python, by_torch])
def test_exports_agree_with_predict(export):
    program, classifier = every_operation(), every_operation(("a", "b\n'", "c"))
    np.testing.assert_allclose(export(program), program.predict(TABLE), rtol=0, atol=1e-10)
    odds = np.exp(export(classifier))
    np.testing.assert_allclose(
        odds / odds.sum(axis=1, keepdims=True), classifier.predict_proba(TABLE), atol=1e-10
    )


def test_gradients_reach_constants_and_readout():
    torch = pytest.importorskip("torch")
    builder = Builder(1)
    cube = builder.write("power", builder.write("sin", builder.write("multiply", 0, 1.3)), 3.0)
    module = Program(("x",), "y", None, builder.finish([cube]), np.array([[2.0]])).to_torch()
    module(torch.tensor([[3.0]])).sum().backward()
    assert module.constants.grad.tolist() == pytest.approx([18 * math.sin(3.9) ** 2 * math.cos(3.9), 0])
    assert module.readout.grad.item() == pytest.approx(math.sin(3.9) ** 3)
    with pytest.raises(TypeError, match="'erf' cannot be exported"):
        every_operation(own=math.erf).to_torch()


def test_names_stay_text_in_formulas():
    frame = pd.DataFrame(X, columns=["lambda", "N", "gain_%"])
    program = fit(pd.Series(X[:, 0] * X[:, 1] ** 2 / X[:, 2], name="E"), frame).program_
    assert str(program) == "E = N**2*lambda/`gain_%`"
    assert program.to_latex() == r"\frac{N^{2} \cdot \lambda}{\text{gain\_\%}}"
    assert program.predict(frame.iloc[:, ::-1]).tolist() == program.predict(X).tolist()


def test_a_saved_program_predicts_the_same(tmp_path):
    program, path = every_operation((1, 2, 5)), tmp_path / "program.json"
    program.save(path)
    loaded = Program.load(path, operations=[softplus])
    assert loaded.predict_proba(TABLE).tolist() == program.predict_proba(TABLE).tolist()
    assert (loaded.columns, loaded.classes) == (program.columns, (1, 2, 5))
    with pytest.raises(ValueError, match="it calls 'softplus'"):
        Program.load(path)


VERSION_1 = {
    "format": "stepswarm-program",
    "version": 1,
    "columns": ["a", "b"],
    "target": "y",
    "classes": None,
    "networks": {"network0": [[1, 0, 0, 2]]},
    "instructions": [
        {"operation": "divide", "operands": [{"constant": 1}, {"register": 1}]},
        {"operation": "network0", "operands": [{"register": 2}, {"register": 0}]},
    ],
    "terms": [{"constant": 1.0, "weights": [5]}, {"register": 3, "weights": [3]}],
}


def test_format_version_1_opens(tmp_path):
    (tmp_path / "old.json").write_text(json.dumps(VERSION_1))
    assert Program.load(tmp_path / "old.json").predict({"a": [0], "b": [4]}) == [5 + 6 * np.tanh(0.25)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 2}, "format version 2"),
        ({"format": "other"}, "stepswarm-program"),
        ({"terms": [{"register": 4, "weights": [1]}]}, "a register below 4"),
        ({"terms": [{"register": 0, "weights": [1, 2]}]}, "rows of 1 finite"),
        ({"instructions": [{"operation": "sin"}]}, "lacks 'operands'"),
        ({"columns": "ab"}, "'columns' must be a list"),
    ],
)
def test_a_damaged_program_is_refused(tmp_path, change, message):
    (tmp_path / "bad.json").write_text(json.dumps(VERSION_1 | change))
    with pytest.raises(ValueError, match=re.escape(message)):
        Program.load(tmp_path / "bad.json")


def test_a_classifier_that_is_out_of_time_fits_no_more_than_its_sample(monkeypatch):
    sizes, fit = [], heads.fit_weights
    monkeypatch.setattr(
        heads, "fit_weights", lambda basis, *rest: sizes.append(basis.shape[1]) or fit(basis, *rest)
    )
    X = np.random.default_rng(0).uniform(1, 3, (20_000, 2))
    for limit, most in ((1e-6, 4096), (None, len(X))):
        ProgramClassifier(limit, max_rounds=1, random_state=0).fit(X, X[:, 0] > X[:, 1])
        assert max(sizes) == most
