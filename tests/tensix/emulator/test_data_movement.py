import ml_dtypes
import numpy as np
import pytest

from accelc.backends.interface import ArrayInfo
from accelc.backends.tensix.chips import CHIPS, rectangle
from accelc.backends.tensix.launch import (
    Address,
    Bindings,
    CircularBuffer,
    Index,
    Kernel,
    NocXY,
    Repeat,
    Semaphore,
    Stage,
)
from tests.tensix.emulator.helpers import ORIGIN, PAGE, load, mover, numbered, rows, run, simple, source

TARGETS = ["wormhole", "blackhole"]


def read_pages(count):
    return f"""
    for (uint32_t page = 0; page < {count}; ++page) {{
        cb_reserve_back(0, 1);
        noc_async_read_page(page, x, get_write_ptr(0));
        noc_async_read_barrier();
        cb_push_back(0, 1);
    }}"""


def write_pages(count, cb=0):
    return f"""
    for (uint32_t page = 0; page < {count}; ++page) {{
        cb_wait_front({cb}, 1);
        noc_async_write_page(page, y, get_read_ptr({cb}));
        noc_async_write_barrier();
        cb_pop_front({cb}, 1);
    }}"""


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"memory": "l1"},
        {"memory": "l1", "sharding": {"shape": [5, 6], "shard_shape": [2, 4], "banks": [[1, 2], [3, 0, 4, 1]]}},
        {"sharding": {"shape": [30], "shard_shape": [4], "banks": [[2, 0], [7, 0], [1, 0]]}},
    ],
    ids=["dram", "l1", "l1-sharded", "dram-sharded"],
)
def test_pages_are_found_in_every_placement(target, layout):
    # Blackhole reads DRAM in units of 64 bytes, which a page is.
    arrays = {"x": rows("input", 30, **layout), "y": rows("output", 30, **layout)}
    assert (run(simple(read_pages(30), write_pages(30), arrays=arrays, target=target)) == numbered(30)).all()


def test_counters_pass_sixteen_bits():
    reader = """
    for (uint32_t n = 0; n < 70000; ++n) { cb_reserve_back(1, 1); *word(get_write_ptr(1)) = n; cb_push_back(1, 1); }"""
    writer = """
    uint32_t sum = 0;
    for (uint32_t n = 0; n < 70000; ++n) { cb_wait_front(1, 1); sum += *word(get_read_ptr(1)); cb_pop_front(1, 1); }
    *word(get_write_ptr(0)) = sum;
    noc_async_write_page(0, y, get_write_ptr(0));
    noc_async_write_barrier();"""
    assert run(simple(reader, writer))[0, 0] == sum(range(70000))


def test_one_read_spans_the_consecutive_pages_of_a_bank():
    reader = """
    cb_reserve_back(0, 3);
    noc_async_read(get_noc_addr_from_bank_id<true>(5, x.get_bank_base_address()), get_write_ptr(0), 3 * 64);
    noc_async_read_barrier();
    cb_push_back(0, 3);"""
    arrays = {"x": rows("input", 36), "y": rows("output", 3)}
    assert (run(simple(reader, write_pages(3), arrays=arrays)) == numbered(36)[5::12]).all()


def test_tagged_reads_can_be_waited_for_one_at_a_time():
    reader = """
    cb_reserve_back(0, 4);
    uint32_t start = get_write_ptr(0);
    for (uint32_t page = 0; page < 4; ++page) {
        noc_async_read_set_trid(page + 1);
        noc_async_read_one_packet_set_state(x.get_noc_addr(page), 64);
        noc_async_read_one_packet_with_state_with_trid(x.get_bank_base_address(), 0, start + 64 * page, page + 1);
    }
    for (uint32_t page = 0; page < 4; ++page) {
        noc_async_read_barrier_with_trid(page + 1);
        cb_push_back(0, 1);
    }"""
    assert (run(simple(reader, write_pages(4))) == numbered()).all()


@pytest.mark.parametrize("target", TARGETS)
def test_multicast_handshake_through_the_object_wrappers(target):
    reader = """
    Noc noc;
    CircularBuffer cb(0);
    Semaphore<> ready(0), valid(1);
    auto at = [](int index) { return get_common_arg_val<uint32_t>(index); };
    for (uint32_t page = 0; page < 8; ++page) {
        cb.reserve_back(1);
        if (me == 0) {
            noc.async_read(x, cb, 64, {.page_id = page}, {});
            noc.async_read_barrier();
            ready.wait(8 - 1);
            ready.set(0);
            noc.async_write_multicast(
                use<CircularBuffer::AddrSelector::WRITE_PTR>(cb), cb, 64, 7, {},
                {.noc_x_start = at(2), .noc_y_start = at(3), .noc_x_end = at(4), .noc_y_end = at(5)}, true);
            valid.set(1);
            valid.set_multicast(noc, at(2), at(3), at(4), at(5), 7);
            noc.async_writes_flushed();
        } else {
            valid.set(0);
            ready.up(noc, at(2), at(3), 1);
            valid.wait(1);
        }
        cb.push_back(1);
    }
    noc.async_full_barrier();"""
    writer = """
    Noc noc;
    DataflowBuffer cb(0);
    for (uint32_t page = 0; page < 8; ++page) {
        cb.wait_front(1);
        noc.async_write(cb, y, cb.get_entry_size(), {}, {.page_id = me * 8 + page});
        noc.async_write_barrier();
        cb.pop_front(1);
    }"""
    executable = simple(
        reader,
        writer,
        rectangle(0, 0, 7, 0),
        semaphores=[Semaphore(0), Semaphore(1)],
        headers=["api/dataflow/dataflow_buffer.h", "api/dataflow/noc_semaphore.h"],
        extra=[NocXY((0, 0)), NocXY((7, 0))],
        arrays={"x": rows("input", 8), "y": rows("output", 64)},
        target=target,
    )
    assert (run(executable) == np.tile(numbered(8), (8, 1))).all()


def test_a_polling_loop_sees_an_increment_promptly():
    reader = """
    if (me) {
        noc_semaphore_inc(get_noc_addr(18, 18, get_semaphore(0)), me);
        noc_async_atomic_barrier();
        return;
    }
    while (*word(get_semaphore(0)) != 5 + 1 + 2 + 3) { invalidate_l1_cache(); }
    *word(get_write_ptr(0)) = *word(get_semaphore(0));
    noc_async_write_page(0, y, get_write_ptr(0));
    noc_async_write_barrier();"""
    executable = simple(reader, cores=rectangle(0, 0, 3, 0), semaphores=[Semaphore(0, initial=5)])
    assert run(executable)[0, 0] == 11
    assert executable.time(None).cycles < simple("return;").time(None).cycles + 1000


@pytest.mark.parametrize("memory", ["dram", "l1"])
def test_repeated_stages_get_their_index_and_keep_scratch_arrays(memory):
    copy = """
    for (uint32_t page = 0; page < 4; ++page) {
        noc_async_read_page(page, x, get_write_ptr(0));
        noc_async_read_barrier();
        *word(get_write_ptr(0)) += get_common_arg_val<uint32_t>(2) * 10 + get_common_arg_val<uint32_t>(3);
        noc_async_write_page(page, y, get_write_ptr(0));
        noc_async_write_barrier();
    }"""

    def stage(x, y, *extra):
        return Stage(x + y, [mover("reader", x=x, y=y, extra=extra)], [CircularBuffer(0, "uint32", 1, page_bytes=PAGE)])

    inner = Repeat("inner", 2, [stage("t", "t", Index("outer"), Index("inner"))])
    stages = [stage("x", "t", 0, 0), Repeat("outer", 3, [inner]), stage("t", "y", 0, 0)]
    arrays = {"x": rows("input"), "t": rows("scratch", memory=memory), "y": rows("output")}
    expected = numbered()
    expected[:, 0] += sum(10 * outer + inner for outer in range(3) for inner in range(2))
    assert (run(load({"reader.cpp": source(copy)}, stages, arrays)) == expected).all()


def test_an_l1_array_that_a_repeat_first_uses_lasts_from_pass_to_pass():
    body = """
    auto sum = word(x.get_bank_base_address());
    *sum = get_common_arg_val<uint32_t>(2) ? *sum + 1 : 10;
    noc_async_write_page(0, y, x.get_bank_base_address());
    noc_async_write_barrier();"""
    stages = [Repeat("pass", 3, [Stage("count", [mover("writer", x="t", extra=[Index("pass")])])])]
    arrays = {"x": rows("input"), "t": rows("scratch", memory="l1"), "y": rows("output")}
    assert run(load({"writer.cpp": source(body)}, stages, arrays))[0, 0] == 12


def test_a_buffer_lies_over_the_local_shard():
    sharding = {"shape": [4], "shard_shape": [2], "banks": [[0, 0, 1, 0]]}
    arrays = {"x": rows("input", memory="l1", sharding=sharding), "y": rows("output")}
    writer = """
    cb_wait_front(0, 2);
    for (uint32_t page = 0; page < 2; ++page) noc_async_write_page(2 * me + page, y, get_read_ptr(0) + 64 * page);
    noc_async_write_barrier();"""
    buffers = [CircularBuffer(0, "uint32", 2, page_bytes=PAGE, array="x")]
    assert (run(simple("cb_push_back(0, 2);", writer, [(0, 0), (1, 0)], buffers, arrays=arrays)) == numbered()).all()


def test_memory_that_nothing_wrote_is_poison_in_every_run():
    writer = """
    noc_async_write_page(0, y, get_write_ptr(1));
    noc_async_write_barrier();
    *word(get_write_ptr(1)) = 7;"""
    executable = simple(writer=writer)
    assert (run(executable)[0] == 0xFFFFFFFF).all()
    assert (run(executable)[0] == 0xFFFFFFFF).all()


SQUARE = """
#include "api/compute/compute_kernel_hw_startup.h"
#include "api/compute/eltwise_binary.h"
#include "api/compute/pack.h"
#include "api/dataflow/circular_buffer.h"
void kernel_main() {
    CircularBuffer in(0), out(16);
    compute_kernel_hw_startup(0, 0, 16);
    mul_init(0, 0);
    for (uint32_t tile = 0; tile < get_compile_time_arg_val(0); ++tile) {
        in.wait_front(1);
        out.reserve_back(1);
        tile_regs_acquire();
        mul_tiles(0, 0, 0, 0, 0);
        tile_regs_commit();
        tile_regs_wait();
        pack_tile(0, 16);
        tile_regs_release();
        in.pop_front(1);
        out.push_back(1);
    }
}
"""


def square(target="wormhole", compute=SQUARE):
    files = {"reader.cpp": source(read_pages(6)), "compute.cpp": compute, "writer.cpp": source(write_pages(6, 16))}
    kernels = [mover("reader"), Kernel("compute.cpp", "compute", ORIGIN, [6]), mover("writer")]
    stage = Stage("square", kernels, [CircularBuffer(0, "bfloat16", 2), CircularBuffer(16, "bfloat16", 2)])
    dtype = np.dtype(ml_dtypes.bfloat16)
    return load(
        files, [stage], {"x": ArrayInfo("input", (64, 96), dtype), "y": ArrayInfo("output", (64, 96), dtype)}, target
    )


@pytest.mark.parametrize("target", TARGETS)
def test_a_triple_computes(target):
    x = np.random.default_rng(0).integers(-15, 16, (64, 96)).astype(ml_dtypes.bfloat16)
    assert (run(square(target), x=x) == x * x).all()


def test_arguments_of_every_kind():
    body = """
    auto out = word(get_write_ptr(0));
    out[0] = get_named_compile_time_arg_val("width");
    out[1] = get_arg_val<int32_t>(0) < 0;
    out[2] = get_arg_val<float>(1) * 4;
    out[3] = word(get_arg_addr(2))[1];
    out[4] = get_arg_val<uint32_t>(2) == y.get_bank_base_address();
    out[5] = EXTRA + SHARED;
    out[6] = get_tile_size(0);
    out[7] = my_x[0] * 100 + my_y[0];
    noc_async_write_page(0, y, get_write_ptr(0));
    noc_async_write_barrier();"""
    arguments = [[-1, 0x3FC00000, Address("y"), 77]]
    kernel = mover(
        "writer", [(7, 2)], "a/w.cpp", named_args={"width": 9}, defines={"EXTRA": "4"}, runtime_args=arguments
    )
    files = {"a/w.cpp": source(body, "../shared.h"), "shared.h": "#define SHARED 30"}
    executable = load(files, [Stage("main", [kernel], [CircularBuffer(0, "bfp8_b", 1)])], target="blackhole")
    x, y = CHIPS["blackhole"].translated((7, 2))
    assert run(executable)[0, :8].tolist() == [9, 1, 6, 77, 1, 34, 1088, 100 * x + y]


def test_arguments_buffers_and_tensors_are_bound_by_name():
    text = """#include "experimental/kernel_args.h"
    void kernel_main() {
        const Noc noc;
        const auto x = TensorAccessor(tensor::source);
        const auto y = TensorAccessor(tensor::target);
        DataflowBuffer pages(dfb::pages);
        Scratchpad<uint32_t> spare(scratch::spare);
        constexpr uint32_t bytes = get_arg(args::bytes);
        noc.async_read(x, pages, bytes, {.page_id = get_arg(args::page)}, {});
        noc.async_read_barrier();
        for (uint32_t i = 0; i < bytes / 4; ++i) {
            spare[i] = pages.scoped_read_lock().get_ptr()[i] * get_arg(args::factor) + get_vararg(0);
        }
        noc.async_write(spare, y, bytes, {}, {.page_id = 0});
        noc.async_write_barrier();
    }"""
    names = Bindings(["page"], ["factor"], {"pages": 0}, {"spare": 1}, tensor={"source": "x", "target": "y"})
    arguments = {"named_args": {"bytes": PAGE}, "common_args": [3], "runtime_args": [[2, 5]]}
    buffers = [CircularBuffer(index, "uint32", 1, page_bytes=PAGE) for index in (0, 1)]
    stage = Stage("main", [Kernel("named.cpp", "reader", ORIGIN, bindings=names, **arguments)], buffers)
    np.testing.assert_array_equal(run(load({"named.cpp": text}, [stage]))[0], numbered()[2] * 3 + 5)


def test_a_shards_pages_leave_out_its_padding():
    sharding = {"shape": [3, 3], "shard_shape": [2, 2], "banks": [[0, 0, 1, 0]]}
    body = """
    const auto both = make_tensor_accessor_args_tuple<2, 0>();
    const auto accessors = std::tuple{TensorAccessor(std::get<0>(both), get_common_arg_val<uint32_t>(0)), y};
    const auto either = make_abstract_tensor_accessor_wrappers(accessors);
    uint32_t count = 0;
    for (uint32_t shard = 0; shard < 4; ++shard) for (const auto& page : x.shard_pages(shard)) {
        ASSERT(page.noc_addr() == either[0].get_noc_addr(page.page_id()));
        word(get_write_ptr(0))[count++] = page.page_id();
    }
    noc_async_write(get_write_ptr(0), either[1].get_noc_addr(0), 4 * count); noc_async_write_barrier();"""
    arrays = {"x": rows("input", 9, memory="l1", sharding=sharding), "y": rows("output")}
    assert run(simple(body, arrays=arrays))[0, :10].tolist() == [0, 1, 3, 4, 2, 5, 6, 7, 8, 0xFFFFFFFF]
