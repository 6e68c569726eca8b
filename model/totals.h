#pragma once

#include <cstdint>

#include "model/block.h"

namespace alloctrace::model {

// What only ever adds up in the life of a ledger, whatever becomes of its views.
struct Totals {
  Amount allocated;
  uint64_t failures = 0;
  uint64_t lost_blocks = 0;
};

}  // namespace alloctrace::model
