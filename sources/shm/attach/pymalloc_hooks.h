#pragma once

#include <vector>

#include "abi/injected.h"
#include "sources/shm/attach/hook_target.h"

namespace alloctrace::shm {

// Zeros if the target has no CPython that is known.
python_layout python_layout_of(const HookTarget& target);

// The pointers in CPython's tables (see struct pymalloc_table) as they are to be, with the hook of
// each set in `state`. None if another tool has wrapped the tables, since it would take the hooks
// out again unseen. All threads must be stopped.
std::vector<injected_jump> plan_pymalloc_hooks(const HookTarget& target, RuntimeAddress first_hook,
                                               injected_state& state);

}  // namespace alloctrace::shm
