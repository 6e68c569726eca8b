#include "report/allocator_names.h"

#include <re2/re2.h>

#include <algorithm>
#include <array>
#include <string>

#include "report/function_names.h"

namespace alloctrace::report {
namespace {

bool name_matches(std::string_view name, const LazyRE2& pattern) {
  return RE2::FullMatch(re2::StringPiece(name.data(), name.size()), *pattern);
}

// Most names have none of these, and are spared the patterns.
bool speaks_of_allocating(std::string_view name) {
  return std::ranges::any_of(std::array{"lloc", "dup", "memalign"},
                             [&](const char* part) { return name.find(part) != name.npos; });
}

}  // namespace

bool is_allocator_module(std::string_view name) {
  static const LazyRE2 kFiles{R"(lib(jemalloc|tcmalloc|mimalloc|tbbmalloc|clang_rt\.scudo)\b.*|)"
                              R"(lib(tcmalloc|tbbmalloc|clang_rt\.scudo)_.*)"};
  return name_matches(name, kFiles);
}

bool is_allocator_internal(std::string_view name) {
  static const LazyRE2 kFunctions{
      // glibc and musl
      R"(_int_(malloc|realloc|memalign|free.*)|_mid_memalign|sysmalloc.*|__libc_malloc(2|_impl)|)"
      // jemalloc, tcmalloc and mimalloc. MyISAM's functions begin with mi_ too.
      R"((_rjem_)?je_.*|_rjem_.*|(void\*? )?tcmalloc::.*|_?mi_(heap_|theap_)?(malloc|zalloc)\w*)"};
  return name_matches(name, kFunctions);
}

ThinWrapper as_thin_wrapper(std::string_view name) {
  if (!speaks_of_allocating(name)) return ThinWrapper::kNo;
  static const LazyRE2 kKnown{
      // libiberty and gnulib, Redis, PHP
      R"((x|xn|xi|z|ztry|e)(malloc|calloc|realloc|zalloc|reallocarray|strn?dup|memdup0?))"
      R"((_usable|_usable_internal|_no_tcache)?|)"
      R"(g_(try_)?(malloc0?|realloc)(_n)?|(av|ruby|CRYPTO|uv_|bfd|curl)_x?(m|c|z|re)allocz?2?|)"
      R"(_?Py(Mem|Object)_(Raw)?(M|C|Re)alloc|ngx_(c?alloc|memalign)|)"
      R"(sqlite3(_(m|re)alloc(64)?|(Db|Mem)?(M|Re)alloc(Zero|Raw|RawNN|OrFree)?))"};
  static const LazyRE2 kAlike{R"((.*_|.*::|[a-z])(m|c|re)alloc|.*[a-z](M|C|Re)alloc)"};
  const std::string bare = bare_name(name);
  // GCC names the copies that it makes of a function like xmalloc.part.0.
  const std::string_view stem = std::string_view(bare).substr(0, bare.find('.'));
  if (name_matches(stem, kKnown)) return ThinWrapper::kYes;
  return name_matches(stem, kAlike) ? ThinWrapper::kIfShared : ThinWrapper::kHelper;
}

}  // namespace alloctrace::report
