"""Numba's pipeline, less the work that the first run would wait for in vain.

Numba optimises each function three times and makes machine code of it, and then does all that again in each
caller. Here a callee is only linked, and the kernel that Python calls is optimised as a whole.
"""

import gc
from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler, registry

_codegen: Any = codegen
_compiler: Any = compiler
_registry: Any = registry


class _Library(_codegen.JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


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


class CalleePipeline(KernelPipeline):
    library_class = _CalleeLibrary


class Kernel(_registry.CPUDispatcher):  # type: ignore[misc]
    """Compiled callers get its `callee`, which has no wrapper for Python and no machine code of its own."""

    callee: Any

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
