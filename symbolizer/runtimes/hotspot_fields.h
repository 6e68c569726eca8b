// What is needed of a JVM's tables, whatever its version calls it.
#pragma once

#include "symbolizer/runtimes/hotspot_structs.h"

namespace alloctrace::symbolizer {

inline constexpr int kOldestHotSpot = 11;
inline constexpr int kNewestHotSpot = 25;
inline constexpr const char* kCallStubReturn = "StubRoutines::_call_stub_return_address";

// hotspot_fields.cc has the JVM's name for each. Those that a version lacks are 0.
struct HotSpotFields {
  int version = 0;

  // Addresses of variables.
  uint64_t code_start, code_end, heaps, interpreter, call_stub_return, threads, flags, flag_count;

  // Offsets, and the sizes of types.
  uint64_t array_length, array_data;
  uint64_t heap_memory, heap_segment_map, heap_segment_bits, space_start, space_end;
  uint64_t block_bytes, block_used;
  uint64_t queue_buffer, queue_limit, queue_end, codelet_size, codelet_bytecode;
  uint64_t flag_bytes, flag_name, flag_address;
  uint64_t blob_frame_words, blob_frame_complete, blob_code, blob_kind;
  uint64_t blob_mutable_data, blob_relocation_size;
  uint64_t nmethod_method, nmethod_compile_id, nmethod_stubs, nmethod_original_pc;
  uint64_t nmethod_immutable_data, nmethod_pcs, nmethod_pcs_end, nmethod_scopes, nmethod_metadata;
  uint64_t pc_bytes, pc_offset, pc_scope;
  uint64_t method_const;
  uint64_t const_bytes, const_pool, const_size, const_flags, const_code_size, const_name;
  uint64_t pool_bytes, pool_length, pool_class, pool_source_file;
  uint64_t class_name, class_source_file;
  uint64_t symbol_length, symbol_text, symbol_hash;

  // Values.
  uint64_t kind_of_nmethod, kind_of_upcall, has_lines, sender_words, last_sp_words;

  // From 23 on, a blob says what kind it is and has offsets for pointers, and an nmethod's tables
  // lie outside the code cache.
  bool has_compact_blobs() const { return version >= 23; }
};

// An error says why its frames cannot be read, as a clause.
Result<HotSpotFields> find_hotspot_fields(const TargetMemory& memory, const VmStructs& structs);

}  // namespace alloctrace::symbolizer
