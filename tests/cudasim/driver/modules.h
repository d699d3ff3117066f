#pragma once

#include "driver.h"

// The path, without a suffix, of the files about a cubin: .cu, .options, .log and .ptx.
std::string filed_as(const void* cubin);
