#pragma once
#include "accelc/common.h"

constexpr uint32_t INVALID = 0, VALID = 1;
