#include <cpuid.h>

#include "os/proc_text.h"
#include "os/self.h"

namespace alloctrace::os {

// The kernel shows that line only if it was built with them.
bool has_shadow_stacks() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_SHSTK) != 0 &&
         Fields(read_proc_file("/proc/self/status")).find("x86_Thread_features");
}

uint64_t read_ticks() { return __builtin_ia32_rdtsc(); }

}  // namespace alloctrace::os
