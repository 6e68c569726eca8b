#pragma once

// The only nop that every supported kernel emulates, rather than single-steps.
#define USDT_NOP "nop"
