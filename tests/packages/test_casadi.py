"""Steps that call CasADi, which is the judge."""

import pytest

from generated_envs import assert_agrees, compiled, generate
from stepswarm.envs import SimulatorError

pytestmark = [pytest.mark.slow, pytest.mark.packages]
START = """
import casadi as ca
x = ca.{kind}.sym("x", 2)
u = ca.{kind}.sym("u")
rates = ca.vertcat(ca.if_else(x[1] > 0.2, -x[0] ** 3, ca.sin(u)), 2 * x[0] - ca.fmax(x[1], 0.1) / ca.exp(u))
self.f = ca.Function("f", [x, u], [rates, ca.jacobian(rates, x)])
self.g = ca.Function("g", [x, u], [ca.vertcat(x[1], u - x[0] - x[1] ** 3)])
self.v = np.array([0.5, 0.0])
"""


@pytest.fixture(autouse=True)
def _casadi():
    pytest.importorskip("casadi")


@pytest.mark.parametrize("kind", ["SX", "MX"])
def test_a_function_with_a_sparse_output_agrees(kind, tmp_path):
    body = """
    rates, slopes = self.f(self.v, a)
    self.v = self.v + 0.3 * np.array(rates).ravel()
    r = self.v[0] + (slopes.full() * [[1, 2], [3, 4]]).sum()
    """
    assert_agrees(generate(tmp_path, body, START.format(kind=kind)))


def test_an_integrator_agrees_to_its_tolerance(tmp_path):
    body = """
    import casadi as ca
    x, u = ca.SX.sym("x", 2), ca.SX.sym("u")
    solver = ca.integrator("s", "cvodes", {"x": x, "p": u, "ode": self.g(x, u)}, 0, 0.5, {"reltol": 1e-7})
    self.v = solver(x0=self.v, p=a)["xf"].full().ravel()
    r = self.v[0]
    """
    assert_agrees(generate(tmp_path, body, START.format(kind="SX")), tolerance=1e-5)


def test_an_integrator_that_the_env_keeps_is_copied(tmp_path):
    start = START.format(kind="SX") + 'self.s = ca.integrator("s", "cvodes", {"x": x, "ode": -x}, 0, 1)'
    with pytest.raises(SimulatorError, match="cannot be compiled"):
        compiled(generate(tmp_path, 'r = self.s(x0=self.v * self.x)["xf"].full()[0, 0]', start))
