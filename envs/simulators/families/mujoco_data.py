"""What `MjData` holds beyond the physics state, and how it reaches the child process."""

import importlib
import pickle
import re
from typing import Any

import numpy as np
import xxhash

from stepswarm.envs.simulators.copy.engine import Bulk, Call

# Contacts and constraints have no fixed size, and only a copy of all the data holds them.
CONSTRAINTS = re.compile(r"contact|ncon|nefc|n[efl]|nisland|efc_\w+")
# Any other function of MuJoCo's may read what the last step derived, as `mj_contactForce` does.
SELF_CONTAINED = re.compile(
    r"mj_(step[12]?|forward|kinematics|rnePostConstraint|reset\w+|[gs]etState|stateSize|name2id|id2name)"
)
_MODELS: dict[bytes, Any] = {}  # In the child process, the last model by its digest.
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


class Sender:
    """Gives calls that rebuild one `MjData`. Its own pickle holds the model, textures included."""

    def __init__(self, mujoco: Any) -> None:
        self._mujoco = mujoco
        self._saved = np.zeros(0, np.uint8)
        self._model = b"", Bulk(b"")

    def call_for(self, data: Any, fields: list[str], names: set[str]) -> Call:
        """`fields` are the arrays of a fixed size, and `names` all that the env's code mentions."""
        mujoco = self._mujoco
        if needs_whole_data(mujoco, data.model, names):
            return Call(pickle.loads, (Bulk(pickle.dumps(data)),))
        if len(self._saved) != mujoco.mj_sizeModel(data.model):
            self._saved = np.zeros(mujoco.mj_sizeModel(data.model), np.uint8)
        mujoco.mj_saveModel(data.model, None, self._saved)
        if (digest := xxhash.xxh3_128_digest(self._saved.data)) != self._model[0]:
            self._model = digest, Bulk(pickle.dumps(data.model))
        # `plugin_data` holds memory addresses, which are not valid in another process.
        arrays = {name: getattr(data, name).tobytes() for name in fields if name != "plugin_data"}
        return Call(_rebuilt, (*self._model, data.time, arrays))


def _rebuilt(digest: bytes, model: bytes, time: float, arrays: dict[str, bytes]) -> Any:
    if digest not in _MODELS:
        _MODELS.clear()
        _MODELS[digest] = pickle.loads(model)
    data = importlib.import_module("mujoco").MjData(_MODELS[digest])
    data.time = time
    for name, content in arrays.items():
        array = getattr(data, name)
        array.flat = np.frombuffer(content, array.dtype)
    return data


def needs_whole_data(mujoco: Any, model: Any, names: set[str]) -> bool:
    """Whether code that mentions `names` may read contacts, or the like, before it steps."""
    reads_derived = any(
        CONSTRAINTS.fullmatch(name) or (name.startswith("mj_") and not SELF_CONTAINED.fullmatch(name))
        for name in names
    )
    # A step that begins with its second half has the first half run again for it.
    return may_sleep(mujoco, model) or (reads_derived and "mj_step2" not in names)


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
