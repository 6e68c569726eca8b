// Which debuginfod servers the commands ask.

#include <arpa/inet.h>
#include <gmock/gmock.h>

#include <mutex>
#include <set>
#include <thread>

#include "base/files.h"
#include "tests/e2e/tracing/traced.h"
#include "tests/support/loopback_listener.h"

namespace alloctrace::testing {
namespace {

// A debuginfod server on loopback that has the fixture `subject`, and nothing else.
class MockDebuginfod : public LoopbackListener {
 public:
  explicit MockDebuginfod(bool is_broken = false) : is_broken_(is_broken) {
    thread_ = std::jthread([this] {
      while (const UniqueFd client{accept4(fd(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        answer(client.get());
      }
    });
  }
  ~MockDebuginfod() { shutdown(fd(), SHUT_RDWR); }

  Words requests() {
    const std::lock_guard lock(mutex_);
    return requests_;
  }

 private:
  void answer(int client) {
    std::string request;
    for (char byte = 0; !request.ends_with("\r\n\r\n") && read(client, &byte, 1) == 1;)
      request += byte;
    const bool has_file = !is_broken_ && request.starts_with("GET /buildid/5ab1ec70");
    const std::string body = has_file ? read_file(fixture("subject"), 1 << 26).value() : "";
    const int status = has_file ? 200 : is_broken_ ? 500 : 404;
    const std::lock_guard lock(mutex_);
    requests_.push_back(request.substr(0, request.find('\r')));
    static_cast<void>(
        write_all(client,
                  fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{}",
                              status, body.size(), body),
                  "the client"));
  }

  bool is_broken_;
  std::mutex mutex_;
  Words requests_;
  std::jthread thread_;
};

class DebuginfodUrls : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(run({"strip", fixture("subject"), "-o", stripped_}).status, 0);
  }

  Words environment(const std::string& urls) const {
    return {"DEBUGINFOD_URLS=" + urls, "XDG_CACHE_HOME=" + scratch_.path(), "no_proxy=*"};
  }

  Traced trace(const std::string& urls, const Words& flags = {}) const {
    const std::string file = scratch_.path("run.alloctrace");
    const Outcome outcome =
        run(run_command({stripped_, "second_thread"}, file, flags, Source::kUnprivileged), {},
            environment(urls));
    return {outcome, outcome, file};
  }

  static bool is_named(const Traced& traced) {
    return !traced.stacks().through("second_thread").rows().empty();
  }

  static size_t mentions(const Outcome& outcome, const std::string& text) {
    size_t count = 0;
    for (size_t at = 0; (at = outcome.err.find(text, at)) != std::string::npos; ++at) ++count;
    return count;
  }

  ScratchDir scratch_;
  std::string stripped_ = scratch_.path("stripped");
  MockDebuginfod server_;
};

TEST_F(DebuginfodUrls, AreAskedAndAnnouncedUntilTheFileIsCached) {
  const std::string urls = " ima:ignore  http://me:secret@" + server_.host() + "/ ";
  const Traced traced = trace(urls);
  EXPECT_TRUE(is_named(traced)) << traced.tracer.err;
  EXPECT_EQ(mentions(traced.tracer, "asking "), 1U) << traced.tracer.err;
  EXPECT_EQ(mentions(traced.tracer, server_.host()), 1U);
  EXPECT_EQ(mentions(traced.tracer, "secret"), 0U);
  const Words requests = server_.requests();
  EXPECT_EQ(std::set(requests.begin(), requests.end()).size(), requests.size());

  EXPECT_TRUE(is_named(trace(urls)));
  EXPECT_THAT(server_.requests(), ::testing::Contains(::testing::HasSubstr("5ab1ec70")).Times(1));
}

TEST_F(DebuginfodUrls, GiveWayToFlags) {
  const Traced traced = trace(server_.url(), {"--no-debuginfod"});
  EXPECT_FALSE(is_named(traced));
  EXPECT_EQ(mentions(traced.tracer, "asking "), 0U);
  MockDebuginfod chosen;
  EXPECT_TRUE(is_named(trace(server_.url(), {"--debuginfod", chosen.url()})));
  EXPECT_THAT(server_.requests(), ::testing::IsEmpty());
}

TEST_F(DebuginfodUrls, ThatFailAreAskedOnceAndWarnedOf) {
  MockDebuginfod broken(true);
  const Traced traced = trace(broken.url());
  EXPECT_EQ(broken.requests().size(), 1U);
  EXPECT_THAT(traced.report("json"), ::testing::HasSubstr(R"("kind":"names")"));
}

TEST_F(DebuginfodUrls, ThatLackAFileRaiseNoWarning) {
  const Traced traced = trace(server_.url() + "/elsewhere");
  EXPECT_THAT(server_.requests(), ::testing::Not(::testing::IsEmpty()));
  EXPECT_THAT(traced.report("json"), ::testing::HasSubstr(R"("warnings":[])"));
}

TEST_F(DebuginfodUrls, ServeSymbolizeToo) {
  const std::string file = scratch_.write("a.alloctrace", trace("").encoded);
  const std::string program = ALLOCTRACE_BIN_DIR "/alloctrace";
  const Words symbolize{program, "symbolize", file, "-o", file};
  run(symbolize + Words{"--no-debuginfod"}, {}, environment(server_.url()));
  EXPECT_THAT(server_.requests(), ::testing::IsEmpty());
  const Outcome outcome = run(symbolize, {}, environment(server_.url()));
  EXPECT_TRUE(is_named(Traced(outcome, outcome, file)));
  EXPECT_EQ(mentions(outcome, server_.host()), 1U);
}

TEST_F(DebuginfodUrls, ServeCaptureToo) {
  REQUIRE_ROOT();
  Child target({stripped_, "--wait", "second_thread"});
  ASSERT_TRUE(target.await("ready"));
  const std::string file = scratch_.path("a.alloctrace");
  Child tracer(capture_command(target.pid(), file, kWithDefaultSource), environment(server_.url()));
  ASSERT_TRUE(tracer.await("Capturing")) << tracer.err();
  const Outcome ended = target.finish();
  EXPECT_TRUE(is_named(Traced(tracer.finish(), ended, file))) << tracer.err();
}

}  // namespace
}  // namespace alloctrace::testing
