// dlopen looks at its return address to find its caller, so its hooks end in a jump.
#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>

#include "inprocess/recorder/confinement.h"
#include "inprocess/recorder/libc_hooks.h"
#include "inprocess/recorder/ring.h"
#include "inprocess/recorder/waiting.h"

bool allocator_is_libc;

static struct {
  void* (*dlopen)(const char*, int);
  void* (*dlmopen)(Lmid_t, const char*, int);
  int (*prctl)(long, long, long, long, long);
  long (*syscall)(long, long, long, long, long, long, long);
  int (*pthread_setname_np)(pthread_t, const char*);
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

// 0 when its name is not to be sent.
static __u32 id_for_name(uintptr_t thread) {
  return session.thread_id_offset && is_recording() ? id_of_thread(thread) : 0;
}

// Without BPF, the tracer has no other way to learn the name of a thread that soon ends.
static void send_thread_name(__u32 thread, const char* name) {
  if (!thread) return;
  __u64 words[2] = {0, 0};
  for (size_t i = 0; i < sizeof words - 1 && name[i]; ++i) ((char*)words)[i] = name[i];
  send_record(record_head(RECORD_THREAD_NAME, RECORD_FIRST, 0, thread), words[0]);
  send_record(record_head(RECORD_THREAD_NAME, 0, 0, thread), words[1]);
}

// Once it has its name, the thread may end and its descriptor go.
static int on_pthread_setname_np(pthread_t thread, const char* name) {
  const __u32 id = id_for_name((uintptr_t)thread);
  const int error = original.pthread_setname_np(thread, name);
  if (error == 0) send_thread_name(id, name);
  return error;
}

static int on_prctl(long option, long a, long b, long c, long d) {
  if (confinement_by_prctl((int)option, (int)a, b)) confine();
  if ((int)option != PR_SET_NAME) return original.prctl(option, a, b, c, d);
  const int result = original.prctl(option, a, b, c, d);
  if (result == 0)
    send_thread_name(id_for_name((uintptr_t)__builtin_thread_pointer()), (const char*)a);
  return result;
}

static long on_syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (confinement_by_syscall(number, (int)a, (int)b, c)) confine();
  if (number == SYS_execve) return on_execve((char*)a, (char**)b, (char**)c);
  if (number == SYS_execveat) return on_execveat((int)a, (char*)b, (char**)c, (char**)d, (int)e);
  return original.syscall(number, a, b, c, d, e, f);
}

const struct libc_hook process_hooks[] = {
    {"dlopen", on_dlopen, &original.dlopen},
    {"dlmopen", on_dlmopen, &original.dlmopen},
    {"prctl", on_prctl, &original.prctl},
    {"pthread_setname_np", on_pthread_setname_np, &original.pthread_setname_np},
    {"syscall", on_syscall, &original.syscall},
    {NULL}};
