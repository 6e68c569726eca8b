#include <netinet/in.h>

#include <csignal>

#include "daemon/access/peer.h"
#include "daemon/config/listen_settings.h"
#include "tests/daemon/metrics/scraped.h"

namespace alloctrace::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr uid_t kOwner = 61011;
constexpr uid_t kNeighbour = 61012;

Words bearer(const std::string& token) { return {"--header", "Authorization: Bearer " + token}; }

// Returns the certificate's path; its key is beside it.
std::string make_certificate(const ScratchDir& folder, const std::string& name) {
  const Outcome made = run({"/usr/bin/openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                            "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=" + name, "-addext",
                            "subjectAltName=IP:127.0.0.1", "-keyout", folder.path(name + ".key"),
                            "-out", folder.path(name)});
  EXPECT_EQ(made.status, 0) << made.err;
  return folder.path(name);
}

// Nothing listens here: the flags are only checked.
TEST(Listen, RefusesWhatWouldBeOpenOrBroken) {
  const ScratchDir folder;
  const std::string token = folder.write("token", "\xef\xbb\xbf" + kToken + "\r\n");
  const auto check = [&](const Words& flags, const std::string& config = "") {
    const Outcome outcome =
        run(Words{kDaemonProgram, "--check-config", "--config", folder.write("c.toml", config)} +
            flags);
    return fmt::format("{} {}", outcome.status, outcome.err);
  };
  for (const char* address : {"127.0.0.1:9747", "127.8.8.8:1", "[::1]:9747", "LocalHost:9747"}) {
    EXPECT_EQ(check({"--listen", address}), "0 ");
  }
  for (const char* address : {":9747", "0.0.0.0:9747", "[::]:9747", "192.0.2.1:9747"}) {
    EXPECT_THAT(check({"--listen", address}), AllOf(HasSubstr("2 "), HasSubstr("beyond loopback")));
    EXPECT_EQ(check({"--listen", address, "--listen-no-auth"}), "0 ");
    EXPECT_EQ(check({"--listen", address, "--listen-token-file", token}), "0 ");
  }
  for (const char* address : {"9747", "::1:9747", "http://a:1", "a:65536", "a:", "[::1]"}) {
    EXPECT_THAT(check({"--listen", address}), HasSubstr("is not HOST:PORT")) << address;
  }
  const std::string open = "[listen]\naddress = ':9747'\n";
  EXPECT_THAT(check({}, open), HasSubstr("beyond loopback"));
  EXPECT_EQ(check({}, open + "no_auth = true\n"), "0 ");
  EXPECT_EQ(check({"--listen-token-file", token}, open + "no_auth = true\n"), "0 ");
  EXPECT_THAT(check({}, open + fmt::format("no_auth = true\ntoken_file = '{}'\n", token)),
              HasSubstr("choose one"));
  EXPECT_THAT(check({}, open + "hosts = ['a:9747']\n"), HasSubstr("without a port"));

  const auto with_token = [&](const std::string& path) {
    return check({"--listen-token-file", path}, open);
  };
  EXPECT_THAT(with_token(folder.write("empty", "\n")), HasSubstr("has 0 characters"));
  EXPECT_THAT(with_token(folder.write("two", kToken + "\n" + kToken)),
              AllOf(HasSubstr("one line"), Not(HasSubstr(kToken))));
  EXPECT_THAT(with_token("/dev/zero"), HasSubstr("2 "));
  EXPECT_THAT(with_token(folder.path("absent")), HasSubstr("absent"));
  EXPECT_THAT(check({"--listen-tls-cert", token}, kListening), HasSubstr("needs both"));
  EXPECT_THAT(check({"--listen-tls-cert", token, "--listen-tls-key", token}, kListening),
              HasSubstr("no certificate in PEM form"));
}

TEST(Listen, IsReadOnlyAndChecksTheHostAndTheToken) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  const std::string config =
      kPagesOnly + kListening +
      fmt::format("token_file = '{}'\nhosts = ['*.Example.com']\n", folder.write("token", kToken));
  Service service("shop");
  Daemon daemon(service.pid(), config);
  const std::string url = url_of(daemon);
  const auto status = [&](const std::string& route, const Words& flags = {}) {
    return fetch(url + route, bearer(kToken) + flags).status;
  };

  for (const char* route : {"/", "/metrics", "/debug/pprof/heap", "/report"}) {
    EXPECT_EQ(status(route), 200) << route;
    EXPECT_EQ(fetch(url + route).status, 401) << route;
  }
  for (const std::string& wrong : {kToken + kToken, kToken.substr(1), kToken.substr(0, 16)}) {
    EXPECT_EQ(fetch(url + "/metrics", bearer(wrong)).status, 401);
  }
  EXPECT_THAT(fetch(url).head, HasSubstr("WWW-Authenticate: Basic"));
  EXPECT_THAT(fetch(url, {"--header", "Accept: text/html"}).body,
              AllOf(HasSubstr("<h1>Sign in"), HasSubstr("the token as the password")));
  EXPECT_EQ(fetch(url, {"--user", "anyone:" + kToken}).status, 200);
  EXPECT_EQ(fetch(url, {"--user", kToken + ":"}).status, 401);

  for (const char* host : {"localhost:80", "[::1]:80", "WEB1.example.com.", "192.0.2.1"}) {
    EXPECT_EQ(status("/", {"--header", std::string("Host: ") + host}), 200) << host;
  }
  for (const char* host : {"example.org", "localhost.example.org", "127.0.0.1.example.org"}) {
    EXPECT_EQ(status("/", {"--header", std::string("Host: ") + host}), 421) << host;
  }
  EXPECT_EQ(status("/", {"--header", "Host:"}), 400);

  for (const char* route :
       {"/v1/status", "/v1/dump", "/v1/dumps/latest", "/dumps/..%2fconfig.toml"}) {
    EXPECT_EQ(status(route), 404) << route;
  }
  EXPECT_EQ(status("/v1/captures", {"--data", start_body(service.pid())}), 405);
  EXPECT_EQ(daemon.status().running_captures(), 0);
  // Neither body is ever sent, so the answer cannot have waited for it.
  EXPECT_EQ(status("/metrics", {"--header", "Content-Length: 1"}), 413);
  EXPECT_EQ(status("/metrics", {"--header", "Transfer-Encoding: chunked"}), 413);
  EXPECT_EQ(status("/metrics?" + std::string(40'000, 'a')), 414);

  folder.write("token", kToken + "2\n");
  daemon.reload(config);
  EXPECT_EQ(status("/metrics"), 401);
  folder.write("token", "");
  EXPECT_THAT(daemon.reload(kPagesOnly), HasSubstr("the old token and certificate stay in force"));
  EXPECT_EQ(fetch(url + "/metrics").status, 401);
  EXPECT_EQ(fetch(url + "/metrics", bearer(kToken + "2")).status, 200);
}

struct Addresses {
  const char* name;
  const char* bound;
  const char* asked;

  friend std::ostream& operator<<(std::ostream& out, const Addresses& addresses) {
    return out << addresses.name;
  }
};

class WithoutAToken : public ::testing::TestWithParam<Addresses> {};

TEST_P(WithoutAToken, EachLocalUserSeesOnlyTheirOwnOnEveryRoute) {
  REQUIRE_ROOT();
  const std::string config =
      kPagesOnly + fmt::format("[listen]\naddress = '{}:0'\n", GetParam().bound);
  Daemon daemon(getpid(), config);
  Service own("owned", as_user(kOwner));
  Service secret("secret", as_user(kNeighbour));
  Service dead("departed", as_user(kNeighbour));
  for (Service* service : {&own, &secret, &dead}) {
    daemon.await_watched(service->pid());
    service->order("keep 100 100000");
  }
  dead.child().signal(SIGKILL);
  ASSERT_TRUE(eventually([&] { return daemon.curl("/dumps/latest").status == 200; }));
  const std::string listed = url_of(daemon);
  const std::string url =
      fmt::format("http://{}{}", GetParam().asked, listed.substr(listed.rfind(':')));
  // Under Yama the kernel keeps even a user's own processes from curl.
  const bool sees_own = kernel_lets_ptrace(kOwner, own.pid());

  const auto body_for = [&](const Words& user, const std::string& route) {
    const Reply reply = fetch(url + route, {}, user);
    return proto::gunzip(reply.body, SIZE_MAX).value_or(reply.body);
  };
  const auto names = [](const std::string& body, const Service& service) {
    const std::string name = std::filesystem::path(service.path()).filename();
    return body.find(service.path()) != body.npos || body.find("=\"" + name + '"') != body.npos ||
           body.find(">" + name + "<") != body.npos;
  };
  for (const char* route : {"/", "/metrics", "/debug/pprof/resident", "/report"}) {
    SCOPED_TRACE(route);
    EXPECT_TRUE(eventually([&] { return names(body_for({}, route), secret); }));
    const std::string body = body_for(as_user(kOwner), route);
    EXPECT_EQ(names(body, own), sees_own);
    EXPECT_FALSE(names(body, secret));
    EXPECT_THAT(body, Not(HasSubstr("departed")));
  }
  const std::string pid = fmt::format("?pid={}", secret.pid());
  for (const std::string& route : Words{"/report" + pid, "/debug/pprof/heap" + pid,
                                        "/debug/pprof/allocs?service=secret", "/dumps/latest"}) {
    EXPECT_EQ(fetch(url + route).status, 200) << route;
    EXPECT_EQ(fetch(url + route, {}, as_user(kOwner)).status, 404) << route;
  }

  const Words member = as_user(kOwner, {"--groups=7,61013"});
  EXPECT_EQ(series_in(body_for(member, "/metrics")).at("restricted"), 1);
  daemon.reload(config + "[access]\ngroup = 61013\n");
  EXPECT_TRUE(names(body_for(member, "/metrics"), secret));
  EXPECT_FALSE(names(body_for(as_user(kOwner), "/metrics"), secret));
  const Words setgid{"/usr/bin/setpriv", "--reuid=61011", "--rgid=61011", "--egid=61013",
                     "--clear-groups"};
  EXPECT_EQ(fetch(url + "/metrics", {}, setgid).status, 403);
}

INSTANTIATE_TEST_SUITE_P(
    Over, WithoutAToken,
    ::testing::Values(Addresses{"Ipv4", "127.0.0.1", "127.0.0.1"},
                      Addresses{"Ipv6", "[::1]", "[::1]"},
                      Addresses{"MappedClient", "127.0.0.1", "[::ffff:127.0.0.1]"},
                      Addresses{"MappedServer", "[::ffff:127.0.0.1]", "127.0.0.1"}),
    ::testing::PrintToStringParamName());

TEST(Listen, ShowsAnyUserTheWholeHostWithATokenOrNoAuth) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  Service service("shop");
  for (const std::string& key :
       Words{"no_auth = true", fmt::format("token_file = '{}'", folder.write("token", kToken))}) {
    Daemon daemon(service.pid(), fmt::format("{}{}{}", kPagesOnly, kListening, key));
    const Reply reply = fetch(url_of(daemon) + "/metrics", bearer(kToken), as_user(kOwner));
    EXPECT_TRUE(series_in(reply.body).contains(of_service("resident_bytes", "shop"))) << key;
  }
}

// The kernel reports user 0 for a closed socket, and the listener on its port for one that is gone.
TEST(ClientSocket, ThatIsClosedIsNotTakenForRoots) {
  REQUIRE_ROOT();
  const auto listen_at = [](const daemon::SocketAddress& address) {
    UniqueFd fd(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    EXPECT_EQ(bind(fd.get(), address.get(), address.size), 0);
    EXPECT_EQ(listen(fd.get(), 1), 0);
    return fd;
  };
  auto address = daemon::choose_listen_address({.address = {{"127.0.0.1", 0}}}).value();
  const UniqueFd server = listen_at(address);
  getsockname(server.get(), reinterpret_cast<sockaddr*>(&address.storage), &address.size);

  for (const bool reset : {false, true}) {
    UniqueFd client(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
    ASSERT_EQ(fchown(client.get(), kOwner, kOwner), 0);
    ASSERT_EQ(connect(client.get(), address.get(), address.size), 0);
    const UniqueFd accepted(accept(server.get(), nullptr, nullptr));
    const auto clients_address = daemon::SocketAddress::of_peer(accepted.get());
    shutdown(client.get(), SHUT_WR);
    EXPECT_EQ(daemon::find_client_socket(accepted.get()).value().user, kOwner);

    const linger abort{.l_onoff = reset ? 1 : 0};
    setsockopt(client.get(), SOL_SOCKET, SO_LINGER, &abort, sizeof abort);
    client.reset();
    const UniqueFd successor = reset ? listen_at(clients_address) : UniqueFd();
    EXPECT_FALSE(daemon::find_client_socket(accepted.get())) << reset;
  }
}

TEST(Listen, ServesTlsAndTakesANewCertificateOnReload) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  const std::string first = make_certificate(folder, "first");
  const std::string second = make_certificate(folder, "second");
  const auto install = [&](const std::string& certificate, const std::string& key) {
    folder.write("cert", read_file(certificate, 1 << 20).value());
    folder.write("key", read_file(key + ".key", 1 << 20).value());
  };
  install(first, first);
  const std::string config =
      kPagesOnly + kListening +
      fmt::format("tls_cert = '{0}/cert'\ntls_key = '{0}/key'\n", folder.path());
  Service service("shop");
  Daemon daemon(service.pid(), config);
  const std::string url = url_of(daemon) + "/metrics";
  EXPECT_EQ(fetch(url, {"--cacert", first}).status, 200);
  EXPECT_EQ(fetch("http" + url.substr(url.find(':'))).status, 0);

  install(second, first);
  EXPECT_THAT(daemon.reload(config), HasSubstr("the key must be the certificate's own"));
  EXPECT_EQ(fetch(url, {"--cacert", first}).status, 200);
  install(second, second);
  // It outlasts the 5 seconds that a connection without a request is given.
  Child delta({"curl", "--disable", "--verbose", "--fail", "--noproxy", "*", "--cacert", first,
               "--output", folder.path("delta"),
               url_of(daemon) + "/debug/pprof/resident?seconds=7"});
  ASSERT_TRUE(eventually([&] { return delta.err().find("> GET") != std::string::npos; }));
  daemon.reload(config);
  EXPECT_EQ(delta.finish().status, 0) << "a request that was under way was cut off";
  EXPECT_EQ(fetch(url, {"--cacert", second}).status, 200);
  EXPECT_EQ(fetch(url, {"--cacert", first}).status, 0);

  install(first, first);
  const std::string address = url_of(daemon).substr(std::string_view("https://").size());
  Child slow({"/usr/bin/openssl", "s_client", "-quiet", "-connect", address});
  ASSERT_TRUE(slow.await("verify return")) << slow.err();
  daemon.reload(config);
  // A delta of one second lasts past the daemon's first looks at the old server.
  EXPECT_EQ(fetch(url_of(daemon) + "/debug/pprof/resident?seconds=1", {"--cacert", first}).status,
            200);
  slow.send("GET /metrics HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n");
  EXPECT_TRUE(slow.await("200 OK")) << "a client that had only connected was cut off";
}

TEST(Listen, LeadsToReportsAndDumpsWithoutAddressesOrCommandLines) {
  REQUIRE_ROOT();
  const ScratchDir folder;
  Daemon daemon(getpid(), kExactHeaps + kListening);
  Service service("shop", {"/bin/sh", "-c", "exec \"$0\" --password=hunter2"});
  daemon.await_watched(service.pid(), proto::WatchedProcess::SOURCE_PROBES);
  service.order("generated 50000000");
  const std::string out = service.child().out();
  const size_t start = out.find("0x") + 2;
  const std::string page = out.substr(start, out.find('\n', start) - start - 3);
  const auto tells = ::testing::AnyOf(HasSubstr(page), HasSubstr("hunter2"));
  const std::string url = url_of(daemon);

  const std::string report = fmt::format("report?pid={}", service.pid());
  EXPECT_THAT(daemon.curl("/" + report).body, AllOf(HasSubstr(page), HasSubstr("hunter2")));
  EXPECT_THAT(fetch(url).body, HasSubstr("href=\"" + report + "&"));
  EXPECT_THAT(fetch(url + "/" + report).body, AllOf(HasSubstr("[anon]"), Not(tells)));
  const Pprof profile(fetch(url + "/debug/pprof/heap"));
  EXPECT_EQ(profile.sum("shop", "[anon]")[3], 50'000'000);
  EXPECT_THAT(profile.message.DebugString(), Not(tells));
  // The code's 8 bytes, and not its page, which a made-up address could share by chance.
  const uint64_t code = std::stoull(page, nullptr, 16) << 12;
  for (const auto& location : profile.message.location()) {
    EXPECT_GE(static_cast<uint32_t>(location.address() - code), 8U);
  }
  std::string metrics;  // it has no sites while naming is slow
  EXPECT_TRUE(eventually(
      [&] { return (metrics = fetch(url + "/metrics").body).find("site=") != metrics.npos; }));
  EXPECT_THAT(metrics, AllOf(HasSubstr("site=\"[anon]\""), Not(tells)));

  service.child().signal(SIGKILL);
  std::string front;
  ASSERT_TRUE(eventually([&] { return (front = fetch(url).body).find("\"dumps/") != front.npos; }));
  EXPECT_THAT(front, AllOf(HasSubstr("SIGKILL"), Not(tells)));
  const size_t link = front.find("\"dumps/") + 1;
  const std::string dump = "/" + front.substr(link, front.find('"', link) - link);
  EXPECT_THAT(daemon.curl(dump).body, AllOf(HasSubstr(page), HasSubstr("hunter2")));
  EXPECT_THAT(fetch(url + dump).body,
              AllOf(HasSubstr("SIGKILL"), HasSubstr("\"regions\":[]"), Not(tells)));
}

}  // namespace
}  // namespace alloctrace::testing
