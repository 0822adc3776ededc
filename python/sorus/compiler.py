"""The compiler's names under PyTorch's module."""

from sorus._C import CompileStats, PlanReport, is_compiling
from sorus._compiler.function import CompiledFunction, compile

__all__ = ["CompileStats", "CompiledFunction", "PlanReport", "compile", "is_compiling"]
