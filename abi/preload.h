// Whether a program can be given liballoctrace.so. The tracer asks this of its command, and the
// recorder of each program that its process starts. It makes only system calls, so a child of vfork
// may use it.
#pragma once

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "abi/arch.h"

enum program_kind {
  PROGRAM_MISSING,
  PROGRAM_DYNAMIC,
  PROGRAM_STATIC,  // it ignores LD_PRELOAD, but may pass it on
  // For these, the loader would print an error or the library could do harm.
  PROGRAM_FOREIGN,  // 32-bit, or for another processor
  PROGRAM_WITHOUT_LIBRARY,
  PROGRAM_CONFINED,
};

static inline int open_program(int folder, const char* path) {
  return (int)syscall(SYS_openat, folder, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

// What cannot be read is taken for the usual kind.
static inline enum program_kind kind_of_elf_file(int fd) {
  Elf64_Ehdr header;
  if (syscall(SYS_pread64, fd, &header, sizeof header, 0) != sizeof header ||
      memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
    return PROGRAM_DYNAMIC;
  }
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_machine != NATIVE_ELF_MACHINE)
    return PROGRAM_FOREIGN;
  for (unsigned i = 0; i < header.e_phnum; ++i) {
    Elf64_Word type = PT_NULL;
    syscall(SYS_pread64, fd, &type, sizeof type, header.e_phoff + i * sizeof(Elf64_Phdr));
    if (type == PT_INTERP) return PROGRAM_DYNAMIC;
  }
  return PROGRAM_STATIC;
}

// A script is of its interpreter's kind.
static inline enum program_kind kind_of_open_program(int fd) {
  char line[256] = {0};
  syscall(SYS_pread64, fd, line, sizeof line - 1, 0);
  if (line[0] != '#' || line[1] != '!') return kind_of_elf_file(fd);
  char* path = line + 2 + strspn(line + 2, " \t");
  path[strcspn(path, " \t\n")] = '\0';
  const int interpreter = open_program(AT_FDCWD, path);
  const enum program_kind kind = kind_of_elf_file(interpreter);
  if (interpreter >= 0) syscall(SYS_close, interpreter);
  return kind;
}

static inline enum program_kind kind_of_program(int folder, const char* path) {
  if (syscall(SYS_faccessat, folder, path, X_OK) != 0) return PROGRAM_MISSING;
  const int fd = open_program(folder, path);
  const enum program_kind kind = kind_of_open_program(fd);
  if (fd >= 0) syscall(SYS_close, fd);
  return kind;
}

// As execvp finds it. `search` is the value of PATH, or null.
static inline enum program_kind kind_of_command(const char* name, const char* search) {
  if (strchr(name, '/')) return kind_of_program(AT_FDCWD, name);
  for (const char* entry = search ? search : "/bin:/usr/bin";; ++entry) {
    char path[1024];
    const size_t length = strcspn(entry, ":");
    if (length + strlen(name) + 3 <= sizeof path) {
      path[0] = '.';
      memcpy(path, entry, length);
      path[length ? length : 1] = '/';
      memcpy(path + (length ? length : 1) + 1, name, strlen(name) + 1);
      const enum program_kind kind = kind_of_program(AT_FDCWD, path);
      if (kind != PROGRAM_MISSING) return kind;
    }
    entry += length;
    if (!*entry) return PROGRAM_MISSING;
  }
}

// From the text of /proc/PID/status. Before Linux 5.9 it tells only whether there are any.
static inline unsigned count_seccomp_filters(const char* status) {
  const char* line = strstr(status, "\nSeccomp_filters:\t");
  if (!line) line = strstr(status, "\nSeccomp:\t");
  if (!line) return strstr(status, "\nCpus_allowed:") ? 0 : UINT_MAX;
  unsigned count = 0;
  for (const char* digit = strchr(line, '\t') + 1; *digit >= '0' && *digit <= '9'; ++digit)
    count = count * 10 + (unsigned)(*digit - '0');
  return count;
}
