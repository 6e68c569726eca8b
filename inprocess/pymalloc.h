// CPython's allocator for small objects; see struct pymalloc_table.
#pragma once

#include <stdbool.h>

#pragma GCC visibility push(hidden)

bool has_pymalloc(void);

// Puts the recorder's or the sampler's hooks into its tables. PYTHONMALLOC and `-X dev` have Python
// fill those anew, which takes the hooks out before their first call.
void hook_pymalloc(void);

#pragma GCC visibility pop
