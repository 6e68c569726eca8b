#pragma once

#include <CLI/CLI.hpp>
#include <string>
#include <vector>

#include "daemon/config/listen_settings.h"
#include "engine/engine_flags.h"

namespace alloctrace::daemon {

inline void add_listen_flags(CLI::App& app, ListenSettings& given) {
  constexpr const char* kGroup = "Network";
  const auto set_address = [&given](const std::string& text) {
    given.address = engine::value_of_flag("--listen", parse_listen_address(text));
  };
  app.add_option_function<std::string>(
         "--listen", set_address,
         "Serve metrics, profiles and reports here, read-only (default off)")
      ->type_name("HOST:PORT")
      ->group(kGroup);
  CLI::Option* token = app.add_option("--listen-token-file", given.token_file,
                                      "Ask clients for the token in this file")
                           ->type_name("FILE")
                           ->group(kGroup);
  app.add_flag("--listen-no-auth", given.no_auth, "Show every process to whoever can connect")
      ->excludes(token)
      ->group(kGroup);
  app.add_option("--listen-tls-cert", given.tls_cert_file, "Serve HTTPS with this PEM certificate")
      ->type_name("FILE")
      ->group(kGroup);
  app.add_option("--listen-tls-key", given.tls_key_file, "The certificate's PEM key")
      ->type_name("FILE")
      ->group(kGroup);
  const auto set_hosts = [&given](const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      given.hosts.push_back(engine::value_of_flag("--listen-host", parse_host_pattern(name)));
    }
  };
  app.add_option_function<std::vector<std::string>>(
         "--listen-host", set_hosts, "Accept this name of the host too, or a pattern with *")
      ->type_name("NAME")
      ->allow_extra_args(false)
      ->group(kGroup);
}

// `settings`, with each flag that was given in place of its key.
inline ListenSettings with_listen_flags(ListenSettings settings, const ListenSettings& given) {
  if (given.address) settings.address = given.address;
  if (given.no_auth || !given.token_file.empty()) {
    settings.no_auth = given.no_auth;
    settings.token_file = given.token_file;
  }
  if (!given.tls_cert_file.empty()) settings.tls_cert_file = given.tls_cert_file;
  if (!given.tls_key_file.empty()) settings.tls_key_file = given.tls_key_file;
  if (!given.hosts.empty()) settings.hosts = given.hosts;
  return settings;
}

}  // namespace alloctrace::daemon
