// Each of these ends in a jump, since dlopen looks at its return address to find its caller.
#include <dlfcn.h>
#include <sys/syscall.h>

#include "inprocess/recorder/confinement.h"
#include "inprocess/recorder/libc_hooks.h"
#include "inprocess/recorder/waiting.h"

bool allocator_is_libc;

static struct {
  void* (*dlopen)(const char*, int);
  void* (*dlmopen)(Lmid_t, const char*, int);
  int (*prctl)(long, long, long, long, long);
  long (*syscall)(long, long, long, long, long, long, long);
} original;

// A deep-bound plugin finds libc's allocator first, whichever the program uses.
static void* on_dlopen(const char* path, int flags) {
  if (flags & RTLD_DEEPBIND && !allocator_is_libc && is_recording())
    ask_afresh(QUESTION_BYPASS, 0, BYPASS_DEEPBIND, NULL, NULL);
  return original.dlopen(path, flags);
}

static void* on_dlmopen(Lmid_t space, const char* path, int flags) {
  if (space != LM_ID_BASE && is_recording())
    ask_afresh(QUESTION_BYPASS, 0, BYPASS_DLMOPEN, NULL, NULL);
  return original.dlmopen(space, path, flags);
}

static int on_prctl(long option, long a, long b, long c, long d) {
  if (confinement_by_prctl((int)option, (int)a, b)) confine();
  return original.prctl(option, a, b, c, d);
}

static long on_syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (confinement_by_syscall(number, (int)a, (int)b, c)) confine();
  if (number == SYS_execve) return on_execve((char*)a, (char**)b, (char**)c);
  if (number == SYS_execveat) return on_execveat((int)a, (char*)b, (char**)c, (char**)d, (int)e);
  return original.syscall(number, a, b, c, d, e, f);
}

const struct libc_hook process_hooks[] = {{"dlopen", on_dlopen, &original.dlopen},
                                          {"dlmopen", on_dlmopen, &original.dlmopen},
                                          {"prctl", on_prctl, &original.prctl},
                                          {"syscall", on_syscall, &original.syscall},
                                          {NULL}};
