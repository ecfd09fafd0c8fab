// What every kernel can use. Each tt_ function is a call into the emulator, and the ACCELC_ macros come from isa.py.
#pragma once
#include <cstdint>

#pragma clang diagnostic ignored "-Wmissing-template-arg-list-after-template-kw"  // GCC allows it

using size_t = __SIZE_TYPE__;
using uint = unsigned int;
namespace std {
using size_t = __SIZE_TYPE__;
}

#define FORCE_INLINE inline __attribute__((always_inline, nodebug))
#define ALWI FORCE_INLINE
#define tt_l1_ptr
#define tt_reg_ptr
#define UNPACK(...) __VA_ARGS__
#define MATH(...) __VA_ARGS__
#define PACK(...) __VA_ARGS__
#define WAYPOINT(name)
#define WATCHER_RING_BUFFER_PUSH(value)
#define DeviceZoneScopedN(name)

// A string that stays on the host, and so takes none of the kernel's memory.
#define ACCELC_HOST_TEXT(text)                                             \
    ([]() __attribute__((always_inline, nodebug)) {                        \
        __attribute__((section(".host"))) static const char kept[] = text; \
        return kept;                                                       \
    }())
#define ASSERT(condition, ...) tt_fail(ACCELC_HOST_TEXT("fails ASSERT(" #condition ")"), bool(condition))

extern "C" {
uint32_t tt_argument(uint32_t index, bool common);
uint32_t tt_argument_address(uint32_t index, bool common);
__attribute__((const)) uint32_t tt_position();
uint32_t tt_buffer_property(uint32_t buffer, uint32_t which);
bool tt_buffer_has(uint32_t buffer, uint32_t pages, bool space);
void tt_reserve(uint32_t buffer, uint32_t pages);
void tt_push(uint32_t buffer, uint32_t pages);
void tt_wait(uint32_t buffer, uint32_t pages);
void tt_pop(uint32_t buffer, uint32_t pages);
void tt_print(uint32_t kind, uint64_t value);
void tt_fail(const char* message, bool unless);
void tt_delay(uint32_t cycles);
uint32_t tt_expect(uint32_t value, uint32_t usual);
}

// A timing without arrays takes the usual value.
#define __builtin_expect(value, usual) (__builtin_is_constant_evaluated() ? (value) : tt_expect(value, usual))

enum class DataFormat : uint8_t {
    Float32 = 0, Float16 = 1, Bfp8 = 2, Bfp4 = 3, Tf32 = 4, Float16_b = 5, Bfp8_b = 6, Bfp4_b = 7, Int32 = 8,
    UInt16 = 9, Lf8 = 10, Bfp2 = 11, Int8 = 14, Bfp2_b = 15, UInt32 = 24, UInt8 = 30, Invalid = 255,
};

namespace tt {
using ::DataFormat;
enum CBIndex : uint8_t {
    c_0, c_1, c_2, c_3, c_4, c_5, c_6, c_7, c_8, c_9, c_10, c_11, c_12, c_13, c_14, c_15,
    c_16, c_17, c_18, c_19, c_20, c_21, c_22, c_23, c_24, c_25, c_26, c_27, c_28, c_29, c_30, c_31,
    c_32, c_33, c_34, c_35, c_36, c_37, c_38, c_39, c_40, c_41, c_42, c_43, c_44, c_45, c_46, c_47,
    c_48, c_49, c_50, c_51, c_52, c_53, c_54, c_55, c_56, c_57, c_58, c_59, c_60, c_61, c_62, c_63,
};
namespace constants {
constexpr uint32_t TILE_HEIGHT = 32, TILE_WIDTH = 32, TILE_HW = 1024, FACE_HEIGHT = 16, FACE_WIDTH = 16, FACE_HW = 256;
}
}  // namespace tt

enum class ProgrammableCoreType { TENSIX, ACTIVE_ETH, IDLE_ETH };

namespace accelc {
constexpr uint32_t compile_arguments[] = {ACCELC_COMPILE_ARGUMENTS 0};
constexpr DataFormat buffer_formats[64] = {ACCELC_BUFFER_FORMATS};

struct NamedArgument {
    const char* name;
    uint32_t value;
};
constexpr NamedArgument named_arguments[] = {ACCELC_NAMED_ARGUMENTS{nullptr, 0}};
uint32_t there_is_no_compile_time_argument_of_this_name();

// A table whose entries are all alike.
struct Uniform {
    uint32_t value;
    FORCE_INLINE constexpr uint32_t operator[](uint32_t) const { return value; }
};

template <uint32_t index>
FORCE_INLINE constexpr uint32_t compile_argument() {
    static_assert(index + 1 < sizeof(compile_arguments) / 4, "program.json gives too few compile_args");
    return compile_arguments[index];
}

template <typename T>
FORCE_INLINE T from_word(uint32_t word) {
    static_assert(sizeof(T) == 4, "an argument is 4 bytes");
    return __builtin_bit_cast(T, word);
}
}  // namespace accelc

constexpr auto& kernel_compile_time_args = accelc::compile_arguments;
#define get_compile_time_arg_val(index) accelc::compile_argument<(index)>()

consteval uint32_t get_named_compile_time_arg_val(const char* name) {
    for (auto& argument : accelc::named_arguments) {
        if (argument.name && !__builtin_strcmp(argument.name, name)) {
            return argument.value;
        }
    }
    return accelc::there_is_no_compile_time_argument_of_this_name();
}

template <typename T>
FORCE_INLINE T get_arg_val(int index) { return accelc::from_word<T>(tt_argument(index, false)); }
template <typename T>
FORCE_INLINE T get_common_arg_val(int index) { return accelc::from_word<T>(tt_argument(index, true)); }
FORCE_INLINE uintptr_t get_arg_addr(int index) { return tt_argument_address(index, false); }
FORCE_INLINE uintptr_t get_common_arg_addr(int index) { return tt_argument_address(index, true); }

FORCE_INLINE uint8_t get_absolute_logical_x() { return tt_position(); }
FORCE_INLINE uint8_t get_absolute_logical_y() { return tt_position() >> 8; }
FORCE_INLINE uint8_t get_relative_logical_x() { return get_absolute_logical_x(); }
FORCE_INLINE uint8_t get_relative_logical_y() { return get_absolute_logical_y(); }

FORCE_INLINE void cb_reserve_back(uint32_t cb, uint32_t pages) { tt_reserve(cb, pages); }
FORCE_INLINE void cb_push_back(uint32_t cb, uint32_t pages) { tt_push(cb, pages); }
FORCE_INLINE void cb_wait_front(uint32_t cb, uint32_t pages) { tt_wait(cb, pages); }
FORCE_INLINE void cb_pop_front(uint32_t cb, uint32_t pages) { tt_pop(cb, pages); }

FORCE_INLINE constexpr DataFormat get_dataformat(uint32_t cb) { return accelc::buffer_formats[cb]; }
constexpr accelc::Uniform unpack_tile_r_dim{32}, unpack_tile_c_dim{32}, unpack_tile_face_r_dim{16};
constexpr accelc::Uniform unpack_tile_num_faces{4}, unpack_num_faces_r_dim{2}, unpack_num_faces_c_dim{2};
FORCE_INLINE constexpr uint32_t get_tile_hw(uint32_t) { return tt::constants::TILE_HW; }
FORCE_INLINE constexpr uint32_t get_tile_num_faces(uint32_t) { return 4; }
FORCE_INLINE constexpr int32_t get_tile_size(uint32_t cb) {
    constexpr uint16_t sizes[64] = {ACCELC_TILE_SIZES};
    return sizes[cb];
}

FORCE_INLINE uint32_t get_tile_address(uint32_t cb, uint32_t tile) {
    return tt_buffer_property(cb, ACCELC_READ_POINTER) + tile * tt_buffer_property(cb, ACCELC_PAGE_BYTES);
}
FORCE_INLINE uint32_t read_tile_value(uint32_t cb, uint32_t tile, uint32_t word) {
    return reinterpret_cast<volatile uint32_t*>(get_tile_address(cb, tile))[word];
}

FORCE_INLINE constexpr uint32_t align(uint32_t value, uint32_t unit) { return (value + unit - 1) / unit * unit; }
FORCE_INLINE constexpr uint32_t align_power_of_2(uint32_t value, uint32_t unit) { return (value + unit - 1) & -unit; }
FORCE_INLINE constexpr bool is_power_of_2(uint32_t value) { return value && !(value & (value - 1)); }
FORCE_INLINE void invalidate_l1_cache() { asm volatile("" ::: "memory"); }
FORCE_INLINE void riscv_wait(uint32_t cycles) { tt_delay(cycles); }

void kernel_main();
