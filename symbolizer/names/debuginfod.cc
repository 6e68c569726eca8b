#include "symbolizer/names/debuginfod.h"

#include <fcntl.h>
#include <pwd.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>

#include "base/files.h"
#include "base/libcurl.h"
#include "base/units.h"
#include "symbolizer/names/build_id.h"

namespace alloctrace::symbolizer::names {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

// Empty when the user has no home.
std::string default_cache_dir() {
  constexpr std::string_view kOurs = "/alloctrace/debuginfod";
  // sudo may keep the caller's variables, and root must not write where another user can.
  const auto is_own = [](const char* path) {
    struct stat info {};
    return path != nullptr && path[0] == '/' && stat(path, &info) == 0 && info.st_uid == geteuid();
  };
  if (const char* cache = getenv("XDG_CACHE_HOME"); is_own(cache)) {
    return fmt::format("{}{}", cache, kOurs);
  }
  if (const char* home = getenv("HOME"); is_own(home)) {
    return fmt::format("{}/.cache{}", home, kOurs);
  }
  passwd entry{};
  passwd* user = nullptr;
  std::array<char, 4096> buffer;
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &user);
  return user == nullptr ? "" : fmt::format("{}/.cache{}", user->pw_dir, kOurs);
}

// Recordings and logs are passed around.
std::string without_password(const std::string& url) { return url.substr(url.rfind('@') + 1); }

}  // namespace

// One handle, so that the connection is kept from one module to the next.
class Debuginfod::Http {
 public:
  struct Transfer {
    int fd = -1;
    uint64_t max_bytes = 0;
    Clock::time_point first_byte_by;
    uint64_t bytes = 0;
    Status stored;
  };

  explicit Http(CurlHandle curl) : curl_(std::move(curl)) {
    curl_.set(CURLOPT_PROTOCOLS_STR, "http,https");
    if (const char* authorities = secure_getenv("SSL_CERT_FILE"))
      curl_.set(CURLOPT_CAINFO, authorities);
    curl_.set(CURLOPT_FOLLOWLOCATION, 1L);
    curl_.set(CURLOPT_MAXREDIRS, 5L);
    curl_.set(CURLOPT_FAILONERROR, 1L);
    curl_.set(CURLOPT_QUICK_EXIT, 1L);  // do not wait past the deadline for a name lookup
    curl_.set(CURLOPT_ACCEPT_ENCODING, "");
    curl_.set(CURLOPT_USERAGENT, "alloctrace/" ALLOCTRACE_VERSION);
    curl_.set(CURLOPT_WRITEFUNCTION, &store);
    curl_.set(CURLOPT_XFERINFOFUNCTION, &check_progress);
    curl_.set(CURLOPT_NOPROGRESS, 0L);
  }

  // kNotFound and kLimit are about this file. Any other failure is the server's.
  Status get(const std::string& url, std::chrono::nanoseconds time_left, Transfer transfer) {
    curl_.set(CURLOPT_URL, url.c_str());
    curl_.set(CURLOPT_TIMEOUT_MS,
              long{std::chrono::ceil<std::chrono::milliseconds>(time_left).count()});
    curl_.set(CURLOPT_WRITEDATA, &transfer);
    curl_.set(CURLOPT_XFERINFODATA, &transfer);
    const CURLcode code = curl_.perform();
    const auto status = curl_.get<long>(CURLINFO_RESPONSE_CODE);
    if (code == CURLE_OK || !transfer.stored) return transfer.stored;
    if (code == CURLE_HTTP_RETURNED_ERROR) {
      return fail(status == 404 ? ErrorKind::kNotFound : ErrorKind::kSystem, "HTTP status {}",
                  status);
    }
    if (code == CURLE_OPERATION_TIMEDOUT || code == CURLE_ABORTED_BY_CALLBACK) {
      return fail(ErrorKind::kSystem, "no whole answer before the deadline");
    }
    return fail(ErrorKind::kSystem, "{}", curl_.describe(code));
  }

 private:
  static size_t store(char* bytes, size_t /*one*/, size_t count, void* context) {
    auto& transfer = *static_cast<Transfer*>(context);
    transfer.bytes += count;
    transfer.stored = transfer.bytes <= transfer.max_bytes
                          ? write_all(transfer.fd, {bytes, count}, "the cache")
                          : fail(ErrorKind::kLimit, "the file is larger than the cache of {}",
                                 format_bytes(transfer.max_bytes));
    return transfer.stored ? count : 0;
  }

  static int check_progress(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    const auto& transfer = *static_cast<Transfer*>(context);
    return transfer.bytes == 0 && Clock::now() > transfer.first_byte_by ? 1 : 0;
  }

  CurlHandle curl_;
};

Debuginfod::Debuginfod(const DebugSearch& search, Announce announce)
    : announce_(std::move(announce)),
      cache_dir_(search.debuginfod_cache_dir.empty() ? default_cache_dir()
                                                     : search.debuginfod_cache_dir),
      cache_bytes_(search.debuginfod_cache_bytes),
      time_left_(search.debuginfod_deadline) {
  for (const std::string& url : search.debuginfod_urls) {
    servers_.push_back({url.substr(0, url.find_last_not_of('/') + 1)});
  }
}

Debuginfod::~Debuginfod() = default;

Result<std::string> Debuginfod::fetch(const std::string& build_id) {
  if (!is_build_id(build_id)) return fail(ErrorKind::kNotFound, "not a build ID");
  if (cache_dir_.empty()) return fail(ErrorKind::kSystem, "debuginfod: no folder for the cache");
  const std::string path = fmt::format("{}/{}/debuginfo", cache_dir_, build_id);
  if (access(path.c_str(), R_OK) == 0) {
    // The folder's time is that of the last use. Touching the file would have it parsed again.
    utimensat(AT_FDCWD, fs::path(path).parent_path().c_str(), nullptr, 0);
    return path;
  }

  Error outcome{ErrorKind::kNotFound, "debuginfod has no file for this build"};
  for (Server& server : servers_) {
    if (server.lacked_build_ids.contains(build_id)) continue;
    const Status fetched = download(server, build_id, path);
    if (fetched) {
      trim_cache(path);
      return path;
    }
    if (fetched.error().kind == ErrorKind::kNotFound) {
      server.lacked_build_ids.insert(build_id);
      continue;
    }
    outcome = {ErrorKind::kSystem, fmt::format("debuginfod {}: {}", without_password(server.url),
                                               fetched.error().message)};
  }
  return fail(outcome);
}

Status Debuginfod::download(Server& server, const std::string& build_id, const std::string& path) {
  if (!server.failure.empty()) return fail(ErrorKind::kSystem, "{}", server.failure);
  if (time_left_.count() <= 0) return fail(ErrorKind::kLimit, "not asked: the deadline had passed");
  if (!http_) {
    auto curl = CurlHandle::create();
    if (!curl) return fail(curl.error());
    http_ = std::make_unique<Http>(*std::move(curl));
  }
  const auto cache_failure = [&] {
    const std::string reason = std::generic_category().message(errno);
    return fail(ErrorKind::kSystem, "cannot write in {}: {}", cache_dir_, reason);
  };
  std::error_code seen_below;
  fs::create_directories(cache_dir_, seen_below);
  std::string draft = cache_dir_ + "/.draft-XXXXXX";
  const UniqueFd fd(mkostemp(draft.data(), O_CLOEXEC));
  if (!fd) return cache_failure();

  if (!std::exchange(server.was_asked, true)) announce_(without_password(server.url));
  // A silent server must leave time for those after it.
  const auto servers_left = servers_.data() + servers_.size() - &server;
  const auto start = Clock::now();
  Status stored =
      http_->get(fmt::format("{}/buildid/{}/debuginfo", server.url, build_id), time_left_,
                 {fd.get(), cache_bytes_, start + time_left_ / servers_left});
  time_left_ -= Clock::now() - start;
  if (stored) {
    mkdir(fs::path(path).parent_path().c_str(), 0700);
    if (rename(draft.c_str(), path.c_str()) == 0) return {};
    stored = cache_failure();
  } else if (stored.error().kind == ErrorKind::kSystem) {
    server.failure = stored.error().message;
  }
  unlink(draft.c_str());
  return stored;
}

void Debuginfod::discard(const std::string& path) const {
  if (!path.starts_with(cache_dir_ + "/")) return;
  unlink(path.c_str());
  rmdir(fs::path(path).parent_path().c_str());
}

void Debuginfod::trim_cache(const std::string& keep) const {
  struct Entry {
    fs::file_time_type used;
    uint64_t bytes;
    std::string path;
  };
  std::vector<Entry> entries;
  uint64_t total = 0;
  std::error_code error, vanished;
  for (fs::directory_iterator it(cache_dir_, error), end; !error && it != end;
       it.increment(error)) {
    const std::string name = it->path().filename();
    const auto used = it->last_write_time(vanished);
    if (name.starts_with(".draft-") &&
        used < fs::file_time_type::clock::now() - std::chrono::hours(1)) {
      unlink(it->path().c_str());  // its writer was killed
    }
    if (!is_build_id(name)) continue;
    const std::string path = fmt::format("{}/{}/debuginfo", cache_dir_, name);
    const uint64_t bytes = fs::file_size(path, vanished);
    if (vanished) continue;
    total += bytes;
    if (path != keep) entries.push_back({used, bytes, path});
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (auto it = entries.begin(); it != entries.end() && total > cache_bytes_; ++it) {
    discard(it->path);
    total -= it->bytes;
  }
}

}  // namespace alloctrace::symbolizer::names
