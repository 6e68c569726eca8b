#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/unique_fd.h"

namespace alloctrace::testing {

// Joins the words of a command.
std::vector<std::string> operator+(std::vector<std::string> command,
                                   const std::vector<std::string>& more);

// What goes before a command to run it without capabilities. It keeps its user, and so can still
// read the build folder.
std::vector<std::string> without_privileges();

struct Outcome {
  int status = 0;  // as a shell gives it: the exit code, or 128 plus the signal
  std::string out;
  std::string err;
};

// A program that a test started, in a process group of its own, which is killed at the end of
// the test. Its input is a pipe; its output is kept in memory, so it never blocks.
class Child {
 public:
  // `environment` holds NAME=VALUE entries that are added to the test's own.
  explicit Child(const std::vector<std::string>& command,
                 const std::vector<std::string>& environment = {});
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

  pid_t pid() const { return pid_; }
  void send(std::string_view input);
  void signal(int number) const;
  // Sends SIGSTOP and waits for it to take effect. False if it ended instead.
  bool pause() const;
  bool running();

  // What it has written so far.
  std::string out() const;
  std::string err() const;

  // Waits until either output holds `text`. False if the child ends or a minute passes first.
  bool await(std::string_view text);

  // Closes its input and waits for its end.
  Outcome finish();

 private:
  void reap(int flags);

  pid_t pid_ = -1;
  std::optional<int> status_;
  UniqueFd in_, out_, err_;
};

Outcome run(const std::vector<std::string>& command, std::string_view input = {},
            const std::vector<std::string>& environment = {});

}  // namespace alloctrace::testing
