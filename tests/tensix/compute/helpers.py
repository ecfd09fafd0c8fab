"""Drives the compute engine directly, as the event loop does."""

import ctypes

import ml_dtypes
import numpy as np

from accelc.backends.interface import ArrayInfo
from accelc.backends.tensix.emulator import abi, compute
from accelc.backends.tensix.emulator.compute.calls import SFPU_CALLS
from accelc.backends.tensix.formats import FORMATS
from accelc.backends.tensix.images import from_image, to_image
from accelc.errors import EmulationError
from accelc.native import lazy_zeros

ABSENT = 0xFFFFFFFF
BFLOAT16 = ml_dtypes.bfloat16
OUT = 16
SFPU = {call.name: call for call in SFPU_CALLS}


class Core:
    def __init__(self, wide=True, blackhole=False, phases=4, full_sync=False, precise=False, timing_only=False):
        self.function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(compute.entry())
        self.state = lazy_zeros(compute.STATE_BYTES)
        self.buffers = np.zeros((64, abi.BUFFER_WORDS), np.int64)
        self.images, self.infos = {}, {}
        self.call(abi.START, blackhole, phases, wide, full_sync, False, precise, timing_only)

    def call(self, op, *arguments):
        """Returns the cycles on the unpack, math and pack threads."""
        args, out = np.zeros(abi.MAX_ARGUMENTS, np.int64), np.zeros(max(abi.Out) + 1, np.int64)
        args[: len(arguments)] = arguments
        pointers = [array.ctypes.data for array in (args, self.state, self.buffers, out)]
        if fault := self.function(compute.CALLS.get(op, op), *pointers):
            message, hint = compute.describe(fault, out[abi.Out.VALUES :][:8].tolist())
            raise EmulationError(message, hint=hint)
        return tuple(out[:3].tolist())

    def __getattr__(self, name):
        return lambda *arguments: self.call(name, *arguments)

    def buffer(self, index, array, format=None, direct=False, order="tiled"):
        """Gives a buffer the array's tiles, all of them waited for and reserved."""
        format = FORMATS[format or array.dtype.name]
        info = ArrayInfo("inout", array.shape, array.dtype, {"format": format.name, "order": order})
        self.infos[index], self.images[index] = info, to_image(array, info)
        (pages, size), address = self.images[index].shape, self.images[index].ctypes.data
        self.buffers[index, :9] = pages, format.code, size, direct, address, pages, address, pages, 0
        return index

    def output(self, dtype, format=None, shape=(32, 32), order="tiled"):
        self.buffer(OUT, np.zeros(shape, dtype), format, order=order)
        self.images[OUT][:] = 0xFF
        return OUT

    def start(self, a=0, b=None):
        self.compute_kernel_hw_startup(a, a if b is None else b, OUT)
        self.tile_regs_acquire()

    def copy(self, buffer, slot, index=0):
        self.reconfigure_sources(ABSENT, buffer, ABSENT, ABSENT)
        self.copy_init(buffer)
        self.copy_tile(buffer, index, slot)

    def pack(self, *slots):
        self.tile_regs_commit()
        self.tile_regs_wait()
        for slot in slots:
            self.pack_tile(slot, OUT, ABSENT)
        self.tile_regs_release()
        return self.read(OUT)

    def read(self, index):
        return from_image(self.images[index], self.infos[index])


def sfpu(name, *inputs, scalars=(), result=None, wide=True, blackhole=False):
    """An SFPU call over 1-D arrays of one length. With a 32-bit DST, no bit is lost on the way in or out."""
    call, core, size = SFPU[name], Core(wide, blackhole), len(inputs[0])
    shape = (-(-size // 1024) * 32, 32)
    for index, values in enumerate(inputs):
        core.buffer(index, np.resize(values, shape), direct=True)
    core.output(result or inputs[0].dtype, shape=shape)
    core.compute_kernel_hw_startup(0, 0, OUT)
    core.call(call.init, 0x3F800000)
    for tile in range(shape[0] // 32):
        core.tile_regs_acquire()
        for index in range(len(inputs)):
            core.copy(index, index, tile)
        slots, words = iter(range(3)), iter(scalars)
        by_letter = {"a": slots.__next__, "x": slots.__next__, "o": lambda: 0, "s": words.__next__, "v": lambda: 4}
        core.call(name, *(by_letter[letter]() for letter in call.operands))
        core.tile_regs_commit()
        core.tile_regs_wait()
        core.pack_tile(0, OUT, ABSENT)
        core.tile_regs_release()
    return core.read(OUT).ravel()[:size]


def bits(values):
    return np.asarray(values).astype(np.float32).view(np.uint32)
