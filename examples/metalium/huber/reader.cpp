// The residuals are already in this core's shard.
#include "api/dataflow/dataflow_api.h"

void kernel_main() {
    cb_reserve_back(0, get_named_compile_time_arg_val("tiles"));
    cb_push_back(0, get_named_compile_time_arg_val("tiles"));
}
