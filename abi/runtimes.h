// Frames of Python, Java and JavaScript, which a native walk cannot tell apart.
//
// The tracer says where a process's runtime keeps its state (runtime_layouts). BPF and the recorder
// then take the same steps (abi/runtimes/), and send a runtime_frame beside the native stack for
// each call. engine/runtimes/ merges the two, and symbolizer/runtimes/ finds the names:
//
//   native stack                runtime frames             merged
//   malloc                                                 malloc
//   zlib_compress                                          zlib_compress
//   _PyEval_EvalFrameDefault    PYTHON_FRAME  code 7, +24  pack     app.py:12
//                               PYTHON_ENTRY  code 3, +80  <module> app.py:30
//
// The process can forge all of it, so the tracer trusts none.
#pragma once

#include "abi/types.h"

enum { MAX_RUNTIME_FRAMES = 220 };

enum runtime_frame_kind {
  //                   object                   position
  RUNTIME_STUB = 1,  // generated code that tells the user nothing
  JAVA_INTERPRETED,  // a Method                the low half of its bytecode pointer, or 0
  JAVA_COMPILED,     // an nmethod              the offset of its instruction in that
  JAVASCRIPT_FRAME,  // a SharedFunctionInfo    what may be its bytecode offset
  // These follow all others, and belong to the frames of the interpreter's loop in turn.
  PYTHON_FRAME,  //     python_code.identity    the offset of its instruction
  PYTHON_ENTRY,  //     the same for the last of a loop's frames; the object may be 0
};

struct runtime_frame {
  __u64 object;  // 48 bits
  __u32 position;
  __u16 version;  // tells the object from earlier ones at its address
  __u8 depth;     // of the native frame that it stands for
  __u8 kind;
};

struct code_range {
  __u64 start, bytes;
};

SHARED_INLINE int is_in_range(struct code_range range, __u64 pc) {
  return pc - range.start < range.bytes;
}

// Each __u16 is the offset of a field. Those that a version lacks are 0.
struct python_layout {
  struct code_range loop[2];  // _PyEval_EvalFrameDefault and its cold part
  __u64 interpreters;         // where the list of them begins
  // PyGILState_GetThisThreadState and Py_IsFinalizing, which only the recorder calls.
  __u64 get_thread_state, is_finalizing;
  __u16 interpreter_next, interpreter_threads;
  __u16 thread_next, thread_id, thread_frame;
  __u16 thread_cframe;  // if there is one, thread_frame is in that
  __u16 frame_previous, frame_code, frame_instruction, frame_is_entry, frame_owner;
  __u16 code_first_line, code_name, code_file, code_lines, code_bytecode, code_first_traceable;
  __u16 ascii_text, wide_text;
  __u16 instruction_bytes;  // the unit of frame_instruction, where that is no pointer
};

// A code object may be gone by the time that the tracer could read it, so each is described when it
// is first met: this header, and then its three parts.
enum python_code_part { PYTHON_NAME, PYTHON_FILE, PYTHON_LINES, PYTHON_PARTS };
enum { MAX_PYTHON_TEXT_BYTES = 4096, MAX_PYTHON_LINES_BYTES = 1 << 20 };

struct python_code {
  __u64 identity;
  __u32 first_line;
  __u32 bytes[PYTHON_PARTS];
  __u32 character_bytes[2];  // of the name and the file
};

enum {
  MAX_DESCRIPTION_BYTES =
      sizeof(struct python_code) + 2 * MAX_PYTHON_TEXT_BYTES + MAX_PYTHON_LINES_BYTES
};

enum { HOTSPOT_CODE_HEAPS = 3 };

struct hotspot_heap {
  struct code_range code;
  __u64 segment_map;
};

// As above. A `_bytes` field is the width of the one that it is named after.
struct hotspot_layout {
  struct code_range code;  // all its heaps
  struct hotspot_heap heaps[HOTSPOT_CODE_HEAPS];
  struct code_range interpreter;
  __u64 call_stub_return;  // where Java code returns to its native caller
  __u16 segment_bits, block_header_bytes;
  __u16 blob_frame_words, blob_frame_complete;
  __u16 blob_code, blob_code_bytes;  // a pointer, or an offset from the blob
  __u16 blob_kind, blob_kind_bytes;
  __u16 kind_of_nmethod, kind_of_upcall;  // values of that
  __u16 nmethod_compile_id, nmethod_stubs, nmethod_original_pc;
  // From a Method to its ConstMethod, its constant pool, its class, and the name of that.
  __u16 method_const, const_pool, pool_class, class_name;
  __u16 const_shape, symbol_hash;                               // see java_method_version
  __s16 method_slot, bytecode_slot, sender_slot, last_sp_slot;  // in an interpreted frame, from FP
};

struct v8_layout {
  struct code_range code;                                  // of the file that has its builtins
  __s16 marker_slot, function_slot, bytecode_offset_slot;  // from FP
  __u16 map_instance_type, first_function_type, last_function_type;
  __u16 function_shared, shared_name, shared_script, script_id;
  __u16 shared_version;       // a field that differs between functions
  __u64 foreign_frame_types;  // a bit for each type of frame that runs the program's WebAssembly
};

// A runtime that the process lacks, or whose layout is unknown, has zeros.
struct runtime_layouts {
  struct python_layout python;
  struct hotspot_layout hotspot;
  struct v8_layout v8;
  __u64 epoch;  // changes when the tracer has forgotten what was described
};

SHARED_INLINE int is_in_python_loop(const struct python_layout* layout, __u64 pc) {
  // BPF would copy the ranges byte by byte for is_in_range().
  return pc - layout->loop[0].start < layout->loop[0].bytes ||
         pc - layout->loop[1].start < layout->loop[1].bytes;
}

SHARED_INLINE __u64 mix_into(__u64 hash, __u64 word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 32;
}

SHARED_INLINE __u64 mix_frame_into(__u64 hash, const struct runtime_frame* frame) {
  return mix_into(mix_into(hash, frame->object),
                  frame->position | (__u64)frame->version << 32 | (__u64)frame->kind << 48);
}

SHARED_INLINE __u16 v8_function_version(__u32 literal_id, __u64 script_id) {
  return mix_into(literal_id, script_id);
}

// The version of an interpreted Java frame; a compiled one has its compile ID. `shape` begins with
// the size of the method's code and the indexes of its name and signature. The JVM gives each
// class's name a random hash.
SHARED_INLINE __u16 java_method_version(__u64 shape, __u16 class_name_hash) {
  return mix_into(0, shape << 16 | class_name_hash);
}
