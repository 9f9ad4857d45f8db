"""The secrets of one env: found once, followed through each episode, and drawn anew for the walkers."""

import copy
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stepswarm.envs.inspection.reach import Reach
from stepswarm.envs.inspection.wrappers import read_stack
from stepswarm.envs.simulators.base import Options, Resample, SimulatorError
from stepswarm.envs.simulators.copy.recipe import Place
from stepswarm.envs.simulators.copy.replica import Snapshot
from stepswarm.envs.simulators.copy.stepper import Stepper, until_fresh
from stepswarm.envs.simulators.hidden import fields
from stepswarm.envs.simulators.hidden.fields import Path
from stepswarm.envs.simulators.hidden.knowledge import FEW_ENTRIES, Knowledge, learn
from stepswarm.envs.simulators.hidden.laws import Law
from stepswarm.envs.simulators.hidden.probe import Moment, Probe, Step, Tables, positions_of
from stepswarm.envs.simulators.hidden.resets import Starts
from stepswarm.envs.simulators.hidden.series import end_taken
from stepswarm.envs.simulators.hidden.survey import DRAWN, Findings, Survey, follow
from stepswarm.envs.simulators.hidden.tape import SALT, Tape

N_WORLDS = 64  # In one decision. Walkers with about the same noise share one.
MOST_DONORS, DONORS_BYTES = 512, 2**27  # Kept through an episode.
FIRST_DONOR, DONORS_AT_ONCE = 1000, 8
CHANCE = frozenset({"np_random", "random", "rng", "rvs", "default_rng", "torch"})
REMEDIES = (
    "Give resample=, a function (env, rng) that rewrites it in a private copy of the env, or grant the "
    'planner the whole state with sees="state" (--resample module:function, or --sees state).'
)


class Memory(NamedTuple):
    """What an episode has shown, in a form that outlasts the child process.

    Attributes:
        progress: By the name of a secret, its `Knowledge.progress`.
        pinned: By site, the draws of `reset` that were shown.
    """

    progress: dict[str, dict[str, Any]]
    pinned: dict[Any, Any]


class Secrets:
    """Raises `SimulatorError` for a secret that cannot be kept."""

    def __init__(self, main: Stepper, options: Options) -> None:
        self._main, self._options, self._probe = main, options, Probe(main)
        self.findings = Findings()
        self._episode: list[Knowledge] = []
        self._last: tuple[Moment, int | None] | None = None
        self._action: list[Any] = []
        self._donors: dict[int, Tables] = {}
        self._pinned: dict[Any, Any] = {}
        self._n_decisions = 0

    @property
    def steps(self) -> int:
        """Those simulated so far, to find and follow the secrets."""
        return self._probe.stepper.steps

    @property
    def notes(self) -> dict[str, str]:
        """By name, what is done about each."""
        notes = {secret.name: secret.law.value for secret in self.findings.secrets}
        resampled = self.findings.resampled or ["whatever resample rewrites"] * (
            self._options.resample is not None
        )
        return notes | dict.fromkeys(resampled, "resample draws it anew for the walkers")

    @property
    def places(self) -> set[Place] | None:
        """The attributes to leave out of keys; or None if equal keys could then have different futures."""
        secrets = self.findings.secrets
        positions = positions_of(self._main.env, whole=self._main.engine.whole)
        paths = [path for secret in secrets for path in secret.paths if path[0] in positions]
        is_plain = all(each.law is Law.SEPARATE and not each.end_taken for each in secrets) and all(
            len(path) == 2 for path in paths
        )
        if self._options.resample is not None or not (is_plain and self.findings.is_spent):
            return None
        return {(positions.index(position), name) for position, name in paths}

    def survey(self, has_large_integers: bool) -> None:
        if self._options.sees == "state" or not self._main.engine.resets:
            return
        self.findings = until_fresh(lambda: self._survey(has_large_integers))
        self._episode = []
        self._refuse(self.findings.problems)

    def _survey(self, has_large_integers: bool) -> Findings:
        probe, resample, root = self._probe, self._options.resample, None
        probe.refresh()
        with probe.working():
            try:
                probe.calibrate()
            except Exception as error:  # The env's own code may raise anything.
                if probe.stepper.may_be_locked_out(error):
                    raise
                if resample is None and not CHANCE.isdisjoint(Reach(probe.replica.layers, ["reset"]).names):
                    raise SimulatorError(
                        f"a copy of the env failed at reset() with {error!r}, so we cannot tell what it "
                        f"draws and hides. Let reset() work without options. Or, for whatever is hidden: "
                        f"{REMEDIES}"
                    ) from error
                root = Moment(
                    probe.replica.root, np.zeros(0), mask=self._main.root_mask(probe.replica, None, None)
                )
            top = positions_of(self._main.env, whole=self._main.engine.whole)[0]
            return Survey(probe, None if resample is None else (resample, top), has_large_integers).run(root)

    def _refuse(self, problems: dict[str, str]) -> None:
        if problems:
            (name, why), *others = problems.items()
            also = f" Nor can {', '.join(other for other, _ in others[:4])}." if others else ""
            unchanged = (
                "" if self._options.resample is None else " The resample that was given leaves it as it is."
            )
            raise SimulatorError(
                f"{name} {why}. A planner would know more than a player can, and it cannot be drawn anew "
                f"soundly.{also}{unchanged} {REMEDIES}"
            )

    def use_resample(self, resample: Resample | None) -> None:
        """Take a later copy of the same `resample`, which may hold a belief that the user updates."""
        self._options = dataclasses.replace(self._options, resample=resample)

    def advised(self, action: Any) -> None:
        self._action, self._n_decisions = [copy.deepcopy(action)], self._n_decisions + 1

    def follow(self, observation: Any) -> None:
        """Bring what is known up to the real env's present state, which shows `observation`."""
        if self.findings.secrets:
            until_fresh(lambda: self._follow(observation))
            self._refuse(
                {each.secret.name: f"{DRAWN}, and {each.problem}" for each in self._episode if each.problem}
            )

    @property
    def memory(self) -> Memory | None:
        progress = {each.secret.name: each.progress() for each in self._episode}
        return Memory(progress, self._pinned) if progress else None

    def recall(self, memory: Memory, observation: Any) -> None:
        """Begin to follow the env at its present state, of which an earlier child process had `memory`."""
        self._episode, self._action = [], []
        self.follow(observation)
        self._pinned = memory.pinned
        for each in self._episode:
            progress = memory.progress.get(each.secret.name)
            if progress is not None and progress["known"].shape == each.known.shape:
                vars(each).update(progress)

    def _follow(self, observation: Any) -> None:
        probe, elapsed, secrets = self._probe, read_stack(self._main.env).elapsed, self.findings.secrets
        probe.refresh()
        now, paths = Moment(probe.replica.root, np.zeros(0)), [secret.paths[0] for secret in secrets]
        with probe.working():
            tables = probe.read(now.snapshot, paths)
            if not (self._episode and self._goes_on(now, elapsed, tables, observation)):
                self._episode = [Knowledge(secret, tables[secret.paths[0]]) for secret in secrets]
                pinned = probe.read(now.snapshot, self.findings.pins.values())
                self._pinned = {
                    site: pinned[path].values.ravel().tolist() for site, path in self.findings.pins.items()
                }
                self._donors = {}
        self._last = now, elapsed

    def _goes_on(self, now: Moment, elapsed: int | None, tables: Tables, observation: Any) -> bool:
        """Learn from the real step that led to `now`; or return False, if this may be another episode."""
        assert self._last is not None
        probe, (before, then), episode = self._probe, self._last, self._episode
        if elapsed == then and not before.snapshot.replica.difference(before.snapshot, now.snapshot):
            return True
        actions, self._action = self._action, []
        after = probe.step(before, actions[0], 0.5) if actions and observation is not None else None
        observed = fields.flatten(observation)
        kept = [
            each.table.codes.size > 2 * FEW_ENTRIES and _is_mostly(each.table, tables[each.secret.paths[0]])
            for each in episode
            if each.secret.law is not Law.AHEAD
        ]
        if elapsed is not None and then is not None:
            is_same = elapsed > then or (elapsed == then and any(kept))
        else:
            is_same = any(kept) or (
                after is not None
                and not after.ended
                and np.array_equal(after.shown[: after.n_observed], observed)
            )
        if not is_same:
            return False
        if after is None or (elapsed is not None and then is not None and elapsed != then + 1):
            follow(episode, tables, None)
        else:
            learn(probe, episode, Step(before, actions[0], 0.5, after), observed)
            follow(episode, tables, lambda: probe.read(after.snapshot, tables))
        return True

    def worlds(self, root: Snapshot) -> Callable[[float], Snapshot] | None:
        """A function from noise to a copy of `root` with its secrets drawn anew; or None, if it has none.

        The function needs the `sandbox` of the main stepper.
        """
        episode = [copy.copy(each) for each in self._episode if not each.known.all()]
        if not episode and self._options.resample is None:
            return None
        for each in episode:
            each.known = each.known.copy()
        first, made = self._n_decisions * N_WORLDS, dict[int, Snapshot]()
        positions = positions_of(self._main.env, whole=self._main.engine.whole)

        def world(noise: float) -> Snapshot:
            if (number := first + int(noise * N_WORLDS)) not in made:
                rng = np.random.default_rng([SALT, number])
                entries = self._draw(episode, number, rng)

                def rewrite(layers: list[Any]) -> None:
                    roots = dict(zip(positions, layers, strict=True))
                    for path in (path for path in entries if path[0] in roots):
                        fields.put(roots, path, fields.rebuild(fields.get(roots, path), entries[path]))
                    if self._options.resample is not None:
                        self._options.resample(layers[0], rng)

                self._main.dice.roll_all(rng.random())
                made[number] = self._main.rewritten(root, rewrite).root
            return made[number]

        return world

    def _draw(self, episode: list[Knowledge], number: int, rng: np.random.Generator) -> dict[Path, Any]:
        """New entries for each secret, in which those that are known stand."""
        drawn = {}
        for each in episode:
            secret, real = each.secret, each.table.values
            if secret.law is Law.SEED:
                low, high = secret.pool.values
                drawn[secret.paths[0]] = rng.integers(low, high, size=real.shape, dtype=real.dtype)
            elif secret.law is not Law.SHUFFLED:
                donor = self._donor(number)[secret.paths[0]].values
                donor = (
                    secret.fitted(donor, len(real)) if secret.end_taken and len(donor) >= len(real) else donor
                )
                if donor.shape != real.shape:
                    why = f"{DRAWN}, and has shape {real.shape}, where reset() gives {donor.shape}"
                    self._refuse({secret.name: why})
                if secret.law is Law.PHASE:
                    donor = donor + (real - each.start.values)
                elif secret.walk is not None:
                    donor = secret.walk.continued(real, each.known, donor).astype(real.dtype)
                drawn[secret.paths[0]] = np.where(each.known, real, donor)
        for site in dict.fromkeys(
            min(each.secret.sites) for each in episode if each.secret.law is Law.SHUFFLED
        ):
            drawn |= _shuffled(
                [each for each in episode if each.secret.law is Law.SHUFFLED and site in each.secret.sites],
                rng,
            )
        return {path: drawn[each.secret.paths[0]] for each in episode for path in each.secret.paths}

    def _donor(self, number: int) -> Tables:
        """The secrets of another episode, whose shown draws are the real one's."""
        size = sum(each.table.values.nbytes for each in self._episode)
        number %= min(MOST_DONORS, max(N_WORLDS, DONORS_BYTES // max(1, size)))
        probe, paths = self._probe, [secret.paths[0] for secret in self.findings.secrets]
        if number not in self._donors:
            with probe.working():
                # Several at once, because getting ready costs more than a reset.
                for each in range(
                    number - number % DONORS_AT_ONCE, number - number % DONORS_AT_ONCE + DONORS_AT_ONCE
                ):
                    tapes = (
                        Tape(FIRST_DONOR + each + MOST_DONORS * turn, pinned=self._pinned)
                        for turn in range(8)
                    )
                    if (start := next(filter(None, map(probe.reset, tapes)), None)) is None:
                        raise SimulatorError(
                            f"reset() fails in a copy, so the env's secrets cannot be drawn anew. {REMEDIES}"
                        )
                    self._donors[each] = probe.read(start.snapshot, paths)
        return self._donors[number]


def _is_mostly(before: fields.Table, after: fields.Table) -> bool:
    """Whether `after` is too like `before` to be another episode's."""
    varied = np.unique(before.codes, return_counts=True)[1].max() < 0.8 * before.codes.size
    return bool(varied and (end_taken(before, after) is not None or before.differs(after).sum() <= 2))


def _shuffled(group: list[Knowledge], rng: np.random.Generator) -> dict[Path, Any]:
    """The fields of one shuffle, with their unknown items dealt out anew."""
    free = [~each.known.reshape(len(each.known), -1).any(axis=1) for each in group]
    items = np.concatenate([each.table.values[rows] for each, rows in zip(group, free, strict=True)])
    codes = np.concatenate([each.table.codes[rows] for each, rows in zip(group, free, strict=True)])
    # Sorted first, so that nothing of the real order is left.
    order = np.lexsort(codes.reshape(len(codes), -1).T) if len(codes) else np.zeros(0, dtype=np.int64)
    hands = np.split(items[rng.permutation(order)], np.cumsum([rows.sum() for rows in free])[:-1])
    dealt = {}
    for each, rows, hand in zip(group, free, hands, strict=True):
        dealt[each.secret.paths[0]] = values = each.table.values.copy()
        values[rows] = hand
    return dealt


def draws_parameters(stepper: Stepper, state: set[str]) -> bool:
    """Whether `reset` draws anything that a step reads, besides the attributes in `state`."""
    probe = Probe(stepper)

    def attempt() -> bool:
        probe.refresh(needs_reset=False)
        with probe.working():
            probe.calibrate()
            return any(path[1] not in state for path in Starts(probe).drawn)

    return until_fresh(attempt)
