#include "os/vdso.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/files.h"
#include "os/process.h"

namespace alloctrace::os {

Result<UniqueFd> copy_vdso(pid_t pid) {
  constexpr uint64_t kMaxVdsoBytes = uint64_t{1} << 20;
  AddressRange range;
  const Status listed = read_maps_entries(pid, [&](const MapsEntry& entry) {
    if (entry.path == "[vdso]") range = entry.range;
  });
  if (!listed) return fail(listed.error());
  const UniqueFd memory(open((process_folder(pid) + "/mem").c_str(), O_RDONLY | O_CLOEXEC));
  std::string image(std::min(range.bytes(), kMaxVdsoBytes), '\0');
  if (!memory ||
      pread(memory.get(), image.data(), image.size(), static_cast<off_t>(range.start.value)) < 0) {
    return fail_errno("cannot read it from the process's memory");
  }
  UniqueFd copy(memfd_create("vdso", MFD_CLOEXEC));
  if (!copy) return fail_errno("cannot copy it");
  if (auto written = write_all(copy.get(), image, "the vDSO's copy"); !written)
    return fail(written.error());
  return copy;
}

}  // namespace alloctrace::os
