#include "sources/shm/attach/injected_file.h"

#include <elf.h>

#include <cstring>
#include <functional>

asm(".pushsection .rodata\n"
    "alloctrace_injected_start: .incbin \"" INJECTED_FILE
    "\"\n"
    "alloctrace_injected_end:\n"
    ".popsection\n");

extern "C" const char alloctrace_injected_start[], alloctrace_injected_end[];

namespace alloctrace::shm {

const InjectedFile& InjectedFile::get() {
  static const InjectedFile kFile = [] {
    InjectedFile file{
        {alloctrace_injected_start, reinterpret_cast<uintptr_t>(alloctrace_injected_end) -
                                        reinterpret_cast<uintptr_t>(alloctrace_injected_start)}};
    Elf64_Ehdr header{};
    std::memcpy(&header, file.bytes.data(), sizeof header);
    file.layout_offset = header.e_entry;
    std::memcpy(&file.layout, file.bytes.substr(header.e_entry).data(), sizeof file.layout);
    file.build = std::hash<std::string_view>()(file.bytes);
    return file;
  }();
  return kFile;
}

}  // namespace alloctrace::shm
