"""Comparing a simulator with its env, step by step. A copy in the child process can play the env's part."""

from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.conventions import reset_env, step_env
from stepswarm.envs.inspection.difference import first_difference
from stepswarm.envs.inspection.reach import attributes_of
from stepswarm.envs.inspection.wrappers import read_stack, sampling_space
from stepswarm.envs.simulators.base import ROUNDING, EnvSimulator, Info, Options, SimulatorError, StaleRoot
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.stepper import Stepper, until_fresh
from stepswarm.envs.simulators.copy.verification import NOT_COPIED, random_action
from stepswarm.envs.simulators.copy_simulator import CopySimulator
from stepswarm.envs.simulators.general import GeneralSimulator
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats

ONE_STEP = np.ones(1, dtype=np.int64)


class Miss(NamedTuple):
    """The steps that a comparison simulated, and its first difference in words, or None."""

    steps: int
    difference: str | None


def is_checked(simulator: EnvSimulator) -> bool:
    return not simulator.random and (simulator.exact or simulator.tolerance > 0)


def margin_of(simulator: EnvSimulator) -> float:
    return max(ROUNDING, simulator.tolerance)


def first_miss(
    simulator: EnvSimulator, observation: Any, info: Info | None, n_steps: int, stepper: Stepper | None = None
) -> Miss:
    """Step the simulator's own env, and predict each step from the simulator's last prediction.

    If the env is a private copy, `stepper` counts its steps.
    """
    codec = simulator.codec
    rng = np.random.default_rng(0)
    env = simulator.env
    steps = simulator.verify(0, observation, info)
    root = simulator.capture(observation, info)
    margin = margin_of(simulator)
    states = root.state
    mask = root.mask
    is_viewed = len(read_stack(env, whole=True).simulated) > len(read_stack(env).simulated)
    for number in range(1, min(n_steps, n_steps if root.steps_left is None else root.steps_left) + 1):
        action = random_action(codec, mask, observation, rng)
        try:
            outcome = simulator.advance(
                states, codec.encode(action)[None, None], ONE_STEP, rng.random((1, 1))
            )
        except StaleRoot as stale:
            return Miss(steps + stale.steps, None)
        steps += 1
        if not is_checked(simulator):
            break
        if stepper is not None:
            stepper.steps += 1
        observation, reward, terminated, truncated, _ = step_env(env, action)
        predicted = outcome.rewards.item()
        shown = None if is_viewed else simulator.shown(outcome.states)
        found = None
        if not np.isclose(predicted, reward, margin, margin, equal_nan=True):
            found = f"paid {reward:g}, where the simulator predicted {predicted:g}"
        elif truncated or (outcome.ended[0] and (terminated or outcome.masks is not None)):
            break
        elif terminated != outcome.ended[0]:
            found = "ended" if terminated else "went on, where the simulator predicted an ending"
        elif shown is not None and (
            difference := first_difference(shown, observation, "its observation", margin)
        ):
            found = f"differed from the simulator: {difference}"
        if found is not None:
            return Miss(
                steps,
                f"at step {number} the env {found}. Some of its state is out of the {simulator.name} "
                "simulator's reach: see docs/your-own-env.md.",
            )
        states = outcome.states
        mask = None if outcome.masks is None else outcome.masks[0]
    return Miss(steps, None)


def _stepper(host: Host, engine_class: type[Engine]) -> Stepper:
    """One whose copy keeps the env's hidden state, as it must to play its part."""
    stepper = Stepper(host.env, engine_class(host.env), ActionCodec(sampling_space(host.env)))
    stepper.copy_options.conceals = False
    return stepper


def compare_with_copy(
    host: Host,
    kind: type[EnvSimulator],
    engine_class: type[Engine],
    tolerance: float,
    constraints: Any,
    seen: tuple[Any, Info | None],
    n_steps: int,
) -> Miss | None:
    """The first miss of a simulator of `kind`, on a copy that shows `seen`. None if there is no copy."""
    stepper = _stepper(host, engine_class)
    stepper.copy_options.constants.locks = False
    try:
        private = stepper.replicate().layers[0]
    except SimulatorError:
        return None
    with stepper.sandbox(0.0):
        if issubclass(kind, GeneralSimulator):
            # A copy that has been reset has linked its parts by itself, so it can judge a copy of itself.
            try:
                seen = reset_env(private, 0)
            except Exception:  # The env's own code may raise anything.
                return Miss(0, None)
            twin: EnvSimulator = CopySimulator(private, engine_class(private))
        else:
            twin = kind(private)
        with closing(twin):
            twin.configure(Options("state", tolerance=tolerance, simulator="copy"))
            twin.codec.constraints = constraints
            miss = first_miss(twin, *seen, n_steps, stepper)
    return Miss(miss.steps + stepper.steps, None if stepper.proxies.used else miss.difference)


def remember_state(host: Host, engine_class: type[Engine]) -> None:
    """Copy the env as it is now, for `replay_rewards`."""
    if "referee" not in host.objects:
        host.objects["referee"] = _stepper(host, engine_class)
    host.objects["remembered"] = until_fresh(host.objects["referee"].replicate)


def replay_rewards(host: Host, actions: Floats) -> list[float]:
    """What the remembered copy is paid for `actions` (steps, width); or nothing, if it draws any."""
    if "remembered" not in host.objects:
        raise StaleRoot("the child process that held the copy has ended")
    stepper = host.objects["referee"]
    env_copy = host.objects["remembered"]
    rewards = []
    with stepper.sandbox(0.0):
        env_copy.load(env_copy.root)
        for action in stepper.codec.decode_all(actions):
            _, reward, terminated, truncated, _ = stepper.step(env_copy, action)
            rewards.append(reward)
            if terminated or truncated:
                break
    return [] if stepper.proxies.used else rewards


def has_caught_up(host: Host, tolerance: float) -> bool:
    """Whether the remembered copy now has the env's own attributes, so that it has had the same history."""
    if (env_copy := host.objects.get("remembered")) is None:
        return False
    layers = read_stack(host.env, whole=env_copy.engine.whole).simulated
    skipped = {*env_copy.engine.attributes}
    seen = set(map(id, layers))
    return not any(
        first_difference(value, attributes_of(copied).get(name), name, tolerance, seen)
        for real, copied in zip(layers, env_copy.layers, strict=True)
        for name, value in attributes_of(real).items()
        if name not in NOT_COPIED | skipped
    )
