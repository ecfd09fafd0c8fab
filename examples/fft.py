"""A batch of radix-2 FFTs along the first axis, with real and imaginary parts in two arrays.

Stockham's form needs no bit reversal. With the batch on the last axis, every butterfly moves whole rows.
"""

from typing import Annotated

import numpy as np

import accelc

Signals = Annotated[np.ndarray, accelc.Spec((64, 1024), "float32")]


@accelc.kernel
def fft(real: Signals, imaginary: Signals):
    length, batch = real.shape
    assert length & (length - 1) == 0, "the length must be a power of two"
    real, imaginary = real[None], imaginary[None]  # frequencies so far, interleaved signals, batch
    while (done := len(real)) < length:
        twiddle = np.exp(-1j * np.pi * np.arange(done) / done)[:, None, None]
        cos, sin = twiddle.real.astype(real.dtype), twiddle.imag.astype(real.dtype)
        (even_real, odd_real), (even_imaginary, odd_imaginary) = np.split(real, 2, 1), np.split(imaginary, 2, 1)
        turned_real, turned_imaginary = cos * odd_real - sin * odd_imaginary, cos * odd_imaginary + sin * odd_real
        real = np.concatenate([even_real + turned_real, even_real - turned_real])
        imaginary = np.concatenate([even_imaginary + turned_imaginary, even_imaginary - turned_imaginary])
    return real.reshape(length, batch), imaginary.reshape(length, batch)
