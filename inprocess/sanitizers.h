// Letting AddressSanitizer's shared runtime start behind this library.
#pragma once

// Call it once the runtime has started, which is before any library's constructor runs.
void restore_library_name(void);
