#pragma once

#include <curl/curl.h>

#include <memory>

#include "base/result.h"

namespace alloctrace {

// A libcurl easy handle. The library is loaded on first use: it and its many dependencies would
// slow down the start of every command.
class CurlHandle {
 public:
  static Result<CurlHandle> create();

  template <class Value>
  void set(CURLoption option, Value value) {
    library_->set(handle_.get(), option, value);
  }

  template <class Value>
  Value get(CURLINFO what) const {
    Value value{};
    library_->get(handle_.get(), what, &value);
    return value;
  }

  // Once for each handle. `headers` are whole lines, without their ends.
  void set_headers(std::initializer_list<const char*> headers);

  CURLcode perform() { return library_->perform(handle_.get()); }
  const char* describe(CURLcode code) const { return library_->describe(code); }

 private:
  struct Library {
    decltype(&curl_easy_init) init;
    decltype(&curl_easy_setopt) set;
    decltype(&curl_easy_perform) perform;
    decltype(&curl_easy_getinfo) get;
    decltype(&curl_easy_strerror) describe;
    decltype(&curl_easy_cleanup) cleanup;
    decltype(&curl_slist_append) append;
    decltype(&curl_slist_free_all) free_list;
  };

  static Result<Library> load();
  explicit CurlHandle(const Library& library)
      : library_(&library),
        headers_(nullptr, library.free_list),
        handle_(library.init(), library.cleanup) {}

  const Library* library_;
  std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)> headers_;
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> handle_;
};

}  // namespace alloctrace
