"""Model predictive control by numerical solvers, each of which is given the plant's equations."""

import warnings
from typing import Any

import numpy as np

from stepswarm.envs.simulators.base import Env
from stepswarm.scripts.benchmarks.rivals import Player, import_peer
from stepswarm.scripts.benchmarks.working import tanks


def cvxpy_masses(env: Env, horizon: int) -> Player:
    """The three masses, as a quadratic programme for Clarabel."""
    cp = import_peer("cvxpy")
    plant: Any = env.unwrapped
    start = cp.Parameter(6)
    states = cp.Variable((6, horizon + 1))
    forces = cp.Variable((2, horizon))
    rules = [states[:, 0] == start, states[:, 1:] == plant.A @ states[:, :-1] + plant.B @ forces]
    rules += [cp.abs(forces) <= 1, cp.abs(plant.supply.A @ forces) <= plant.most_force]
    rules += [cp.abs(states[3:, 1:]) <= plant.most_speed - 1e-6]
    cost = cp.sum_squares(states[:, 1:]) + plant.effort * cp.sum_squares(forces)
    problem = cp.Problem(cp.Minimize(cost), rules)

    def play(observation: Any) -> tuple[Any, int]:
        start.value = observation
        problem.solve(solver=cp.CLARABEL)
        return np.zeros(2) if forces.value is None else forces.value[:, 0], 0

    return play


def do_mpc_tanks(env: Env, horizon: int) -> Player:
    """The four tanks, by orthogonal collocation and IPOPT."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It lists the optional parts that are not installed.
        do_mpc = import_peer("do_mpc")
    casadi = import_peer("casadi")
    model = do_mpc.model.Model("continuous")
    levels = model.set_variable("_x", "levels", (4, 1))
    volts = model.set_variable("_u", "volts", (2, 1))
    outflows = casadi.DM(tanks.OUTLETS) * casadi.sqrt(tanks.TWICE_GRAVITY * casadi.fmax(levels, 1e-6))
    from_above = casadi.vertcat(outflows[2:], 0, 0)
    model.set_rhs("levels", (casadi.DM(tanks.PUMPING) @ volts + from_above - outflows) / tanks.AREAS)
    model.setup()

    controller = do_mpc.controller.MPC(model)
    controller.settings.n_horizon = horizon
    controller.settings.t_step = tanks.FourTanks.period
    controller.settings.supress_ipopt_output()
    error = casadi.sumsqr(levels[:2] - tanks.TARGETS)
    controller.set_objective(mterm=error, lterm=error + 0.05 * casadi.sumsqr(volts - 3))
    controller.set_rterm(volts=0)
    controller.bounds["lower", "_x", "levels"] = 1e-6
    controller.bounds["lower", "_u", "volts"] = 0
    controller.bounds["upper", "_u", "volts"] = 6
    controller.setup()
    controller.x0 = env.reset()[0]
    controller.set_initial_guess()
    return lambda observation: (controller.make_step(observation).ravel().clip(0, 6), 0)
