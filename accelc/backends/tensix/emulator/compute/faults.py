"""What the engine refuses, and how it says so."""

from enum import IntEnum, auto

from accelc.backends.tensix.emulator.compute.calls import CALLS
from accelc.backends.tensix.emulator.compute.state import Total
from accelc.backends.tensix.formats import FORMATS

DIRECT_FORMAT = 0x100  # set in a configured format if the buffer's tiles go straight to DST


class Fault(IntEnum):
    NOT_STARTED = auto()
    STARTED_TWICE = auto()
    NO_BUFFER = auto()
    UNSUPPORTED_FORMAT = auto()
    PAGE_SIZE = auto()
    NOT_WAITED_FOR = auto()
    NOT_RESERVED = auto()
    STALE_FORMAT = auto()
    STALE_INIT = auto()
    OTHER_ARGUMENTS = auto()
    STILL_TILIZING = auto()
    NOT_FOR_FPU = auto()
    INTEGER_MODE = auto()
    NEEDS_WIDE_DST = auto()
    NEEDS_NARROW_DST = auto()
    ROW_BROADCAST = auto()
    ACQUIRED_TWICE = auto()
    NO_FREE_SECTION = auto()
    NOT_ACQUIRED = auto()
    PACK_NOT_WAITED = auto()
    NOT_COMMITTED = auto()
    DST_HELD = auto()
    SLOT_RANGE = auto()
    SLOT_EMPTY = auto()
    SLOT_PACKED = auto()
    ONTO_SCRATCH = auto()
    ONTO_OTHER_TOTAL = auto()
    REDUCE_MASK = auto()
    UNTILIZE_MODE = auto()
    CANNOT_ADD = auto()
    ADDS_TO_POISON = auto()
    POISON = auto()
    BAD_ARGUMENT = auto()
    MAC_SLOTS = auto()
    NO_SFPU_INIT = auto()
    INSIDE_LAUNCH = auto()
    OUTSIDE_LAUNCH = auto()
    LONG_LAUNCH = auto()
    REGISTER_EMPTY = auto()
    UNBUILT = auto()


_ORDER = "The order is tile_regs_acquire, math calls, tile_regs_commit, tile_regs_wait, pack calls, tile_regs_release."

# {call} is the faulting call, and {0} to {3} are the values that came with the fault.
_TEXTS = {
    Fault.NOT_STARTED: (
        "{call} comes before compute_kernel_hw_startup",
        "Call compute_kernel_hw_startup first, with the buffers of the first operation.",
    ),
    Fault.STARTED_TWICE: (
        "compute_kernel_hw_startup is called a second time, which races with the work in flight",
        "Use the reconfig calls and an init to change operations.",
    ),
    Fault.NO_BUFFER: ("{call} uses circular buffer {0}, which this core does not have", "Declare it in program.json."),
    Fault.UNSUPPORTED_FORMAT: (
        "{call} on circular buffer {0} is not emulated for its format, {1:format}",
        "Use float32, bfloat16, bfp8_b, bfp4_b, int32 or uint32 tiles.",
    ),
    Fault.PAGE_SIZE: (
        "{call} uses circular buffer {0}, whose pages have {1} bytes; a {2:format} tile has {3}",
        "Make the page size the tile size of the buffer's format.",
    ),
    Fault.NOT_WAITED_FOR: (
        "{call} reads page {1} of circular buffer {0}, but only {2} pages have been waited for",
        "Wait for every page that is read with cb_wait_front. Indices count from the last pop.",
    ),
    Fault.NOT_RESERVED: (
        "{call} writes page {1} of circular buffer {0}, but only {2} pages have been reserved",
        "Reserve every page that is packed with cb_reserve_back. Indices count from the last push.",
    ),
    Fault.STALE_FORMAT: (
        "stale format: {call} sends circular buffer {0} ({1:format}) through {3:unit}, which is set up for {2:format}",
        "Inits do not set formats: call reconfig_data_format or pack_reconfig_data_format. A matmul's left operand, "
        "and the data of a row sum, go through SrcB.",
    ),
    Fault.STALE_INIT: (
        "stale init: {call} needs {0:call}, but the last init was {1:call}",
        "Call an operation's init again after any other operation of the same unit.",
    ),
    Fault.OTHER_ARGUMENTS: (
        "stale init: {call} does not match the operation, shape or kind of buffer that {0:call} was last given",
        "Call the init again, with the same template arguments, buffers and dimensions as this call.",
    ),
    Fault.STILL_TILIZING: ("{call} comes while the unpacker is still tilizing", "Call tilize_uninit first."),
    Fault.NOT_FOR_FPU: (
        "{call} sends circular buffer {0} ({1:format}) through a source register, which holds only 19-bit floats",
        "Bring integers and unpack-to-dest buffers in with copy_tile, and compute on them with SFPU calls.",
    ),
    Fault.INTEGER_MODE: (
        "stale format: {call} is given floats while an int32 source format has the FPU in integer mode",
        "Reconfigure the source register that was last given an int32 buffer.",
    ),
    Fault.NEEDS_WIDE_DST: ("{call} moves 32-bit values through a 16-bit DST", "Set fp32_dest_acc_en."),
    Fault.NEEDS_NARROW_DST: (
        "{call} treats a 32-bit DST as a 16-bit one",
        "With fp32_dest_acc_en, give the call a 32-bit format.",
    ),
    Fault.ROW_BROADCAST: (
        "unary_bcast<ROW> of a 16-bit or block-float buffer writes 16-bit rows, which corrupts a 32-bit DST",
        "Use add_tiles_bcast<ROW> with a tile of zeros, or a float32 buffer.",
    ),
    Fault.ACQUIRED_TWICE: ("{call} repeats with no tile_regs_commit or tile_regs_release in between", _ORDER),
    Fault.NO_FREE_SECTION: ("tile_regs_acquire would hang: no section of DST has been released", _ORDER),
    Fault.NOT_ACQUIRED: ("{call} comes without tile_regs_acquire, so it races with the packer", _ORDER),
    Fault.PACK_NOT_WAITED: ("{call} comes without tile_regs_wait, so it races with the math thread", _ORDER),
    Fault.NOT_COMMITTED: ("the pack thread would hang: DST is released, but was never committed", _ORDER),
    Fault.DST_HELD: ("the kernel returns with a section of DST that it has not committed and released", _ORDER),
    Fault.SLOT_RANGE: (
        "{call} uses DST slot {0}, but only {1} slots are available",
        "A section has 8 slots; fp32_dest_acc_en halves that and dst_full_sync_en doubles it.",
    ),
    Fault.SLOT_EMPTY: (
        "{call} reads DST slot {0}, which nothing has written since tile_regs_acquire",
        "No value outlives tile_regs_release. Copy or compute it again, or use fill_tile.",
    ),
    Fault.SLOT_PACKED: ("{call} writes DST slot {0} after its pack call, which the chip runs later", _ORDER),
    Fault.ONTO_SCRATCH: (
        "{call} accumulates onto DST slot {0}, which still holds an operand of an earlier SFPU call",
        "Products and reductions do not overwrite their slot. Use a fresh one, or clear it with fill_tile. "
        "If the old value is meant to count, rewrite it first with identity_tile.",
    ),
    Fault.ONTO_OTHER_TOTAL: (
        "{call} accumulates {2:total} onto DST slot {0}, which holds {1:total}",
        "Products and reductions do not overwrite their slot. Use a fresh one, or pack and release this one first.",
    ),
    Fault.REDUCE_MASK: (
        "{call} packs DST slot {0} through the mask of an earlier reduce_init, which zeroes most of the tile",
        "Call reduce_uninit after a reduction's results are packed.",
    ),
    Fault.UNTILIZE_MODE: (
        "{call} does not match the packer's untilize mode",
        "Put untilizing, and nothing else, between pack_untilize_init and pack_untilize_uninit.",
    ),
    Fault.CANNOT_ADD: (
        "{call} accumulates in L1 into circular buffer {0}, which is emulated only for float32 and bfloat16",
        "Call pack_reconfig_l1_acc(0) first.",
    ),
    Fault.ADDS_TO_POISON: (
        "{call} accumulates in L1 onto a page that nothing has written",
        "L1 accumulation stays on until pack_reconfig_l1_acc(0); the first pack of a sum must not use it.",
    ),
    Fault.POISON: (
        "{call} mixes uninitialised memory into a sum, an extreme or a shared exponent",
        "Fill the padding of a tile: with zeros for sums and products, with minus infinity for a maximum.",
    ),
    Fault.BAD_ARGUMENT: ("{call} is given {0}, which is not a valid or emulated value of that argument", ""),
    Fault.MAC_SLOTS: (
        "mac_tile ignores its arguments on the chip, and always computes slot 0 * slot 1 + slot 2 into slot 0",
        "Pass (0, 1, 2, 0), or use addcmul_tile.",
    ),
    Fault.NO_SFPU_INIT: ("{call} comes before any init of the SFPU", "Call SFPU_UNARY_INIT(unused) first."),
    Fault.INSIDE_LAUNCH: ("{call} comes inside an SFPI launch", "Make the call before or after the launch."),
    Fault.OUTSIDE_LAUNCH: (
        "dst_reg is used outside a launch, before {call}",
        "Call the function through _llk_math_eltwise_unary_sfpu_params_.",
    ),
    Fault.LONG_LAUNCH: ("{call} has more than {0} run-time words and branches", "Split the launch."),
    Fault.REGISTER_EMPTY: (
        "{call} reads a programmable constant or an l_reg that holds nothing",
        "Set constants again after the init of any SFPU call. An l_reg lasts only until the end of the next launch.",
    ),
}


class _Value(int):
    def __format__(self, kind: str) -> str:
        if kind == "call":
            name = next((name for name, op in CALLS.items() if op == self), "none")
            return "an SFPI launch" if name.startswith("sfpi_") else name
        if kind == "total":
            extent = ("each row", "each column", "a tile")[self & 3]
            return "products" if self == Total.PRODUCTS else f"the {Total(self & ~3).name.lower()} of {extent}"
        if kind == "unit":
            return ("SrcA", "SrcB", "the packer")[self]
        if kind == "format":
            name = next((name for name, format in FORMATS.items() if format.code == self & 0xFF), f"code {int(self)}")
            return f"{name}, unpack-to-dest" if self & DIRECT_FORMAT and name == "float32" else name
        return str(int(self))


def message_and_hint(code: int, values: list[int]) -> tuple[str, str]:
    message, hint = _TEXTS[Fault(code)]
    op, *details = (_Value(value) for value in values)
    return message.format(*details, call=f"{op:call}"), hint
