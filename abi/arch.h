// What differs between processors. Each has the same names in a folder of its own.
#pragma once

#if defined(__x86_64__) || defined(__TARGET_ARCH_x86)
#include "abi/arch/x86/addresses.h"
#include "abi/arch/x86/instructions.h"
#include "abi/arch/x86/registers.h"
#include "abi/arch/x86/stack_layout.h"
#include "abi/arch/x86/thread_descriptor.h"
#else
#error "abi/arch/ has no folder for this processor"
#endif
