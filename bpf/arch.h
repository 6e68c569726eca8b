// What differs between processors. Each has the same names in a folder of its own.
#pragma once

#if defined(__TARGET_ARCH_x86)
#include "bpf/arch/x86/registers.h"
#else
#error "bpf/arch/ has no folder for this processor"
#endif
