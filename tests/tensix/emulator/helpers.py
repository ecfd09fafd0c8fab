"""Small hand-written programs."""

import numpy as np

from accelc.backends.interface import ArrayInfo, Emitted
from accelc.backends.tensix import device
from accelc.backends.tensix.launch import Accessor, Address, CircularBuffer, Kernel, Stage, stages_to_json

ORIGIN = [(0, 0)]
PAGE_WORDS = 16
PAGE = 4 * PAGE_WORDS

# One line, so that a body's line n is the file's line n + 1.
OPENING = (
    "void kernel_main() { constexpr auto xs = TensorAccessorArgs<0>(); "
    "auto x = TensorAccessor(xs, get_common_arg_val<uint32_t>(0)); "
    "auto y = TensorAccessor(TensorAccessorArgs<xs.next_compile_time_args_offset()>(), "
    "get_common_arg_val<uint32_t>(1)); "
    "auto word = [](uint32_t address) { return reinterpret_cast<volatile uint32_t*>(address); }; "
    "const uint32_t me = get_absolute_logical_x();\n"
)


def rows(role, pages=4, **layout):
    return ArrayInfo(role, (pages, PAGE_WORDS), np.dtype(np.uint32), {"order": "row_major", **layout})


def numbered(pages=4):
    return np.arange(pages * PAGE_WORDS, dtype=np.uint32).reshape(pages, PAGE_WORDS)


def mover(kind, cores=ORIGIN, file=None, x="x", y="y", extra=(), **options):
    """A data-movement kernel for a source that starts with OPENING. `extra` are common arguments from 2 on."""
    common = [Address(x), Address(y), *extra]
    return Kernel(file or f"{kind}.cpp", kind, cores, [Accessor(x), Accessor(y)], common_args=common, **options)


def source(body, *headers):
    return "".join(f'#include "{header}"\n' for header in headers) + OPENING + body.strip("\n") + "\n}\n"


def load(files, stages, arrays=None, target="wormhole", **options):
    arrays = arrays or {"x": rows("input"), "y": rows("output")}
    return device.load(Emitted("test", target, files, arrays, ["x"], ["y"], stages_to_json(stages), **options))


def simple(reader="", writer="", cores=ORIGIN, buffers=None, semaphores=(), headers=(), extra=(), **options):
    """One stage, with x in, y out, and circular buffers 0 and 1 of four small pages."""
    bodies = {kind: body for kind, body in (("reader", reader), ("writer", writer)) if body}
    buffers = buffers or [CircularBuffer(index, "uint32", 4, page_bytes=PAGE) for index in (0, 1)]
    stage = Stage("main", [mover(kind, cores, extra=extra) for kind in bodies], buffers, semaphores)
    return load({f"{kind}.cpp": source(body, *headers) for kind, body in bodies.items()}, [stage], **options)


def images_for(executable, **inputs):
    infos = executable.program.infos
    inputs.setdefault("x", np.arange(np.prod(infos["x"].shape)).reshape(infos["x"].shape).astype(infos["x"].dtype))
    return {
        name: device.to_image(inputs[name], info) if name in inputs else device.blank_image(info)
        for name, info in infos.items()
        if info.role != "scratch"
    }


def run(executable, **inputs):
    images = images_for(executable, **inputs)
    executable.run([images])
    return device.from_image(images["y"], executable.program.infos["y"])
