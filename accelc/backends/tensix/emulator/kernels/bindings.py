"""Turns a kernel's `bindings` into the C++ names and the arguments that the vendor's host would give it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from accelc.backends.tensix.launch import Accessor, Address, Argument, Kernel


def bound(kernel: Kernel, count_words: Callable[[Sequence[Argument]], int]) -> Kernel:
    """The same kernel with no bindings. Each tensor's description and address follow the arguments that it had."""
    if (bindings := kernel.bindings) is None:
        return kernel
    spaces = {
        "accelc": [f"uint32_t named_runtime = {len(bindings.runtime)}, named_common = {len(bindings.common)}"],
        "args": [
            *(_argument("CtaVal", name, value % 2**32) for name, value in kernel.named_args.items()),
            *(_argument("RtaArg", name, 4 * index) for index, name in enumerate(bindings.runtime)),
            *(_argument("CrtaArg", name, 4 * index) for index, name in enumerate(bindings.common)),
        ],
        "dfb": [f"uint32_t {name} = {index}" for name, index in bindings.dfb.items()],
        "sem": [f"uint32_t {name} = {number}" for name, number in bindings.sem.items()],
        "scratch": [f"ScratchpadBindingToken {name}{{{index}}}" for name, index in bindings.scratch.items()],
        "tensor": [],
    }
    compile_args, common_args = list(kernel.compile_args), list(kernel.common_args)
    for name, array in bindings.tensor.items():
        places = f"{count_words(compile_args)}, {4 * count_words(common_args)}"
        spaces["tensor"].append(f"tensor_accessor::TensorBindingToken<{places}> {name}{{}}")
        compile_args.append(Accessor(array))
        common_args.append(Address(array))
    text = " ".join(
        f"namespace {space} {{ {' '.join(f'constexpr {each};' for each in names)} }}" for space, names in spaces.items()
    )
    defines = {**kernel.defines, "ACCELC_BINDINGS": text}
    return replace(kernel, compile_args=compile_args, common_args=common_args, defines=defines, bindings=None)


def _argument(kind: str, name: str, value: int) -> str:
    return f"::experimental::{kind}<uint32_t> {name}{{{value}u}}"
