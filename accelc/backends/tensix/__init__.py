"""Tensix (Wormhole and Blackhole): the compiler to TT-Metalium C++, and the emulator."""
