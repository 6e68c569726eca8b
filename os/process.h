// What /proc says of a process.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/unique_fd.h"
#include "os/process_maps.h"

namespace alloctrace::os {

struct ProcessStatus {
  std::string name;
  pid_t pid = 0;  // differs from the one asked for if that was a thread's
  pid_t parent_pid = 0;
  pid_t namespace_pid = 0;
  uid_t user = 0;
  bool kernel_thread = false;
  pid_t ptracer = 0;                        // a thread
  uint64_t started_unix_ns = 0;             // rounded down to a clock tick
  std::optional<uint64_t> anonymous_bytes;  // absent when it has no memory
  uint64_t file_bytes = 0;                  // shared memory too
  uint64_t swap_bytes = 0;
};

// A pidfd, if `pid` is a running user process; otherwise an error that says what it is instead.
Result<UniqueFd> open_process(pid_t pid);
bool has_ended(int pidfd);
// Of a process that has ended. Nothing if its parent has reaped it and the kernel is before 6.15.
std::optional<int> read_wait_status(pid_t pid, int pidfd);
bool is_dead_thread(pid_t thread);  // a zombie too

// The main thread or, once that has exited, another; and its folder in /proc, which describes the
// process's memory and root.
pid_t thread_with_memory(pid_t pid);
std::string process_folder(pid_t pid);

Result<ProcessStatus> read_status(pid_t pid);
std::string read_executable(pid_t pid);
std::vector<std::string> read_arguments(pid_t pid);

// Where the program's first instruction found the stack; 0 if that cannot be read.
uint64_t read_initial_stack_pointer(pid_t pid);

// Where brk begins; 0 if that cannot be read.
RuntimeAddress read_heap_start(pid_t pid);

// Of all its threads.
std::optional<uint64_t> read_cpu_ns(pid_t pid);

bool uses_shadow_stack(pid_t pid);

// The entries of a folder whose names are numbers.
std::vector<pid_t> list_numbered(const std::string& path);
std::vector<pid_t> list_threads(pid_t pid);

// Calls `visit` for every thread, those that start meanwhile too. A thread that has ended
// (kNotFound) is passed over; it is an error if all have.
Status for_each_thread(pid_t pid, const std::function<Status(pid_t)>& visit);

// The very file that `mapping` holds, for reading, even if its path has since gone or changed.
Result<UniqueFd> open_mapped_file(pid_t pid, const MappedCode& mapping);

std::optional<uint64_t> size_of_mapped_file(pid_t pid, AddressRange mapping);

UniqueFd open_mount_namespace(pid_t pid);

// The process's root folder (O_PATH), for open_in_root().
UniqueFd open_root(pid_t pid);

// Opens what an O_PATH descriptor refers to, if that is a regular file. Opening a device or a
// FIFO could block or have effects.
UniqueFd reopen_regular_file(int path_fd);

// Of its folder in /proc: its effective user. Cheaper than reading its status.
std::optional<uid_t> owner_of(pid_t pid);
// `kind` is a name in /proc/PID/ns.
bool shares_our_namespace(pid_t pid, std::string_view kind);
bool holds_socket(pid_t pid, uint32_t inode);

}  // namespace alloctrace::os
