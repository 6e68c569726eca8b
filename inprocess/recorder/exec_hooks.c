// Passing the recorder on to the programs that the process starts, and telling the tracer of each,
// so that one which never connects is missed. A child of vfork runs this in its parent's memory, so
// it changes nothing outside its stack.
#include <alloca.h>
#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <wordexp.h>

#include "abi/preload.h"
#include "inprocess/checker/checker.h"
#include "inprocess/dynamic_symbols.h"
#include "inprocess/recorder/environment.h"
#include "inprocess/recorder/libc_hooks.h"
#include "inprocess/recorder/waiting.h"

enum { MAX_BYTES_ON_STACK = 8192 };

typedef char* const* strings;
typedef __typeof__(posix_spawn) spawn_function;

static struct {
  int (*execve)(const char*, strings, strings);
  int (*execvpe)(const char*, strings, strings);
  int (*fexecve)(int, strings, strings);
  spawn_function *posix_spawn, *posix_spawnp, *old_posix_spawn, *old_posix_spawnp;
  int (*system)(const char*);
  FILE* (*popen)(const char*, const char*);
  int (*wordexp)(const char*, wordexp_t*, int);
} original;

struct launch {
  enum { BY_PATH, BY_SEARCH, BY_DESCRIPTOR, BY_FOLDER } how;
  int fd;
  const char* path;
  strings arguments, environment;
  int flags;
  // For posix_spawn.
  spawn_function* spawn;
  pid_t* child;
  const posix_spawn_file_actions_t* actions;
  const posix_spawnattr_t* attributes;
};

static enum program_kind classify(const struct launch* launch) {
  if (may_be_confined()) return PROGRAM_CONFINED;
  const int saved = errno;
  enum program_kind kind = PROGRAM_MISSING;
  if (launch->how == BY_SEARCH) {
    kind = kind_of_command(launch->path, find_variable(environ, "PATH"));
  } else if (launch->how != BY_PATH && !*launch->path) {
    kind = kind_of_open_program(launch->fd);
  } else {
    kind = kind_of_program(launch->how == BY_PATH ? AT_FDCWD : launch->fd, launch->path);
  }
  // posix_spawn may change the folder first.
  if (kind == PROGRAM_MISSING && launch->child) kind = PROGRAM_DYNAMIC;
  // A process that has just dropped root may still have the capabilities that its exec will take.
  if ((kind == PROGRAM_DYNAMIC || kind == PROGRAM_STATIC) &&
      syscall(SYS_faccessat, AT_FDCWD, this_library()->l_name, R_OK) != 0) {
    kind = PROGRAM_WITHOUT_LIBRARY;
  }
  errno = saved;
  return kind;
}

// As ldd does. The library would be in the list.
static bool only_lists_libraries(const struct launch* launch, enum program_kind kind) {
  const strings arguments = launch->arguments;
  return find_variable(launch->environment, "LD_TRACE_LOADED_OBJECTS") ||
         (kind == PROGRAM_STATIC && strstr(launch->path, "/ld-") && arguments && arguments[0] &&
          arguments[1] && strncmp(arguments[1], "--", 2) == 0 &&
          (strcmp(arguments[1], "--list") == 0 || strcmp(arguments[1], "--verify") == 0));
}

// In a child of vfork, the region is still the right one to ask in.
static void announce(enum question_kind question, const struct launch* launch,
                     enum program_kind kind, pid_t pid) {
  if (!is_connected()) return;
  const char* name = strrchr(launch->path, '/');
  if (!ask_afresh(question, kind | (launch->child ? QUESTION_SPAWNED : 0), (__u32)pid,
                  name ? name + 1 : launch->path, NULL))
    ADD(session.control->lost_processes, question == QUESTION_EXEC);
}

static int start_program(const struct launch* launch, strings environment) {
  if (launch->child) {
    return launch->spawn(launch->child, launch->path, launch->actions, launch->attributes,
                         launch->arguments, environment);
  }
  switch (launch->how) {
    case BY_PATH: return original.execve(launch->path, launch->arguments, environment);
    case BY_SEARCH: return original.execvpe(launch->path, launch->arguments, environment);
    case BY_DESCRIPTOR: return original.fexecve(launch->fd, launch->arguments, environment);
    default:
      return (int)syscall(SYS_execveat, launch->fd, launch->path, launch->arguments, environment,
                          launch->flags);
  }
}

// A large environment is copied to memory that a parent keeps if its vfork child's exec succeeds.
static int start_with_recorder(const struct launch* launch) {
  const size_t bytes = bytes_with_recorder(launch->environment);
  if (bytes <= MAX_BYTES_ON_STACK)
    return start_program(launch, add_recorder_variables(launch->environment, alloca(bytes)));
  void* room = map_private(bytes);
  if (!room) return start_program(launch, launch->environment);
  const int result = start_program(launch, add_recorder_variables(launch->environment, room));
  raw_syscall(SYS_munmap, (long)room, (long)bytes, 0, 0, 0, 0);
  return result;
}

// The variable is there already if the program is another run's, or while it is lent to a shell.
static int launch_program(struct launch launch) {
  const enum program_kind kind = classify(&launch);
  if (kind == PROGRAM_MISSING || only_lists_libraries(&launch, kind))
    return start_program(&launch, launch.environment);
  // 0 stands for the process that owns the region.
  const pid_t self =
      kind == PROGRAM_CONFINED ? 0 : (pid_t)raw_syscall(SYS_getpid, 0, 0, 0, 0, 0, 0);
  if (!launch.child && session.checks_errors) check_heap_before_exec(self);
  if (!launch.child) announce(QUESTION_EXEC, &launch, kind, self);
  const bool preloads = kind <= PROGRAM_STATIC && !tracer_is_stalled() &&
                        !find_variable(launch.environment, RECORDER_VARIABLE);
  const int result =
      preloads ? start_with_recorder(&launch) : start_program(&launch, launch.environment);
  if (!launch.child) {
    announce(QUESTION_EXEC_FAILED, &launch, kind, self);
  } else if (result == 0) {
    announce(QUESTION_EXEC, &launch, kind, *launch.child);
  }
  return result;
}

#define LAUNCH(way, ...) launch_program((struct launch){.how = (way), __VA_ARGS__})

int on_execve(const char* path, strings arguments, strings environment) {
  return LAUNCH(BY_PATH, .path = path, .arguments = arguments, .environment = environment);
}

static int on_execvpe(const char* name, strings arguments, strings environment) {
  return LAUNCH(BY_SEARCH, .path = name, .arguments = arguments, .environment = environment);
}

static int on_execv(const char* path, strings arguments) {
  return on_execve(path, arguments, environ);
}

static int on_execvp(const char* name, strings arguments) {
  return on_execvpe(name, arguments, environ);
}

static int on_fexecve(int fd, strings arguments, strings environment) {
  return LAUNCH(BY_DESCRIPTOR, .fd = fd, .path = "", .arguments = arguments,
                .environment = environment);
}

int on_execveat(int fd, const char* path, strings arguments, strings environment, int flags) {
  return LAUNCH(BY_FOLDER, .fd = fd, .path = path, .arguments = arguments,
                .environment = environment, .flags = flags);
}

static int exec_list(int (*exec)(const char*, strings, strings), const char* path, char* first,
                     va_list rest, bool has_environment) {
  va_list counted;
  va_copy(counted, rest);
  size_t count = 1;
  for (const char* each = first; each; each = va_arg(counted, char*)) ++count;
  const strings environment = has_environment ? va_arg(counted, strings) : environ;
  va_end(counted);
  char** arguments = alloca(count * sizeof(char*));
  arguments[0] = first;
  for (size_t i = 1; i < count; ++i) arguments[i] = va_arg(rest, char*);
  return exec(path, arguments, environment);
}

#define EXEC_LIST(name, exec, has_environment)                              \
  static int name(const char* path, char* first, ...) {                     \
    va_list rest;                                                           \
    va_start(rest, first);                                                  \
    const int result = exec_list(exec, path, first, rest, has_environment); \
    va_end(rest);                                                           \
    return result;                                                          \
  }

EXEC_LIST(on_execl, on_execve, false)
EXEC_LIST(on_execle, on_execve, true)
EXEC_LIST(on_execlp, on_execvpe, false)

#define SPAWN(name, way)                                                                          \
  static int on_##name(pid_t* child, const char* path, const posix_spawn_file_actions_t* actions, \
                       const posix_spawnattr_t* attributes, strings arguments,                    \
                       strings environment) {                                                     \
    pid_t unwanted = 0;                                                                           \
    return LAUNCH(way, .path = path, .arguments = arguments, .environment = environment,          \
                  .spawn = original.name, .child = child ?: &unwanted, .actions = actions,        \
                  .attributes = attributes);                                                      \
  }

SPAWN(posix_spawn, BY_PATH)
SPAWN(posix_spawnp, BY_SEARCH)
SPAWN(old_posix_spawn, BY_PATH)
SPAWN(old_posix_spawnp, BY_SEARCH)

// These three start the shell with `environ`, past every hook.
static bool begin_shell_call(void) {
  const struct launch shell = {.how = BY_PATH, .path = "/bin/sh"};
  if (classify(&shell) <= PROGRAM_STATIC && !tracer_is_stalled() && lend_recorder_variables())
    return true;
  ADD(session.control->lost_processes, 1);
  return false;
}

static int on_system(const char* command) {
  const bool has_lent = begin_shell_call();
  const int status = original.system(command);
  if (has_lent) take_back_recorder_variables();
  return status;
}

static FILE* on_popen(const char* command, const char* mode) {
  const bool has_lent = begin_shell_call();
  FILE* stream = original.popen(command, mode);
  if (has_lent) take_back_recorder_variables();
  return stream;
}

static int on_wordexp(const char* words, wordexp_t* result, int flags) {
  const bool runs_commands = !(flags & WRDE_NOCMD) && (strstr(words, "$(") || strchr(words, '`'));
  const bool has_lent = runs_commands && begin_shell_call();
  const int error = original.wordexp(words, result, flags);
  if (has_lent) take_back_recorder_variables();
  return error;
}

const struct libc_hook exec_hooks[] = {
    {"execve", on_execve, &original.execve},
    {"execvpe", on_execvpe, &original.execvpe},
    {"execv", on_execv, NULL},
    {"execvp", on_execvp, NULL},
    {"execl", on_execl, NULL},
    {"execle", on_execle, NULL},
    {"execlp", on_execlp, NULL},
    {"fexecve", on_fexecve, &original.fexecve},
    {"execveat", on_execveat, NULL},
    {"posix_spawn", on_posix_spawn, &original.posix_spawn},
    {"posix_spawnp", on_posix_spawnp, &original.posix_spawnp},
    {"system", on_system, &original.system},
    {"popen", on_popen, &original.popen},
    {"wordexp", on_wordexp, &original.wordexp},
    {"posix_spawn", on_old_posix_spawn, &original.old_posix_spawn, true},
    {"posix_spawnp", on_old_posix_spawnp, &original.old_posix_spawnp, true},
    {NULL}};
