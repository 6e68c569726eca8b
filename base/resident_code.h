#pragma once

namespace alloctrace {

// A host that is about to run out of memory first evicts every page of code, again and again, and
// a process would spend the moments that matter waiting for the disk. This locks the pages of the
// program and its libraries as they are used, so it reads nothing in. It does nothing where
// RLIMIT_MEMLOCK is too low.
void keep_code_resident();

}  // namespace alloctrace
