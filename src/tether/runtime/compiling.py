"""`jax.jit` for the large programs, which would otherwise spend most of a short run compiling."""

import functools
from collections.abc import Callable, Mapping
from typing import TypeVar, cast

import jax
from jaxtyping import PyTree

from tether.runtime.backends import on_cpu
from tether.runtime.sharding import whole

Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., object])

# XLA's older code generator for CPUs compiles in about two thirds of the time. The newer one's code
# is faster by up to a fifth. A `thorough` program, which runs for long, takes the newer one.
_QUICK = {"xla_cpu_use_fusion_emitters": False}
# Unoptimised code compiles several times as fast, and runs about ten times as slowly. A `brief`
# program, which runs for well under a second in all, takes that.
_UNOPTIMISED = {"xla_backend_optimization_level": 0}
# Older releases would drop the barriers with which `fusion_barrier` parts one kernel from the next.
_ALWAYS = {"xla_cpu_prefer_vector_width": 512, "xla_disable_hlo_passes": "cse_barrier_expander"}
# A GPU takes cuBLAS's matrix products as they are, and does not compile and time rival kernels.
_ON_A_GPU = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}


def outermost_jit(
    *static: int, donated: int | None = None, thorough: bool = False, brief: bool = False
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """`jax.jit` with Tether's compiler options. No other `jit` may call the result.

    `static` and `donated` are positions of arguments.
    """

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @functools.wraps(function)
        def program(*arguments: PyTree) -> Result:
            # A GPU would otherwise round the factors of a product to ten bits.
            with jax.default_matmul_precision("highest"):
                return whole(function(*arguments))

        @functools.cache
        def compiled() -> jax.stages.Wrapped:
            options = _cpu_options(thorough, brief) if on_cpu() else _known(_ON_A_GPU)
            return jax.jit(
                program, static_argnums=static, donate_argnums=donated, compiler_options=options
            )

        def call(*arguments: PyTree) -> Result:
            result: Result = compiled()(*arguments)
            return result

        vars(call)["trace"] = lambda *arguments: compiled().trace(*arguments)
        return functools.wraps(function)(call)

    return decorate


def nestable_jit(function: Function, brief: bool = False) -> Function:
    """`outermost_jit` where it is called with arrays, and a plain `jit` inside another program."""
    outer, inner = outermost_jit(brief=brief)(function), jax.jit(function)

    @functools.wraps(function)
    def call(*arguments: PyTree) -> object:
        nested = any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(arguments))
        return (inner if nested else outer)(*arguments)

    return cast(Function, call)


def _cpu_options(thorough: bool, brief: bool) -> dict[str, object]:
    return _known(_ALWAYS | ({} if thorough else _QUICK) | (_UNOPTIMISED if brief else {}))


def _known(options: Mapping[str, object]) -> dict[str, object]:
    """Without those that this release of XLA no longer has."""
    return {name: value for name, value in options.items() if _is_known(name, value)}


@functools.cache
def _is_known(name: str, value: object) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
