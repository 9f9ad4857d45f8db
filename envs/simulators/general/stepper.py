"""Stepping snapshots: the part of the general simulator that searches and checks share."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stepswarm.envs.simulators.base import Env, SimulatorError
from stepswarm.envs.simulators.general.dice import Dice
from stepswarm.envs.simulators.general.engine import Engine, HookedEngine
from stepswarm.envs.simulators.general.outside import outside_values
from stepswarm.envs.simulators.general.replica import Place, Replica, Snapshot
from stepswarm.envs.simulators.wrappers import read_stack
from stepswarm.planner.actions import ActionCodec
from stepswarm.planner.arrays import Flags

Job = tuple[Snapshot, list[Any], list[float]]  # A state, and actions to take from it, with their noise.


class Move(NamedTuple):
    """The result of one or more steps. `features`, the flags and `mask` are those of the last."""

    rewards: list[float]
    features: Any
    terminated: bool
    truncated: bool
    mask: Flags | None


class Transition(NamedTuple):
    """One step, with all that is needed to replay it."""

    before: Snapshot
    action: Any
    noise: float
    move: Move
    after: Snapshot


class Stepper:
    """Copies an env, and steps the copy on our own dice.

    Attributes:
        changing: Places that steps have been seen to modify in place.
        steps: How many it has simulated.
        masked: Whether a step has reported an action mask.
    """

    def __init__(self, env: Env, engine: Engine, codec: ActionCodec) -> None:
        self.env, self.engine, self.codec, self.dice = env, engine, codec, Dice()
        self.changing: set[Place] = set()
        self.steps, self.masked = 0, False
        self.dice.borrow(value for _, _, value in outside_values(read_stack(env).simulated))

    def replicate(self) -> Replica:
        stack = read_stack(self.env)
        stack.require_reset(self.engine.is_reset(self.env.unwrapped))
        with self.dice.batch(0.0, watch=False):
            return Replica(stack, self.engine, self.dice, self.changing)

    def run(self, jobs: Sequence[Job]) -> tuple[list[tuple[Move, Snapshot]], list[Place]]:
        """Each job's move and the state that it reached; and any supposed constants that were changed."""
        with self.dice.batch(jobs[0][2][0] if jobs else 0.0):
            results = [(self.play(*job), job[0].replica.save()) for job in jobs]
        replicas = {snapshot.replica for snapshot, _, _ in jobs}
        return results, [place for replica in replicas for place in replica.changed_constants()]

    def play(self, snapshot: Snapshot, actions: Sequence[Any], noise: Sequence[float]) -> Move:
        """Restore `snapshot` and take `actions`, stopping at an ending or a mask. Needs `dice.batch`."""
        replica = snapshot.replica
        replica.load(snapshot)
        if isinstance(self.engine, HookedEngine):
            # `set_state` may have restored the real env's generator, which must not be drawn from.
            with self.dice.watch(noise[0]):
                return self.go_on(replica, actions, noise)
        return self.go_on(replica, actions, noise)

    def go_on(self, replica: Replica, actions: Sequence[Any], noise: Sequence[float]) -> Move:
        """As `play`, from wherever `replica` stands."""
        dice, engine, step = self.dice, self.engine, replica.layers[0].step
        rewards, mask = [], None
        for action, draw in zip(actions, noise, strict=True):
            if dice.used:
                dice.roll(draw)
            self.steps += 1
            try:
                observation, reward, terminated, truncated, info = step(action)
                rewards.append(float(reward))
            except Exception as error:
                raise SimulatorError(
                    f"a copy of the env failed at step({action!r}) with {error!r}. Check that env.reset() "
                    "has been called, and that act(obs, info) is given the info if the env has action masks."
                ) from error
            if info and info.get("action_mask") is not None and self.codec.n_choices:
                mask, self.masked = self.codec.flatten_mask(info["action_mask"]), True
                terminated = terminated or not self.codec.has_action(mask[None])[0]
                break
            if terminated or truncated:
                break
        return Move(
            rewards, engine.features(replica.base, observation), bool(terminated), bool(truncated), mask
        )

    def root_mask(self, replica: Replica, info: dict[str, Any] | None) -> Flags | None:
        """The mask in `info`; or with no `info`, whatever the env's own mask method says."""
        if not self.codec.n_choices:
            return None
        if info is not None:
            mask = info.get("action_mask")
        else:
            replica.load(replica.root)
            mask = self.engine.action_mask(replica.layers[0])
        return None if mask is None else self.codec.flatten_mask(mask)
