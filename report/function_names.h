#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace alloctrace::report {

// Whether the function only passes a request on to the allocator, as operator new does.
bool is_allocator_wrapper(std::string_view name);

// Whether the function is one of libc's ways to make a mapping system call.
bool is_mapping_call(std::string_view name);

// Whether it is what programs call to use an allocator: malloc and its kin, or Go's.
bool is_allocator_entry_point(std::string_view name);

// Whether the function fills or copies memory for its caller, as memset does.
bool is_memory_routine(std::string_view name);

// Whether the function throws, prints a backtrace or aborts, as programs do after a refusal.
bool is_abort_routine(std::string_view name);

// "std::vector::push_back", without return type, template arguments, parameters, ABI tags or
// anonymous namespaces.
std::string bare_name(std::string_view name);

// The bare name if it ends in a C++ parameter list; otherwise as it is.
std::string without_signature(std::string_view name);

// "fopen" for "__GI_fopen" and "strdup" for "__GI___strdup": glibc's aliases for its own calls.
std::string_view without_internal_prefix(std::string_view name);

// Whether the function only starts a program, a thread or a goroutine.
bool is_start_routine(std::string_view name);

// Whether a file of this name is the C or C++ runtime, or the dynamic loader.
bool is_runtime_module(std::string_view name);

// Whether the function belongs to the C++ or Rust standard library, or to Go's runtime.
bool is_standard_library(std::string_view name);

// The same for a frame of Python, Java or JavaScript; and whether its file is of an installed
// package.
bool is_managed_standard_library(std::string_view name, std::string_view file);
bool is_in_package(std::string_view file);

// It runs any of a program's functions, so its name tells nothing. The last is from a JVM's perf
// map.
bool is_interpreter_loop(std::string_view name);

// "malloc" for the aliases under which glibc's debug information knows it.
std::string_view public_name(std::string_view entry_point);

// At most `columns` characters. Template arguments go first, then parameters, then the middle.
std::string shorten_function(std::string_view name, size_t columns);

// At most `columns` characters, with "..." in place of the middle.
std::string shorten(std::string_view text, size_t columns);

// The same for text that is also a key: if it is shortened, it ends in a hash of the whole.
std::string shorten_distinctly(std::string_view text, size_t columns);

// The number of characters in UTF-8 text.
size_t width(std::string_view text);

}  // namespace alloctrace::report
