"""Native code that works out an operand's address, for the checker and the emulator."""

from typing import Any

from accelc.native.python import inline


@inline
def address_in_cycle(address: Any, numbers: Any, cycle: int) -> int:
    result = address.offset + address.stride * cycle
    if address.number >= 0:
        result += address.scale * numbers[address.number + cycle * address.is_flat]
    if address.stride_number >= 0:
        result += numbers[address.stride_number] * cycle
    return result & address.wrap
