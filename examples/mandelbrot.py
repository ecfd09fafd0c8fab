"""Each point leaves the loop at its own `break`. `python examples/mandelbrot.py [TARGET [FILE]]` writes a picture."""

import struct
import sys
import zlib
from pathlib import Path
from typing import Annotated

import numpy as np

import accelc

Real = Annotated[np.ndarray, accelc.Spec((1, 384), "float32", range=(-2.25, 0.75))]
Imaginary = Annotated[np.ndarray, accelc.Spec((256, 1), "float32", range=(-1.25, 1.25))]


@accelc.kernel
def mandelbrot(real: Real, imaginary: Imaginary, limit=32):
    x, y = np.broadcast_arrays(real, imaginary)
    steps = np.zeros(x.shape, np.int32)
    for _ in range(limit):
        if x * x + y * y > 4:
            break
        x, y = x * x - y * y + real, 2 * x * y + imaginary
        steps += 1
    return steps


def png(grey):
    """A PNG file's bytes, for an image of 8-bit grey levels."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", grey.shape[1], grey.shape[0], 8, 0, 0, 0, 0)
    rows = np.pad(grey.astype(np.uint8), ((0, 0), (1, 0)))  # each row starts with its filter, 0
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows.data)) + chunk(b"IEND", b"")
    )


def main(target="tensix", file="mandelbrot.png"):
    real = np.linspace(-2.25, 0.75, 768, dtype=np.float32)[None, :]
    imaginary = np.linspace(-1.25, 1.25, 640, dtype=np.float32)[:, None]
    steps = mandelbrot.on(target)(real, imaginary, limit=64)
    Path(file).write_bytes(png(np.where(steps == 64, 0, 255 * np.sqrt(steps / 64))))
    print(f"wrote {file}")


if __name__ == "__main__":
    main(*sys.argv[1:])
