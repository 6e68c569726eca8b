#pragma once

// The registers that a USDT argument can name: the first words of the kernel's pt_regs.
enum { USDT_REGISTERS = 20 };
