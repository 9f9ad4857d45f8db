"""The particles of a belief, as states of a copied env."""

from functools import partial
from typing import Any

import numpy as np

from stepswarm.envs.simulators.copy.env_copy import EnvCopy, Snapshot
from stepswarm.envs.simulators.copy.stepper import Stepper
from stepswarm.envs.simulators.hidden import fields
from stepswarm.envs.simulators.hidden.belief import Belief
from stepswarm.envs.simulators.hidden.copy_probe import CopyProbe
from stepswarm.envs.simulators.hidden.probe import Values

N_PARTICLES = 64  # In one decision. Each is a copy of the whole env.


class RootParticles:
    """Gives, for any noise, a copy of `root` with a draw from `belief` in it. A call needs `sandbox`."""

    def __init__(self, stepper: Stepper, root: Snapshot, belief: Belief, probe: CopyProbe) -> None:
        self._stepper = stepper
        self._root = root
        self._probe = probe
        self._seed = int(belief.rng().integers(2**62))
        self._values = belief.particles(N_PARTICLES)
        self._made: dict[int, Snapshot] = {}

    def __call__(self, noise: float) -> Snapshot:
        number = int(noise * N_PARTICLES)
        values = self._values[number]
        key = id(values) if self._probe.resample is None else number
        if key not in self._made:
            self._made[key] = self._make(values, np.random.default_rng([self._seed, number]))
        return self._made[key]

    def copies(self) -> list[EnvCopy]:
        """Those that have been made so far."""
        return [snapshot.env_copy for snapshot in self._made.values()]

    def _make(self, values: Values, rng: np.random.Generator) -> Snapshot:
        probe = self._probe
        inside = {path: value for path, value in values.items() if type(path[0]) is int}
        outside = {path: value for path, value in values.items() if path not in inside}

        def rewrite(layers: list[Any]) -> None:
            copies = self._root.env_copy.copy_of([*inside.values()])
            fields.put_all(probe.main_roots(layers), dict(zip(inside, copies, strict=True)), probe.sharing)
            if probe.resample is not None:
                probe.resample(layers[0], rng)

        self._stepper.proxies.roll_all(rng.random())
        env_copy = self._stepper.rewritten(self._root, rewrite)
        env_copy.surroundings = partial(fields.replaced, probe.main_roots(env_copy.layers), outside)
        env_copy.root.view = self._root.view
        return env_copy.root
