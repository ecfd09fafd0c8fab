"""Products that the FPU computes from their operands as they are: bfloat16, block floats, and anything fast."""

from collections.abc import Callable
from dataclasses import replace

from accelc.backends.tensix.matmul import accuracy
from accelc.backends.tensix.matmul.blocked import Ending, Multiplication, claim_with_epilogue
from accelc.backends.tensix.matmul.blocking import Job, least_cycles, quick_blocking, ranked_blockings
from accelc.backends.tensix.matmul.epilogue import Side
from accelc.backends.tensix.matmul.pagewise import add_copy, parts_tensor
from accelc.backends.tensix.matmul.product import Product, is_ragged, needs_offsets, unwidened
from accelc.backends.tensix.matmul.rates import RATES
from accelc.backends.tensix.plan import dst
from accelc.backends.tensix.plan.claims import Claim, Context, Need
from accelc.backends.tensix.plan.expression import apply, in_slot
from accelc.backends.tensix.plan.layout import Tensor, default_format
from accelc.ir import Op, Value
from accelc.ir.types import FLOAT32


def claim_on_fpu(op: Op, context: Context) -> Claim:
    left, right = map(unwidened, op.operands)
    product, strict = Product.of(left.shape, right.shape), context.options.precision == "strict"
    left_layout, right_layout, _ = product.layouts
    # To the FPU zero times anything is zero, so one operand's padding silences the other's. A strict product needs
    # both clean, since it takes whatever is not ordinary to the SFPU.
    left_pads = strict and is_ragged(left_layout)
    right_pads = is_ragged(right_layout) if strict else left_layout.extent[2] > product.k
    needs = [
        Need(left, left_layout, _format(left, context), left_pads),
        Need(right, right_layout, _format(right, context), right_pads, transposed_ok=True),
    ]
    return claim_with_epilogue(op, needs, context, _add_phases)


def _format(operand: Value, context: Context) -> str:
    """A block float stays one. A bfloat16 that is held wider is rounded, or the FPU would truncate it."""
    stored = context.peek(operand)[1]
    return stored if stored.startswith("bfp") else default_format(operand.dtype)


def _add_phases(work: Multiplication, ending: Ending) -> None:
    context, formats = work.context, (work.left.tensor.format, work.right.tensor.format)
    strict, schedule = context.options.precision == "strict", context.options.schedule
    fidelity = accuracy.strict_fidelity(*formats) if strict else accuracy.fast_fidelity(*formats)
    job = work.job(schedule.get("fidelity", fidelity), ending)
    job = replace(job, guarded=strict, offset=strict and needs_offsets(context.chip))
    if job.offset and least_cycles(measuring := replace(job, offset=False, measures=True)) < _cycles_with_offsets(job):
        job = measuring
    plans = ranked_blockings(job, schedule)
    offsets = _add_offsets(work, ending.out, plans[0].splits) if job.offset else None
    work.add("matmul", job, plans[0], ending, offsets).tunable = {"": [plan.schedule() for plan in plans]}


def _cycles_with_offsets(job: Job) -> float:
    """With those of the phases that find them."""
    rates, (left, right, _) = RATES[job.chip.name], job.product.layouts
    copying = (left.page_count + right.page_count) * job.left_bytes * (1 / rates.dram_read + 1 / rates.dram_write)
    offsets = replace(job, guarded=False, offset=False, fidelity="LoFi", side_bytes=(), finish_slots=0, finish_cycles=0)
    return copying + least_cycles(offsets) + least_cycles(job) + 3 * rates.phase


def _add_offsets(work: Multiplication, out: Tensor, splits: int) -> Tensor:
    """Slightly more than each sum of magnitudes. No term of this product is negative, so it needs no offset."""
    absolute = dst.evaluate(apply("abs", in_slot("slot", FLOAT32)), [1], into="slot")
    left, right = (
        add_copy(work.context, "magnitudes", work.location, operand, "bfloat16", absolute)
        for operand in (work.left, work.right)
    )
    node = apply("min", apply("mul", in_slot("slot", FLOAT32), accuracy.OFFSET_SCALE), accuracy.OFFSET_LIMIT)

    def section(place: Callable[[Side], str], first_free: int) -> dst.Section:
        return dst.evaluate(node, range(first_free, first_free + dst.HALF_SLOTS - 1), into="slot")

    ending = Ending(parts_tensor(work.context, "offsets", out.layout, splits, out, "bfloat16"), (), section)
    magnitudes = replace(work, left=left, right=right)
    job = replace(magnitudes.job("LoFi", ending), splits=splits)
    magnitudes.add("matmul_offsets", job, quick_blocking(job), ending)
    return ending.out
