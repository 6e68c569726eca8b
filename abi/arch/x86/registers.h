#pragma once

// The registers that a USDT argument can name: the first words of the kernel's pt_regs.
enum { USDT_REGISTERS = 20 };

// What the kernel writes over the first byte of a probed instruction.
enum { BREAKPOINT_BYTE = 0xcc };

enum { NATIVE_ELF_MACHINE = 62 };  // EM_X86_64
