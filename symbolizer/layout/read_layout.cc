#include "symbolizer/layout/read_layout.h"

#include <elfutils/libdwfl.h>

#include "base/unique_fd.h"

namespace alloctrace::symbolizer {
namespace {

constexpr size_t kMaxSectionNameBytes = 256;

Status ask_libdwfl(int fd, ElfLayout& layout) {
  static const Dwfl_Callbacks kNoCallbacks{};
  const CHandle<Dwfl, dwfl_end> dwfl(dwfl_begin(&kNoCallbacks));
  UniqueFd copy(dup(fd));
  if (!copy) return fail_errno("cannot duplicate the file's descriptor");
  Dwfl_Module* module =
      dwfl ? dwfl_report_elf(dwfl.get(), "", "", copy.get(), 0, /*add_p_vaddr=*/true) : nullptr;
  if (module == nullptr) {
    return fail(ErrorKind::kInvalid, "libdwfl refuses the file: {}", dwfl_errmsg(-1));
  }
  copy.release();  // the module owns it now
  dwfl_module_info(module, nullptr, &layout.dwfl_start.value, &layout.dwfl_end.value, nullptr,
                   nullptr, nullptr, nullptr);
  return {};
}

bool takes_memory(const GElf_Shdr& header) {
  // .tbss has an address, but each thread's copy is elsewhere.
  const bool is_thread_bss = header.sh_type == SHT_NOBITS && (header.sh_flags & SHF_TLS) != 0;
  return (header.sh_flags & SHF_ALLOC) != 0 && header.sh_size > 0 && !is_thread_bss;
}

}  // namespace

Result<ElfLayout> read_layout(const ElfFile& file, int fd) {
  ElfLayout layout{.build_id = file.build_id(),
                   .is_fixed = file.header().e_type == ET_EXEC,
                   .segments = file.segments()};
  for (const auto& [name, header, handle] : file.sections()) {
    if (!takes_memory(header)) continue;
    layout.sections.push_back({std::string(name.substr(0, kMaxSectionNameBytes)),
                               {header.sh_addr},
                               header.sh_size,
                               header.sh_type != SHT_NOBITS,
                               {header.sh_offset}});
  }
  if (auto asked = ask_libdwfl(fd, layout); !asked) return fail(asked.error());
  return layout;
}

}  // namespace alloctrace::symbolizer
