// The Huber loss of each residual, as one SFPI function: a tile is loaded and stored once, not once an operation.
#include "api/compute/common.h"
#include "api/compute/tile_move_copy.h"

#ifdef TRISC_MATH
#include "llk_math_eltwise_unary_sfpu_macros.h"

// Two rows at a time, so that one's multiply-add runs while the other's result is on its way.
inline void huber_face(uint32_t threshold_bits) {
    using namespace sfpi;
    const vFloat threshold = as<vFloat>(vUInt(threshold_bits));
    const vFloat offset = threshold * threshold * -0.5f;
#pragma GCC unroll 4
    for (int row = 0; row < 8; row += 2) {
        vFloat even = dst_reg[0], odd = dst_reg[1];
        even = abs(even);
        odd = abs(odd);
        vFloat even_loss = even * even, odd_loss = odd * odd;
        even_loss *= 0.5f;
        odd_loss *= 0.5f;
        v_if(even > threshold) { even_loss = even * threshold + offset; }
        v_endif;
        v_if(odd > threshold) { odd_loss = odd * threshold + offset; }
        v_endif;
        dst_reg[0] = convert<vFloat16b>(even_loss, RoundMode::Nearest);  // a store alone would truncate
        dst_reg[1] = convert<vFloat16b>(odd_loss, RoundMode::Nearest);
        dst_reg += 2;
    }
}
#endif

void kernel_main() {
    constexpr uint32_t residuals = 0, out = 16, tiles = get_named_compile_time_arg_val("tiles");
    compute_kernel_hw_startup(residuals, out);
    copy_init(residuals);
    MATH((SFPU_UNARY_INIT(unused)));

    cb_wait_front(residuals, tiles);
    cb_reserve_back(out, tiles);
    for (uint32_t tile = 0; tile < tiles; ++tile) {
        tile_regs_acquire();
        copy_tile(residuals, tile, 0);
        MATH((_llk_math_eltwise_unary_sfpu_params_(huber_face, 0, VectorMode::RC, get_common_arg_val<uint32_t>(0))));
        tile_regs_commit();
        tile_regs_wait();
        pack_tile(0, out);
        tile_regs_release();
    }
    cb_push_back(out, tiles);
}
