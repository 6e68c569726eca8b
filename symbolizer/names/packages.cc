#include "symbolizer/names/packages.h"

#include <dirent.h>

#include <algorithm>
#include <cstring>
#include <string_view>

#include "base/c_handle.h"
#include "base/deleted_path.h"
#include "base/files.h"
#include "base/text.h"
#include "symbolizer/names/safe_open.h"

namespace alloctrace::symbolizer::names {
namespace {

constexpr std::string_view kListDir = "/var/lib/dpkg/info/";
constexpr size_t kMaxEntries = 200'000;
constexpr size_t kMaxListBytes = size_t{16} << 20;
constexpr size_t kMaxTotalBytes = size_t{256} << 20;

struct Wanted {
  size_t index;
  std::string line;  // "/lib/x.so\n", which a list may have with "/usr" before it or without
};

// A search for a file that no package owns reads every list, so the user's own are not searched
// for.
bool may_be_packaged(std::string_view path) {
  if (path.starts_with("/usr/local/")) return false;
  return path.starts_with("/usr/") || path.starts_with("/lib") || path.starts_with("/bin/") ||
         path.starts_with("/sbin/") || path.starts_with("/opt/");
}

bool lists(std::string_view list, std::string_view line) {
  for (size_t from = 0;;) {
    const void* found = memmem(list.data() + from, list.size() - from, line.data(), line.size());
    if (found == nullptr) return false;
    from = static_cast<const char*>(found) - list.data();
    const std::string_view before = list.substr(0, from++);
    if (before.empty() || before.ends_with('\n') || before.ends_with("\n/usr")) return true;
  }
}

// From "name.list" or "name:architecture.list". The user will be told to type it.
std::string package_of(std::string_view list_name) {
  if (!list_name.ends_with(".list")) return {};
  list_name.remove_suffix(5);
  const std::string_view name = list_name.substr(0, list_name.find(':'));
  const bool is_valid =
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+-.") == std::string_view::npos;
  return is_valid && !name.starts_with('-') ? std::string(name) : "";
}

// A package is mostly named like its files, so the likeliest lists come first.
std::vector<std::pair<size_t, std::string>> list_names(int root_fd,
                                                       const std::vector<Wanted>& wanted) {
  std::vector<std::pair<size_t, std::string>> names;
  UniqueFd fd = open_directory(root_fd, std::string(kListDir));
  const CHandle<DIR, closedir> directory(fd ? fdopendir(fd.get()) : nullptr);
  if (!directory) return names;
  fd.release();
  for (size_t count = 0; count < kMaxEntries; ++count) {
    const dirent* entry = readdir(directory.get());
    if (entry == nullptr) break;
    const std::string_view name = entry->d_name;
    if (package_of(name).empty()) continue;
    size_t common_prefix = 0;
    for (const Wanted& file : wanted) {
      const size_t shared = std::ranges::mismatch(name, base_name(file.line)).in1 - name.begin();
      common_prefix = std::max(common_prefix, shared);
    }
    names.emplace_back(common_prefix, name);
  }
  std::ranges::sort(names, std::greater());
  return names;
}

}  // namespace

std::vector<std::string> owning_packages(int root_fd, const std::vector<std::string>& paths) {
  std::vector<std::string> packages(paths.size());
  std::vector<Wanted> wanted;
  for (size_t i = 0; i < paths.size(); ++i) {
    std::string_view path = paths[i];
    if (!may_be_packaged(path)) continue;
    if (path.starts_with("/usr/")) path.remove_prefix(4);
    wanted.push_back({i, std::string(without_deleted_mark(path)) + "\n"});
  }
  if (wanted.empty()) return packages;

  size_t total_bytes = 0;
  for (const auto& entry : list_names(root_fd, wanted)) {
    const std::string& name = entry.second;
    const UniqueFd fd = open_stored_file(root_fd, std::string(kListDir) + name);
    if (!fd) continue;
    const auto list = read_all(fd.get(), kMaxListBytes, name);
    total_bytes += list ? list->size() : kMaxListBytes;
    std::erase_if(wanted, [&](const Wanted& file) {
      if (!list || !lists(*list, file.line)) return false;
      packages[file.index] = package_of(name);
      return true;
    });
    if (wanted.empty() || total_bytes > kMaxTotalBytes) break;
  }
  return packages;
}

}  // namespace alloctrace::symbolizer::names
