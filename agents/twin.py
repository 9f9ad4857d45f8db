"""A model of a plant, kept in step with the plant's measurements."""

import copy
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.conventions import reset_env, step_env
from stepswarm.envs.inspection.wrappers import read_stack, sampling_space
from stepswarm.envs.simulators.base import Env, StaleRoot
from stepswarm.envs.simulators.choice import copy_class
from stepswarm.envs.simulators.copy.engine import Engine
from stepswarm.envs.simulators.copy.features import stack_features
from stepswarm.envs.simulators.copy.stepper import Stepper, until_fresh
from stepswarm.envs.simulators.isolation.host import Host
from stepswarm.envs.simulators.isolation.remote import Remote
from stepswarm.planner.simulation.actions import ActionCodec
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.errors import UserTypeError, UserValueError

Sync = Callable[[Any, Any], object]
WINDOW = 64  # The latest transitions that parameters are fitted to.
DRAWS = 4  # For each transition, if the twin is random. Their mean is the prediction.
EVALUATIONS = 6  # In one fit, besides those for slopes. The next decision's fit goes on from there.
PRIOR = 1e-4  # The pull towards the last values, so that what the data does not show stays as it is.


class Twin:
    """Takes each action that the plant takes, and is then corrected by `sync(env, observation)`.

    So whatever is not measured, such as a clock or an order on its way, goes on as the model predicts.
    """

    def __init__(self, env: Env, sync: Sync, adapt: Mapping[str, Any] | None, is_isolated: bool) -> None:
        if not callable(sync):
            raise UserTypeError(f"sync must be a function (twin, obs), not {sync!r}")
        self._env, self._sync = env, sync
        self.fit = None if adapt is None else ParameterFit(env, adapt, is_isolated)
        self._n_steps, self._has_begun = 0, False
        self._seed: int | None = None

    def reset(self, seed: int | None) -> None:
        """Begin an episode at the next measurement. With a `seed`, fitted parameters are forgotten too."""
        self._n_steps, self._seed = 0, seed
        if seed is not None and self.fit is not None:
            self.fit.forget()

    def follow(self, action: Any, observation: Any, filled: Any, budget: int, has_erred: bool) -> int:
        """Catch up with the plant, which has taken `action`, or None at first. Returns the steps spent.

        `filled` is the observation with predictions in place of any missing measurements.
        """
        env, fit, steps = self._env, self.fit, 0
        if action is None:
            self._begin()
        else:
            steps = 1 if fit is None else 1 + fit.learn(action, observation, budget - 1 if has_erred else 0)
            self._n_steps += 1
            # The user may have stepped the twin. And the plant goes on, whatever the model says.
            if read_stack(env).elapsed != self._n_steps and step_env(env, copy.deepcopy(action))[2]:
                reset_env(env, None)
        for limit in read_stack(env).limits:
            # A plant that outlives the twin's time limit has none.
            limit._elapsed_steps = self._n_steps * (self._n_steps < limit._max_episode_steps)
        if fit is not None:
            fit.apply(read_stack(env).layers)
        self._sync(env, copy.deepcopy(filled))
        if fit is not None:
            fit.note_start()
        return steps

    def set(self, observation: Any) -> None:
        """To a measurement, with no step."""
        if not self._has_begun:
            self._begin()
        self._sync(self._env, copy.deepcopy(observation))

    def close(self) -> None:
        if self.fit is not None:
            self.fit.close()

    def _begin(self) -> None:
        # A twin that the user has reset, perhaps with options, is left as it is.
        stack = read_stack(self._env)
        has_reset = any(getattr(layer, "_has_reset", False) for layer in stack.layers) or stack.elapsed == 0
        if self._has_begun or not has_reset:
            reset_env(self._env, self._seed)
        self._n_steps, self._has_begun = 0, True


class Transition(NamedTuple):
    """The number of a copy of the twin as it was set, the action that followed, and the measurement."""

    start: int
    action: Any
    measured: Floats


class ParameterFit:
    """Fits attributes of a twin, within bounds, by least squares on its one-step prediction errors.

    Attributes:
        values: By name, the present ones.
    """

    def __init__(self, env: Env, adapt: Mapping[str, Any], is_isolated: bool) -> None:
        if not isinstance(adapt, Mapping) or not adapt:
            raise UserTypeError(f"adapt must be a dict from names to (low, high), not {adapt!r}")
        self._env, self._bounds = env, np.array([_read_bounds(*each) for each in adapt.items()]).T
        self._first = {name: _read_parameter(read_stack(env).layers, name) for name in adapt}
        for (name, value), (low, high) in zip(self._first.items(), self._bounds.T, strict=True):
            if not low <= value <= high:
                raise UserValueError(
                    f"adapt: the twin's {name} is {value:g}, which is outside ({low:g}, {high:g})"
                )
        self._engine_class = copy_class(env).engine_class
        self._remote = Remote(env, self._engine_class(env), is_isolated=is_isolated)
        self._n_starts = self._steps = self._generation = 0
        self.forget()

    def close(self) -> None:
        self._remote.close()

    def forget(self) -> None:
        self.values, self._transitions = dict(self._first), deque[Transition](maxlen=WINDOW)
        self.apply(read_stack(self._env).layers)

    def apply(self, layers: list[Any]) -> None:
        _apply(layers, self.values)

    def note_start(self) -> None:
        """Copy the twin as it has been set, since `sync` may not give the same a second time."""
        self._n_starts += 1
        self._remote.note_decision()
        self._remote.call(_keep_start, self._engine_class, self._n_starts)
        if self._remote.generation != self._generation:
            self._generation = self._remote.generation
            self._transitions.clear()  # Their copies were in an earlier child process.

    def learn(self, action: Any, observation: Any, budget: int) -> int:
        """Add the plant's last step, and fit within `budget`. Returns the steps simulated."""
        self._transitions.append(
            Transition(self._n_starts, copy.deepcopy(action), stack_features([observation])[0])
        )
        before, count = self._steps, budget // (DRAWS * (EVALUATIONS + 1) * (len(self.values) + 1))
        if count > 0:
            with suppress(StaleRoot):  # The child process has ended, as after Ctrl-C.
                self._fit(list(self._transitions)[-count:])
        return self._steps - before

    def _fit(self, transitions: list[Transition]) -> None:
        from scipy.optimize import least_squares

        low, high = self._bounds
        measured, start = (
            np.array([each.measured for each in transitions]),
            (list(self.values.values()) - low) / (high - low),
        )

        def errors(shares: Floats) -> Floats:
            found = self._predict(transitions, low + shares * (high - low)) - measured
            return np.nan_to_num(found, posinf=0, neginf=0)

        # Each measured number counts by the size of its errors, so that a noisy one cannot drown the rest.
        floor = 1e-4 * (abs(np.nan_to_num(measured)).mean(axis=0) + 1e-12)
        scales = np.maximum(np.sqrt((errors(start) ** 2).mean(axis=0)), floor)
        found = least_squares(
            lambda shares: np.append(errors(shares) / scales, PRIOR * (shares - start)),
            start,
            jac=lambda shares: _slopes(lambda at: errors(at) / scales, shares),
            bounds=(0, 1),
            method="dogbox",
            loss="soft_l1",
            max_nfev=EVALUATIONS // 2,
        )
        self.values = dict(zip(self.values, (low + found.x * (high - low)).tolist(), strict=True))

    def _predict(self, transitions: list[Transition], values: Floats) -> Floats:
        named = dict(zip(self.values, values.tolist(), strict=True))
        steps, predicted = self._remote.resume(_predict, [each[:2] for each in transitions], named)
        self._steps += steps
        return np.asarray(predicted)


def _apply(layers: list[Any], values: dict[str, float]) -> None:
    for name, value in values.items():
        _write(_holder(layers, name), name.split("."), value)


def _keep_start(host: Host, engine_class: type[Engine], number: int) -> None:
    if "stepper" not in host.objects:
        stepper = Stepper(host.env, engine_class(host.env), ActionCodec(sampling_space(host.env)), whole=True)
        stepper.copy_options.conceals = False
        host.objects |= {"stepper": stepper, "starts": {}}
    host.objects["starts"][number] = until_fresh(host.objects["stepper"].replicate)
    host.objects["starts"].pop(number - WINDOW - 1, None)


def _predict(host: Host, moves: list[tuple[int, Any]], values: dict[str, float]) -> tuple[int, Floats]:
    """The steps simulated, and (moves, numbers) the observations under `values`. The noise never varies."""
    stepper, seen = host.objects["stepper"], []
    n_draws = DRAWS if stepper.proxies.used else 1
    noise = np.random.default_rng(0).random((len(moves), n_draws)).tolist()
    with stepper.sandbox(0.0):
        for (number, action), draws in zip(moves, noise, strict=True):
            start = host.objects["starts"][number]
            for draw in draws:
                start.load(start.root)
                _apply(start.layers, values)
                stepper.proxies.roll(draw)
                seen.append(stack_features([stepper.step(start, copy.deepcopy(action))[0]])[0])
    return len(seen), np.reshape(seen, (len(moves), n_draws, -1)).mean(axis=1)


def _slopes(errors: Callable[[Floats], Floats], shares: Floats) -> Floats:
    """With steps long enough for observations in single precision, and then those of the prior."""
    steps, here = np.diag(np.where(shares > 0.5, -0.01, 0.01)), errors(shares).ravel()
    slopes = np.array([(errors(shares + step).ravel() - here) / step.sum() for step in steps]).T
    return np.vstack([slopes, PRIOR * np.eye(len(shares))])


def _read_bounds(name: str, bounds: Any) -> tuple[float, float]:
    is_pair = np.shape(bounds) == (2,) and all(
        isinstance(each, Real) and math.isfinite(each) for each in bounds
    )
    if not (is_pair and bounds[0] < bounds[1]):
        raise UserValueError(
            f"adapt: {name} needs finite bounds (low, high), with low below high, not {bounds!r}"
        )
    return float(bounds[0]), float(bounds[1])


def _holder(layers: list[Any], name: str) -> Any:
    """The innermost of `layers` that has the first part of `name`."""
    return next((layer for layer in reversed(layers) if hasattr(layer, name.partition(".")[0])), layers[-1])


def _read(holder: Any, part: str) -> Any:
    if isinstance(holder, (list, np.ndarray)):
        return holder[int(part)]
    return holder[part] if isinstance(holder, Mapping) else getattr(holder, part)


def _read_parameter(layers: list[Any], name: str) -> float:
    try:
        value = _holder(layers, name)
        for part in name.split("."):
            value = _read(value, part)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise UserValueError(f"adapt: the twin has no attribute {name!r}") from None
    if not isinstance(value, Real):
        raise UserTypeError(f"adapt: the twin's {name} must be one number, not {value!r:.80}")
    return float(value)


def _write(holder: Any, parts: list[str], value: Any) -> Any:
    """Set what `parts` lead to. All on the way is replaced, as it may be frozen, or the plant's too."""
    first, *rest = parts
    if rest:
        inner = _read(holder, first)
        value = _write(
            inner.astype(np.result_type(inner, 1.0)) if isinstance(inner, np.ndarray) else copy.copy(inner),
            rest,
            value,
        )
    if isinstance(holder, (list, np.ndarray, MutableMapping)):
        holder[first if isinstance(holder, Mapping) else int(first)] = value  # type: ignore[index]
    elif isinstance(holder, tuple):
        return holder._replace(**{first: value})  # type: ignore[attr-defined]
    elif dataclasses.is_dataclass(holder):
        object.__setattr__(holder, first, value)
    else:
        setattr(holder, first, value)
    return holder
