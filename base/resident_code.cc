#include "base/resident_code.h"

#include <link.h>
#include <sys/mman.h>

#include <span>

namespace alloctrace {

void keep_code_resident() {
  const auto lock_segments = [](dl_phdr_info* file, size_t, void*) {
    for (const ElfW(Phdr) & segment : std::span(file->dlpi_phdr, file->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD) continue;
      mlock2(reinterpret_cast<void*>(file->dlpi_addr + segment.p_vaddr), segment.p_filesz,
             MLOCK_ONFAULT);
    }
    return 0;
  };
  dl_iterate_phdr(lock_segments, nullptr);
}

}  // namespace alloctrace
