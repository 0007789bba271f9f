"""Leaves the optimising and assembling of kernels to the entry that they end up in.

numba does both for each function together with all that it calls, so a kernel five calls deep is compiled six times
over, and only the entry's copy ever runs.
"""

from typing import Any

from numba.core import codegen, compiler


class _WithoutEnvironments:
    """A code generator for code that is not loaded, and so has no address at which to note its environment."""

    def __init__(self, generator: Any) -> None:
        self._generator = generator

    def __getattr__(self, name: str) -> Any:
        return getattr(self._generator, name)

    def set_env(self, name: str, environment: Any) -> None:
        pass


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    attributes: tuple[str, ...]

    @property
    def codegen(self) -> _WithoutEnvironments:
        return _WithoutEnvironments(self._codegen)

    def add_ir_module(self, module: Any) -> None:
        for function in module.functions:
            for attribute in () if function.is_declaration else self.attributes:
                function.attributes.add(attribute)
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class LinkOnlyCompiler(compiler.Compiler):
    # Our loops are short and vectorised by hand. Unrolling them only adds set-up time, and minutes of compiling.
    attributes: tuple[str, ...] = ("optsize",)

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.attributes = self.attributes
        return super().compile_extra(function)


class RareCompiler(LinkOnlyCompiler):
    attributes = ("optsize", "cold")
