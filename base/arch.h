// What differs between processors. Each has the same names in a folder of its own.
#pragma once

#if defined(__x86_64__)
#include "base/arch/x86/memory.h"
#else
#error "base/arch/ has no folder for this processor"
#endif
