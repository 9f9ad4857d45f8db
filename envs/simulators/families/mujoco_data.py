"""What `MjData` holds beyond the physics state."""

from typing import Any

STRUCTURE_BYTES = 2**18  # About the size of `mjData` itself, which holds the solver's statistics.


class WholeData:
    """A copy of `data`, with the contacts and all else that its last step derived.

    Those lag one substep behind `qpos`, so they cannot be recomputed from it.
    """

    def __init__(self, mujoco: Any, model: Any, data: Any) -> None:
        self.data = mujoco.MjData(model)
        mujoco.mj_copyData(self.data, model, data)

    @property
    def nbytes(self) -> int:
        """Of the arena, only the part that is in use takes memory."""
        return int(self.data.nbuffer + self.data.parena + STRUCTURE_BYTES)


def may_sleep(mujoco: Any, model: Any) -> bool:
    """Whether bodies at rest are put to sleep, which `mj_getState` does not record."""
    flag = getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0)
    return bool(model.opt.enableflags & int(flag))


def has_inputs(model: Any, data: Any) -> bool:
    """Whether any of MuJoCo's user inputs but the controls differs from that of new data, or may."""
    return bool(
        model.nmocap
        or data.qfrc_applied.any()
        or data.xfrc_applied.any()
        or (model.nuserdata and data.userdata.any())
        or (model.neq and (data.eq_active != model.eq_active0).any())
    )
