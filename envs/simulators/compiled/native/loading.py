"""From assembly to a function in this process, through a cache on disk; and the kernel that calls it."""

import functools
import hashlib
import sys
from contextlib import suppress
from typing import Any

import llvmlite
import numpy as np
from llvmlite import binding

from stepswarm.envs.files import write_file
from stepswarm.envs.simulators.families.control_kernels import N_PARAMETERS, Model
from stepswarm.planner.simulation.compiled import Batch
from stepswarm.planner.support.arrays import Floats
from stepswarm.planner.support.cache import source_folder
from stepswarm.planner.support.compiler import LOCK, addressable, call_address

# Instructions. LLVM's time grows faster than their number, and these take it about two and six seconds.
MOST_OPTIMISED = 12_000
MOST_INSTRUCTIONS = 48_000
_llvm: Any = binding
_ENGINES: dict[str, Any] = {}  # A function lasts as long as its engine.


@functools.cache
def _processor() -> tuple[str, str]:
    _llvm.initialize_native_target()
    _llvm.initialize_native_asmprinter()
    return _llvm.get_host_cpu_name(), _llvm.get_host_cpu_features().flatten()


def _machine(effort: int = 0) -> Any:
    name, features = _processor()
    target = _llvm.Target.from_triple(_llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=effort, codemodel="jitdefault", jit=True)


def size_of(assembly: str) -> int:
    """In instructions. A gather counts as one for each lane, and their checks."""
    return assembly.count("\n") + 16 * assembly.count("masked.gather")


def load(assembly: str, subject: str) -> int:
    """The address of `step`. The assembly is the cache's key, so that covers all the code that was read."""
    key = hashlib.sha256(repr((assembly, _processor(), llvmlite.__version__)).encode()).hexdigest()[:32]
    with LOCK:
        if key not in _ENGINES:
            engine = _llvm.create_mcjit_compiler(_llvm.parse_assembly(""), _machine())
            engine.add_object_file(_llvm.ObjectFileRef.from_data(_object_code(assembly, key, subject)))
            engine.finalize_object()
            _ENGINES[key] = engine
        return int(_ENGINES[key].get_function_address("step"))


def _object_code(assembly: str, key: str, subject: str) -> bytes:
    """A file holds the code's digest and then the code, so that a damaged one is never run."""
    path = source_folder("stepswarm.envs") / f"{key}.step"
    with suppress(OSError):
        if (stored := path.read_bytes())[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    print(f"stepswarm: compiling the step of {subject}. Later runs use a cache.", file=sys.stderr)
    module = _llvm.parse_assembly(assembly)
    machine = _machine(int(size_of(assembly) <= MOST_OPTIMISED))
    module.triple = _llvm.get_process_triple()
    module.data_layout = str(machine.target_data)
    module.verify()
    code: bytes = machine.emit_object(module)
    with suppress(OSError):
        write_file(path, hashlib.sha256(code).digest() + code)
    return code


def as_model(address: int, memory: Floats, notes: Floats) -> Model:
    """The addresses, in the type that classic control uses, so that no search is compiled again."""
    addresses = address, memory.ctypes.data, notes.ctypes.data
    return (*map(float, addresses), *[0.0] * (N_PARAMETERS - 3)), None


@addressable
def run(model: Model, batch: Batch, actions: Floats) -> None:
    address = np.int64(model[0][0])
    memory = np.uint64(model[0][1])
    notes = np.uint64(model[0][2])
    given = batch.states.ctypes.data, actions.ctypes.data, batch.noise.ctypes.data, batch.lengths.ctypes.data
    moves = batch.rewards.ctypes.data, batch.steps.ctypes.data, batch.ended.ctypes.data
    shown = batch.features.ctypes.data, batch.keys.ctypes.data, batch.masks.ctypes.data
    call_address(int(address), (memory, notes, *given, *moves, *shown), len(batch.lengths), len(actions))
