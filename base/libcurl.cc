#include "base/libcurl.h"

#include <dlfcn.h>

namespace alloctrace {

Result<CurlHandle::Library> CurlHandle::load() {
  void* file = dlopen("libcurl.so.4", RTLD_NOW);
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(file, name));
    return function != nullptr;
  };
  Library curl{};
  decltype(&curl_global_init) start = nullptr;
  if (file != nullptr && bind(start, "curl_global_init") && bind(curl.init, "curl_easy_init") &&
      bind(curl.set, "curl_easy_setopt") && bind(curl.perform, "curl_easy_perform") &&
      bind(curl.get, "curl_easy_getinfo") && bind(curl.describe, "curl_easy_strerror") &&
      bind(curl.cleanup, "curl_easy_cleanup") && bind(curl.append, "curl_slist_append") &&
      bind(curl.free_list, "curl_slist_free_all") && start(CURL_GLOBAL_DEFAULT) == CURLE_OK) {
    return curl;
  }
  return fail(ErrorKind::kUnsupported, "libcurl cannot be loaded; install libcurl4");
}

Result<CurlHandle> CurlHandle::create() {
  static const Result<Library> library = load();
  if (!library) return fail(library.error());
  CurlHandle curl(*library);
  if (!curl.handle_) return fail(ErrorKind::kSystem, "libcurl is out of memory");
  curl.set(CURLOPT_NOSIGNAL, 1L);
  return curl;
}

void CurlHandle::set_headers(std::initializer_list<const char*> headers) {
  for (const char* header : headers) headers_.reset(library_->append(headers_.release(), header));
  set(CURLOPT_HTTPHEADER, headers_.get());
}

}  // namespace alloctrace
