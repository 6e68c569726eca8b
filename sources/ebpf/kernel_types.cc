#include "sources/ebpf/kernel_types.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <sys/mman.h>

#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "abi/control.h"
#include "abi/deaths.h"
#include "base/c_handle.h"
#include "base/files.h"
#include "bpf/deaths.skel.h"
#include "bpf/tracer.skel.h"

namespace alloctrace::ebpf {
namespace {

using Btf = CHandle<btf, btf__free>;
using TypeNames = std::unordered_set<std::string_view>;

// Empty for a kind that relocations do not begin at. libbpf ignores a ___suffix.
std::string_view root_name(const btf* types, uint32_t id) {
  const btf_type* type = btf__type_by_id(types, id);
  if (!btf_is_composite(type) && !btf_is_any_enum(type) && !btf_is_typedef(type)) return {};
  const std::string_view name = btf__name_by_offset(types, type->name_off);
  return name.substr(0, name.find("___", 1));
}

// The named types and what they contain. Pointers' targets, which libbpf does not compare, and
// functions become void.
Btf excerpt_of(const btf* whole, const TypeNames& names) {
  std::vector<uint32_t> chosen{0};  // by new ID; 0 is void in both
  std::vector<uint32_t> new_ids(btf__type_cnt(whole));
  const auto choose = [&](uint32_t id) {
    if (id != 0 && new_ids[id] == 0 && !btf_is_func_proto(btf__type_by_id(whole, id))) {
      new_ids[id] = static_cast<uint32_t>(chosen.size());
      chosen.push_back(id);
    }
    return new_ids[id];
  };
  for (uint32_t id = 1; id < new_ids.size(); ++id) {
    const std::string_view name = root_name(whole, id);
    if (!name.empty() && names.contains(name)) choose(id);
  }

  Btf excerpt(btf__new_empty());
  for (uint32_t id = 1; excerpt && id < chosen.size(); ++id) {
    if (btf__add_type(excerpt.get(), whole, btf__type_by_id(whole, chosen[id])) < 0) return {};
    auto* type = const_cast<btf_type*>(btf__type_by_id(excerpt.get(), id));
    if (btf_is_composite(type)) {
      for (int i = 0; i < btf_vlen(type); ++i) {
        btf_members(type)[i].type = choose(btf_members(type)[i].type);
      }
    } else if (btf_is_array(type)) {
      btf_array(type)->type = choose(btf_array(type)->type);
      btf_array(type)->index_type = choose(btf_array(type)->index_type);
    } else if (btf_is_ptr(type)) {
      type->type = 0;
    } else if (btf_is_mod(type) || btf_is_typedef(type)) {
      type->type = choose(type->type);
    }
  }
  return excerpt;
}

// Nothing on any failure: libbpf then reads the whole, and reports what is wrong with it.
UniqueFd write_excerpt() {
  std::vector<CHandle<bpf_object, bpf_object__close>> objects;
  TypeNames names;
  for (const auto elf_bytes : {tracer_bpf__elf_bytes, deaths_bpf__elf_bytes}) {
    size_t size = 0;
    const void* elf = elf_bytes(&size);
    if (!objects.emplace_back(bpf_object__open_mem(elf, size, nullptr))) return {};
    const btf* own = bpf_object__btf(objects.back().get());
    for (uint32_t id = 1; id < btf__type_cnt(own); ++id) names.insert(root_name(own, id));
  }
  const Btf whole(btf__load_vmlinux_btf());
  const Btf excerpt = whole ? excerpt_of(whole.get(), names) : nullptr;
  uint32_t size = 0;
  const void* bytes = excerpt ? btf__raw_data(excerpt.get(), &size) : nullptr;
  UniqueFd file(memfd_create("kernel-types", MFD_CLOEXEC));
  if (bytes == nullptr || !file ||
      !write_all(file.get(), {static_cast<const char*>(bytes), size}, "kernel types")) {
    return {};
  }
  return file;
}

}  // namespace

const bpf_object_open_opts* fast_open_options() {
  static const UniqueFd file = write_excerpt();
  static const std::string path = path_of_fd(file.get());
  static const bpf_object_open_opts options{.sz = sizeof options, .btf_custom_path = path.c_str()};
  return file ? &options : nullptr;
}

}  // namespace alloctrace::ebpf
