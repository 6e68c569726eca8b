#include "os/process_memory.h"

#include <elf.h>
#include <fcntl.h>

#include <cstring>
#include <map>

#include "os/proc_text.h"
#include "os/process.h"

namespace alloctrace::os {
namespace {

constexpr uint64_t kMostHeaders = 256;
constexpr uint64_t kMostDynamicBytes = 64 << 10;

template <class T>
std::vector<T> as_array_of(std::string_view bytes) {
  std::vector<T> array(bytes.size() / sizeof(T));
  if (!array.empty()) std::memcpy(array.data(), bytes.data(), array.size() * sizeof(T));
  return array;
}

}  // namespace

Result<ProcessMemory> ProcessMemory::open(pid_t pid) {
  UniqueFd file(::open((process_folder(pid) + "/mem").c_str(), O_RDWR | O_CLOEXEC));
  if (!file) return fail_errno("its memory cannot be opened");
  return ProcessMemory(std::move(file));
}

size_t ProcessMemory::read_into(RuntimeAddress address, void* place, size_t bytes) const {
  return static_cast<size_t>(
      std::max<ssize_t>(0, pread(file_.get(), place, bytes, static_cast<off_t>(address.value))));
}

std::string ProcessMemory::read(RuntimeAddress address, size_t bytes) const {
  std::string found(bytes, '\0');
  found.resize(read_into(address, found.data(), bytes));
  return found;
}

bool ProcessMemory::write(RuntimeAddress address, std::string_view bytes) const {
  return pwrite(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(address.value)) ==
         static_cast<ssize_t>(bytes.size());
}

RuntimeAddress find_loader_state(pid_t pid, const ProcessMemory& memory) {
  std::map<uint64_t, uint64_t> given;
  for (const auto& entry :
       as_array_of<Elf64_auxv_t>(read_proc_file(thread_with_memory(pid), "auxv")))
    given[entry.a_type] = entry.a_un.a_val;
  const uint64_t header_bytes = std::min(given[AT_PHNUM], kMostHeaders) * sizeof(Elf64_Phdr);
  std::map<uint32_t, Elf64_Phdr> headers;
  for (const auto& header : as_array_of<Elf64_Phdr>(memory.read({given[AT_PHDR]}, header_bytes)))
    headers[header.p_type] = header;
  if (!headers.contains(PT_PHDR)) return {};
  const Elf64_Phdr& dynamic = headers[PT_DYNAMIC];
  for (const auto& entry : as_array_of<Elf64_Dyn>(
           memory.read({given[AT_PHDR] - headers[PT_PHDR].p_vaddr + dynamic.p_vaddr},
                       std::min(dynamic.p_memsz, kMostDynamicBytes)))) {
    if (entry.d_tag == DT_DEBUG) return {entry.d_un.d_ptr};
  }
  return {};
}

}  // namespace alloctrace::os
