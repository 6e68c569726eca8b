#include "report/function_names.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <initializer_list>

#include "base/stable_hash.h"

namespace alloctrace::report {
namespace {

using Names = std::initializer_list<std::string_view>;

bool starts_with_any(std::string_view text, Names prefixes) {
  return std::ranges::any_of(prefixes, [&](auto prefix) { return text.starts_with(prefix); });
}

bool is_one_of(std::string_view text, Names names) {
  return std::ranges::find(names, text) != names.end();
}

bool starts_character(char byte) { return (byte & 0xc0) != 0x80; }

// The length of what only looks like brackets at the start of `rest`, or 0.
size_t false_brackets(std::string_view rest) {
  for (const std::string_view token :
       {"operator<=>", "operator<<", "operator>>", "operator->", "operator()", "operator<",
        "operator>", "->", "(anonymous namespace)"}) {
    if (rest.starts_with(token)) return token.size();
  }
  return 0;
}

// Replaces each outermost bracketed group by `filler`. A group that begins a name is its subject,
// as in Rust's `<T as Trait>::f` and Go's `pkg.(*T).f`, and stays.
std::string collapse(std::string_view name, char open, char close, std::string_view filler) {
  std::string result;
  size_t depth = 0;
  size_t group = 0;
  for (size_t at = 0; at < name.size(); ++at) {
    if (const size_t length = false_brackets(name.substr(at)); length > 0) {
      if (depth == 0) result += name.substr(at, length);
      at += length - 1;
    } else if (name[at] == open && (depth > 0 || (at > 0 && name[at - 1] != '.'))) {
      if (depth++ == 0) group = at;
    } else if (depth == 0) {
      result += name[at];
    } else if (name[at] == close && --depth == 0) {
      const std::string_view whole = name.substr(group, at - group + 1);
      result += whole.size() <= filler.size() ? whole : filler;
    }
  }
  return depth == 0 ? result : std::string(name);
}

bool is_cpp_wrapper(std::string_view name) {
  if (name.starts_with("operator new")) return true;
  if (name.find("alloc") == std::string_view::npos && name.find("_new") == std::string_view::npos) {
    return false;
  }
  std::string bare = bare_name(name);
  if (bare.starts_with("std::__1::")) bare.erase(5, 5);  // libc++'s inline namespace
  return is_one_of(
      bare, {"std::allocator::allocate", "std::allocator::allocate_at_least",
             "std::allocator_traits::allocate", "std::__new_allocator::allocate",
             "std::__allocate_at_least", "std::__libcpp_allocate", "std::__libcpp_operator_new",
             "__gnu_cxx::new_allocator::allocate", "__gnu_cxx::__alloc_traits::allocate"});
}

bool is_rust_wrapper(std::string_view name) {
  if (name.starts_with("__rustc")) name.remove_prefix(name.rfind(':') + 1);
  return starts_with_any(
      name, {"__rust_alloc", "__rust_realloc", "__rdl_", "__rg_",
             "alloc::alloc::", "<alloc::alloc::Global", "<std::alloc::System",
             "std::sys::unix::alloc::", "std::sys::pal::unix::alloc::", "std::sys::alloc::"});
}

}  // namespace

std::string bare_name(std::string_view name) {
  std::string bare = collapse(collapse(name, '<', '>', ""), '(', ')', "");
  absl::StrReplaceAll({{"(anonymous namespace)::", ""}}, &bare);
  bare = collapse(bare, '[', ']', "");
  if (bare.ends_with(" const")) bare.erase(bare.rfind(' '));
  if (bare.starts_with('<')) return bare;
  const size_t space = bare.rfind(' ', std::min(bare.rfind("::"), bare.find("operator")));
  if (space != std::string::npos) bare.erase(0, space + 1);
  return bare;
}

// Only a C++ signature has parts to spare: in other languages, brackets and spaces carry the name.
std::string without_signature(std::string_view name) {
  const bool signature = name.ends_with(')') || name.ends_with(") const");
  std::string bare = signature ? bare_name(name) : "";
  return bare.empty() ? std::string(name) : bare;
}

std::string_view without_internal_prefix(std::string_view name) {
  constexpr std::string_view kPrefix = "__GI_";
  if (!name.starts_with(kPrefix) || name.size() <= kPrefix.size() + 2) return name;
  name.remove_prefix(kPrefix.size());
  if (name.starts_with("__") && !name.starts_with("__libc_")) name.remove_prefix(2);
  return name;
}

bool is_allocator_entry_point(std::string_view name) {
  if (name.starts_with("runtime.")) {
    return is_one_of(name.substr(name.find('.') + 1), {"mallocgc", "newobject", "newarray",
                                                       "makeslice", "makeslicecopy", "growslice"});
  }
  name = public_name(name);
  if (starts_with_any(name, {"je_", "tc_", "mi_"})) name.remove_prefix(3);
  return starts_with_any(name, {"operator new(unsigned long)", "operator new[](unsigned long)"}) ||
         is_one_of(name,
                   {"malloc", "calloc", "realloc", "reallocarray", "posix_memalign", "memalign",
                    "aligned_alloc", "valloc", "pvalloc", "mallocx", "rallocx", "free"});
}

bool is_memory_routine(std::string_view name) {
  return is_one_of(public_name(name), {"memset", "memcpy", "memmove", "mempcpy", "bzero",
                                       "runtime.memmove", "runtime.memclrNoHeapPointers"});
}

bool is_allocator_wrapper(std::string_view name) {
  return is_cpp_wrapper(name) || is_rust_wrapper(name);
}

bool is_start_routine(std::string_view name) {
  return name.starts_with("__libc_start_") ||
         is_one_of(name, {"start_thread", "runtime.main", "runtime.goexit", "runtime.goexit.abi0"});
}

bool is_runtime_module(std::string_view name) {
  return starts_with_any(name, {"libc.so", "libc-2.", "ld-linux", "ld-musl", "libpthread",
                                "libstdc++", "libc++", "libgcc_s"});
}

bool is_standard_library(std::string_view name) {
  // LLVM cannot demangle some of libstdc++'s templates, such as the one that fills a vector<char>.
  if (name.starts_with("_ZSt")) return true;
  return starts_with_any(bare_name(name), {"std::", "__gnu_cxx::", "alloc::", "core::", "<std::",
                                           "<alloc::", "<core::", "<T as ", "runtime."});
}

bool is_managed_standard_library(std::string_view name, std::string_view file) {
  // V8's builtins have no file. A Java method may lack one too, but has its class.
  if (starts_with_any(name, {"java.", "javax.", "jdk.", "sun."})) return true;
  if (file.empty()) return name.find('.') == std::string_view::npos;
  if (starts_with_any(file, {"node:", "<frozen "})) return true;
  const auto has = [&](std::string_view part) { return file.find(part) != std::string_view::npos; };
  return (has("/lib/python3.") || has("/lib64/python3.")) && !is_in_package(file);
}

bool is_in_package(std::string_view file) {
  return std::ranges::any_of(
      std::array{"/site-packages/", "/dist-packages/", "/node_modules/"},
      [&](auto* folder) { return file.find(folder) != std::string_view::npos; });
}

bool is_interpreter_loop(std::string_view name) {
  return starts_with_any(name,
                         {"_PyEval_EvalFrameDefault", "Builtins_InterpreterEntryTrampoline"}) ||
         name == "Interpreter";
}

bool is_abort_routine(std::string_view name) {
  return is_one_of(public_name(name),
                   {"abort", "backtrace", "_Unwind_Backtrace", "__cxa_allocate_exception",
                    "std::terminate()", "alloc::alloc::handle_alloc_error"});
}

bool is_mapping_call(std::string_view name) {
  return is_one_of(public_name(name), {"mmap", "mremap", "mprotect", "brk", "sbrk", "syscall"});
}

std::string_view public_name(std::string_view entry_point) {
  if (entry_point == "malloc" || entry_point == "__libc_malloc") return "malloc";  // most stacks
  for (const std::string_view prefix : {"__GI_", "__libc_"}) {
    if (entry_point.starts_with(prefix)) entry_point.remove_prefix(prefix.size());
  }
  if (is_one_of(entry_point, {"__mmap", "__mmap64", "__mremap", "__mprotect", "__brk", "__brk_call",
                              "__sbrk", "__posix_memalign"})) {
    entry_point.remove_prefix(2);
  }
  // glibc has one of each for each kind of processor, such as __memset_avx2_unaligned_erms.
  for (const std::string_view stem : {"__memset_", "__memcpy_", "__memmove_", "__mempcpy_"}) {
    if (entry_point.starts_with(stem)) return stem.substr(2, stem.size() - 3);
  }
  if (entry_point == "mmap64") return "mmap";
  if (entry_point == "malloc_slowly") return "malloc";  // the sampler's, after a tail call
  return entry_point == "brk_call" ? "brk" : entry_point;
}

std::string shorten_function(std::string_view name, size_t columns) {
  std::string text(name);
  if (width(text) > columns) text = collapse(text, '<', '>', "<...>");
  if (width(text) > columns) text = collapse(text, '(', ')', "(...)");
  return shorten(text, columns);
}

std::string shorten(std::string_view text, size_t columns) {
  constexpr std::string_view kGap = "...";
  if (width(text) <= columns) return std::string(text);
  const size_t kept = columns - std::min(columns, kGap.size());
  size_t head = 0;
  for (size_t seen = 0; !starts_character(text[head]) || seen++ < kept / 3;) ++head;
  size_t tail = text.size();
  for (size_t seen = 0; seen < kept - kept / 3;) seen += starts_character(text[--tail]) ? 1 : 0;
  return std::string(text.substr(0, head)).append(kGap).append(text.substr(tail));
}

std::string shorten_distinctly(std::string_view text, size_t columns) {
  if (width(text) <= columns) return std::string(text);
  const std::string suffix = distinguishing_suffix(text);
  return shorten(text, columns - std::min(columns, suffix.size())) + suffix;
}

size_t width(std::string_view text) {
  return static_cast<size_t>(std::ranges::count_if(text, starts_character));
}

}  // namespace alloctrace::report
