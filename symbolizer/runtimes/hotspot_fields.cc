#include "symbolizer/runtimes/hotspot_fields.h"

#include <algorithm>

namespace alloctrace::symbolizer {
namespace {

struct VmField {
  uint64_t HotSpotFields::*field;
  const char* name;
  int since = kOldestHotSpot;
  int until = kNewestHotSpot;
  uint64_t plus = 0;
};

using Vm = HotSpotFields;

// Of two rows for a field, the first that the JVM has counts.
constexpr VmField kVmFields[] = {
    {&Vm::code_start, "CodeCache::_low_bound"},
    {&Vm::code_end, "CodeCache::_high_bound"},
    {&Vm::heaps, "CodeCache::_heaps"},
    {&Vm::interpreter, "AbstractInterpreter::_code"},
    {&Vm::call_stub_return, kCallStubReturn},
    {&Vm::threads, "Threads::_number_of_threads"},
    {&Vm::flags, "JVMFlag::flags"},
    {&Vm::flag_count, "JVMFlag::numFlags"},

    {&Vm::array_length, "GrowableArrayBase::_len"},
    {&Vm::array_length, "GenericGrowableArray::_len"},
    {&Vm::array_data, "GrowableArray<int>::_data"},
    {&Vm::heap_memory, "CodeHeap::_memory"},
    {&Vm::heap_segment_map, "CodeHeap::_segmap"},
    {&Vm::heap_segment_bits, "CodeHeap::_log2_segment_size"},
    {&Vm::space_start, "VirtualSpace::_low_boundary"},
    {&Vm::space_end, "VirtualSpace::_high_boundary"},
    {&Vm::block_bytes, "HeapBlock"},
    {&Vm::block_used, "HeapBlock::Header::_used"},
    {&Vm::queue_buffer, "StubQueue::_stub_buffer"},
    {&Vm::queue_limit, "StubQueue::_buffer_limit"},
    {&Vm::queue_end, "StubQueue::_queue_end"},
    {&Vm::codelet_size, "InterpreterCodelet::_size"},
    {&Vm::codelet_bytecode, "InterpreterCodelet::_bytecode"},
    {&Vm::flag_bytes, "JVMFlag"},
    {&Vm::flag_name, "JVMFlag::_name"},
    {&Vm::flag_address, "JVMFlag::_addr"},

    {&Vm::blob_frame_words, "CodeBlob::_frame_size"},
    {&Vm::blob_frame_complete, "CodeBlob::_frame_complete_offset"},
    {&Vm::blob_code, "CodeBlob::_code_begin", 11, 22},
    {&Vm::blob_code, "CodeBlob::_code_offset", 23},
    // Before blobs had kinds, the size of the header told them apart.
    {&Vm::blob_kind, "CodeBlob::_header_size", 11, 22},
    {&Vm::kind_of_nmethod, "nmethod", 11, 22},
    {&Vm::blob_kind, "CodeBlob::_kind", 23},
    {&Vm::kind_of_nmethod, "CodeBlobKind::Nmethod", 23},
    {&Vm::kind_of_upcall, "CodeBlobKind::Upcall", 23},
    {&Vm::blob_mutable_data, "CodeBlob::_mutable_data", 23},
    {&Vm::blob_relocation_size, "CodeBlob::_relocation_size", 23},

    {&Vm::nmethod_method, "CompiledMethod::_method", 11, 22},
    {&Vm::nmethod_method, "nmethod::_method", 23},
    {&Vm::nmethod_compile_id, "nmethod::_compile_id"},
    {&Vm::nmethod_stubs, "nmethod::_stub_offset"},
    {&Vm::nmethod_original_pc, "nmethod::_orig_pc_offset"},
    {&Vm::nmethod_immutable_data, "nmethod::_immutable_data", 23},
    {&Vm::nmethod_pcs, "nmethod::_scopes_pcs_offset"},
    {&Vm::nmethod_pcs_end, "nmethod::_dependencies_offset", 11, 22},
    {&Vm::nmethod_pcs_end, "nmethod::_scopes_data_offset", 23},
    {&Vm::nmethod_scopes, "CompiledMethod::_scopes_data_begin", 11, 22},
    {&Vm::nmethod_scopes, "nmethod::_scopes_data_offset", 23},
    {&Vm::nmethod_metadata, "nmethod::_metadata_offset", 11, 22},
    {&Vm::pc_bytes, "PcDesc"},
    {&Vm::pc_offset, "PcDesc::_pc_offset"},
    {&Vm::pc_scope, "PcDesc::_scope_decode_offset"},

    {&Vm::method_const, "Method::_constMethod"},
    {&Vm::const_bytes, "ConstMethod"},
    {&Vm::const_pool, "ConstMethod::_constants"},
    {&Vm::const_size, "ConstMethod::_constMethod_size"},
    {&Vm::const_flags, "ConstMethod::_flags", 11, 20},
    {&Vm::const_flags, "ConstMethod::_flags._flags", 21},
    {&Vm::has_lines, "ConstMethod::_has_linenumber_table", 11, 20},
    {&Vm::has_lines, "ConstMethodFlags::_misc_has_linenumber_table", 21},
    {&Vm::const_code_size, "ConstMethod::_code_size"},
    {&Vm::const_name, "ConstMethod::_name_index"},
    {&Vm::pool_bytes, "ConstantPool"},
    {&Vm::pool_length, "ConstantPool::_length"},
    {&Vm::pool_class, "ConstantPool::_pool_holder"},
    {&Vm::pool_source_file, "ConstantPool::_source_file_name_index", 15},
    {&Vm::class_source_file, "InstanceKlass::_source_file_name_index", 11, 14},
    {&Vm::class_name, "Klass::_name"},
    {&Vm::symbol_length, "Symbol::_length"},
    {&Vm::symbol_text, "Symbol::_body"},
    {&Vm::symbol_hash, "Symbol::_identity_hash"},
    {.field = &Vm::symbol_hash, .name = "Symbol::_hash_and_refcount", .plus = 2},

    {&Vm::sender_words, "frame::interpreter_frame_sender_sp_offset"},
    {&Vm::last_sp_words, "frame::interpreter_frame_last_sp_offset"},
};

}  // namespace

Result<HotSpotFields> find_hotspot_fields(const TargetMemory& memory, const VmStructs& structs) {
  HotSpotFields fields{};
  if (const auto major = structs.find("Abstract_VM_Version::_vm_major_version");
      major != structs.end()) {
    fields.version = memory.value<int32_t>(major->second);
  }
  if (fields.version < kOldestHotSpot || fields.version > kNewestHotSpot) {
    return fail(ErrorKind::kUnsupported, "only versions {} to {} are known", kOldestHotSpot,
                kNewestHotSpot);
  }
  for (const VmField& wanted : kVmFields) {
    if (fields.version < wanted.since || fields.version > wanted.until) continue;
    const VmField* row = std::ranges::find_if(kVmFields, [&](const VmField& one) {
      return one.field == wanted.field && fields.version >= one.since &&
             fields.version <= one.until && structs.contains(one.name);
    });
    if (row == std::end(kVmFields)) {
      return fail(ErrorKind::kUnsupported, "this build of version {} does not describe {}",
                  fields.version, wanted.name);
    }
    fields.*row->field = structs.at(row->name) + row->plus;
  }
  return fields;
}

}  // namespace alloctrace::symbolizer
