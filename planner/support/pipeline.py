"""Numba's pipeline, less the work that the first run would wait for in vain.

Numba optimises each function three times and makes machine code of it, and then does all that again in each
caller. Here a callee is only linked, and the kernel that Python calls is optimised as a whole.

All our uses of Numba's private parts are here. compiler.py imports this only on a release that was tested.
"""

import gc
import operator
from collections.abc import Callable, Hashable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import binding
from numba.core import (
    caching,
    codegen,
    compiler,
    compiler_lock,
    compiler_machinery,
    ir,
    registry,
    untyped_passes,
)
from numba.cpython import builtins

from stepswarm.planner.support.cache import kernel_folder

# Numba's type hints leave these out.
_builtins: Any = builtins
_caching: Any = caching
_codegen: Any = codegen
_compiler: Any = compiler
_hooks: Any = numba.extending
_ir: Any = ir
_llvm: Any = binding
_machinery: Any = compiler_machinery
_njit: Any = numba.njit
_registry: Any = registry
_types: Any = numba.types


def _extreme(beats: Any) -> Any:
    def typer(typing: Any, *numbers: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            unpacked = [builder.extract_value(values[0], place) for place in range(len(kinds))]
            return _builtins.do_minmax(context, builder, kinds, unpacked, beats)

        kinds = list(map(_types.unliteral, numbers))
        return typing.unify_types(*kinds)(_types.StarArgTuple(kinds)), emit

    return _hooks.intrinsic(typer)


_INSTRUCTIONS = {max: _extreme(operator.gt), min: _extreme(operator.lt), int: _builtins.cast_int}


@_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _LowerBuiltins(_machinery.FunctionPass):  # type: ignore[misc]
    """Numba compiles a whole function for `max`, `min`, `int` and a square. One instruction will do."""

    _name = "stepswarm_lower_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for line in block.find_insts(_ir.Assign):
                found = line.value
                if isinstance(found, _ir.Global) and any(found.value is each for each in _INSTRUCTIONS):
                    found.name, found.value = f"_{found.name}", _INSTRUCTIONS[found.value]
                elif isinstance(found, _ir.Expr) and found.op == "binop" and found.fn is operator.pow:
                    power = state.func_ir.get_definition(found.rhs) if found.rhs.is_temp else None
                    if isinstance(power, _ir.Const) and power.value == 2:
                        line.value = _ir.Expr.binop(operator.mul, found.lhs, found.lhs, found.loc)
        return True


class _Library(_codegen.JITCodeLibrary):  # type: ignore[misc]
    def _pass_builder(self) -> Any:
        options = _llvm.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization = True
        options.slp_vectorization = False
        # These would double the machine code, and our loops are too short to gain.
        options.loop_unrolling = options.loop_interleaving = False
        return _llvm.create_pass_builder(self._codegen._tm, options)

    def _optimize_functions(self, module: Any) -> None:
        # Turn each `a if test else b` into a selection, before LLVM moves a load into the branch.
        module.data_layout = self._codegen._data_layout
        passes = _llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, self._pass_builder())

    def _optimize_final_module(self) -> None:
        builder = self._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class _CalleeLibrary(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    @property
    def codegen(self) -> Any:
        # With no machine code there is no place for Numba to note the function's Python environment.
        return SimpleNamespace(set_env=lambda name, environment: None) if self._finalized else self._codegen


class KernelPipeline(_compiler.Compiler):  # type: ignore[misc]
    """For a kernel that counts no references: Numba's earlier passes are there to prune those."""

    library_class = _Library

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        (passes,) = super().define_pipelines()
        passes.add_pass_after(_LowerBuiltins, untyped_passes.InlineInlinables)
        passes.finalize()
        return [passes]


class CalleePipeline(KernelPipeline):
    library_class = _CalleeLibrary


class Kernel(_registry.CPUDispatcher):  # type: ignore[misc]
    """Compiled callers get its `callee`, which has no wrapper for Python and no machine code of its own."""

    callee: Any
    entries: dict[Hashable, Any]

    @property
    def _numba_type_(self) -> Any:
        return self.callee._numba_type_

    def compile(self, signature: Any) -> Any:
        # Compiling makes millions of objects and keeps most, so collections would take an eighth of the time.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile(signature)
        finally:
            if was_enabled:
                gc.enable()


class _Locator(_caching.UserProvidedCacheLocator):  # type: ignore[misc]
    def __init__(self, function: Any, file: str) -> None:
        self._py_file = file
        self._lineno = f"{function.__module__}-{function.__code__.co_firstlineno}"
        self._cache_path = kernel_folder(function)

    @classmethod
    def from_function(cls, function: Any, file: str) -> Any:
        with suppress(OSError):
            (locator := cls(function, file)).ensure_cache_path()
            return locator


class KernelCache(_caching.FunctionCache):  # type: ignore[misc]
    """A damaged file or a full disk costs a compilation, and nothing else."""

    _impl_class = type("Implementation", (_caching.CompileResultCacheImpl,), {"_locator_classes": [_Locator]})

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # Unpickling raises many kinds at damaged bytes.
            with suppress(OSError):
                self.flush()

    def save_overload(self, *arguments: Any) -> None:
        with suppress(OSError):
            super().save_overload(*arguments)


LOCK = compiler_lock.global_compiler_lock
# Without its runtime Numba cannot allocate, but need not count references, which outweighs a short loop.
_LEAN: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "fastmath": False}
# Each wrapper that is left out makes the first run start sooner.
_CALLEE = _LEAN | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": CalleePipeline}
INLINED = _CALLEE | {"forceinline": True}


def compile_kernel(function: Callable[..., Any], allocates: bool, has_address: bool, **options: Any) -> Any:
    options |= {"no_cfunc_wrapper": not has_address}
    if allocates:
        dispatcher = _njit(**options)(function)
    else:
        dispatcher = Kernel(function, {}, options | _LEAN | {"nopython": True}, KernelPipeline)
        dispatcher.callee = _njit(**_CALLEE)(function)
        dispatcher.entries = {}
    # Where no folder can be written, each process compiles for itself.
    with suppress(RuntimeError):
        dispatcher._cache = KernelCache(function)
    return dispatcher


def call_as(kernel: Any, key: Hashable, *arguments: Any) -> Any:
    if key not in kernel.entries:
        kernel.entries[key] = kernel.compile(tuple(map(numba.typeof, arguments)))
    return kernel.entries[key](*arguments)


def find_address(kernel: Any, types: tuple[Any, ...]) -> int:
    kernel.compile(types)
    return int(_types.CompileResultWAP(kernel.overloads[types]).__wrapper_address__())
