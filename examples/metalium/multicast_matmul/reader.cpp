// The left operand travels along the rows of cores.
#include "share.h"

void kernel_main() { share<true, block, depth>(left, get_absolute_logical_y() * block * side, depth); }
