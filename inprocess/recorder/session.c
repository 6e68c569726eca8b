#include "inprocess/recorder/session.h"

#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "abi/arch.h"
#include "abi/preload.h"
#include "inprocess/dynamic_symbols.h"
#include "inprocess/recorder/stack_cache.h"
#include "inprocess/recorder/waiting.h"

_Thread_local struct thread_state own_thread;
struct session session = {.unloads = 1};

static struct recorder_start hooked;
static int (*clock_of_thread)(pthread_t, clockid_t*);

// How long a new program waits for a tracer whose heartbeat it cannot see yet.
enum { WELCOME_WAITS = 30 };

static void* map_memory(void* place, size_t bytes, int flags, int fd) {
  const long address =
      raw_syscall(SYS_mmap, (long)place, (long)bytes, PROT_READ | PROT_WRITE, flags, fd, 0);
  return address < 0 ? NULL : (void*)address;
}

// A huge page would add megabytes to a process that touches a few entries.
void* map_private(size_t bytes) {
  void* memory = map_memory(NULL, bytes, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
  if (memory) raw_syscall(SYS_madvise, (long)memory, (long)bytes, MADV_NOHUGEPAGE, 0, 0, 0);
  return memory;
}

static void close_descriptor(long fd) { raw_syscall(SYS_close, fd, 0, 0, 0, 0, 0); }

// A filter that the program inherited may forbid sockets. The loader has just made these calls.
static bool has_more_filters_than_tracer(void) {
  char status[8192];
  const long fd = raw_syscall(SYS_openat, AT_FDCWD, (long)"/proc/self/status", O_RDONLY, 0, 0, 0);
  if (fd < 0) return true;
  const long length = raw_syscall(SYS_read, fd, (long)status, sizeof status - 1, 0, 0, 0);
  close_descriptor(fd);
  status[length > 0 ? length : 0] = '\0';
  unsigned allowed = 0;
  for (size_t i = 0; i < sizeof session.address.seccomp_filters; ++i)
    allowed = allowed * 10 + (unsigned)(session.address.seccomp_filters[i] - '0');
  return count_seccomp_filters(status) > allowed;
}

static bool keeps_waiting_for_welcome(struct patience* patience) {
  return session.control ? tracer_is_alive(patience) : ++patience->silent_waits < WELCOME_WAITS;
}

// The socket's timeouts are one wait long.
static bool say_hello(long socket, const struct recorder_hello* hello) {
  static const struct timeval timeout = {0, WAIT_NS / 1000};
  raw_syscall(SYS_setsockopt, socket, SOL_SOCKET, SO_SNDTIMEO, (long)&timeout, sizeof timeout, 0);
  raw_syscall(SYS_setsockopt, socket, SOL_SOCKET, SO_RCVTIMEO, (long)&timeout, sizeof timeout, 0);
  struct sockaddr_un name = {AF_UNIX, "\0" RECORDER_VARIABLE};
  memcpy(name.sun_path + sizeof RECORDER_VARIABLE, session.address.socket, SECRET_CHARS);
  const long name_bytes = sizeof name.sun_family + sizeof RECORDER_VARIABLE + SECRET_CHARS;
  struct patience patience = {0};
  long result = 0;
  do {
    result = raw_syscall(SYS_connect, socket, (long)&name, name_bytes, 0, 0, 0);
  } while (result == -EINTR || (result == -EAGAIN && keeps_waiting_for_welcome(&patience)));
  return result == 0 &&
         raw_syscall(SYS_sendto, socket, (long)hello, sizeof *hello, MSG_NOSIGNAL, 0, 0) > 0;
}

// The descriptors are those of the control and the region; any that did not come stays -1.
static bool receive_welcome(long socket, int fds[2]) {
  struct recorder_welcome welcome = {{0}};
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(2 * sizeof(int))];
  } rights = {0};
  struct iovec data = {&welcome, sizeof welcome};
  struct msghdr message = {
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof rights};
  struct patience patience = {0};
  long result = 0;
  do {
    result = raw_syscall(SYS_recvmsg, socket, (long)&message, MSG_CMSG_CLOEXEC, 0, 0, 0);
  } while (result == -EINTR || (result == -EAGAIN && keeps_waiting_for_welcome(&patience)));
  if (result > 0 && message.msg_controllen != 0 && rights.header.cmsg_type == SCM_RIGHTS)
    memcpy(fds, CMSG_DATA(&rights.header), rights.header.cmsg_len - CMSG_LEN(0));
  return result >= SECRET_CHARS && fds[1] >= 0 &&
         memcmp(welcome.secret, session.address.welcome_secret, SECRET_CHARS) == 0;
}

static bool map_shared_memory(const int fds[2]) {
  if (!session.control)
    session.control = map_memory(NULL, sizeof *session.control, MAP_SHARED, fds[0]);
  struct recorder_region* region = map_memory(
      session.region, sizeof *region, MAP_SHARED | (session.region ? MAP_FIXED : 0), fds[1]);
  if (!region || !session.control) return false;
  session.region = region;
  session.number = session.ring_number = region->image;
  return true;
}

static bool connect_to_tracer(void) {
  struct recorder_hello hello = {RECORDER_PROTOCOL, session.ring_number, {0}};
  memcpy(hello.secret, session.address.hello_secret, SECRET_CHARS);
  const long socket = raw_syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, 0, 0, 0);
  if (socket < 0) return false;
  int fds[2] = {-1, -1};
  const bool connected =
      say_hello(socket, &hello) && receive_welcome(socket, fds) && map_shared_memory(fds);
  close_descriptor(socket);
  for (int i = 0; i < 2; ++i) {
    if (fds[i] >= 0) close_descriptor(fds[i]);
  }
  return connected;
}

// The main thread calls it, whose ID is the process's.
static __u32 find_thread_id_offset(void) {
  static const __u32 offsets[] = THREAD_ID_OFFSETS;
  const long pid = raw_syscall(SYS_getpid, 0, 0, 0, 0, 0, 0);
  for (size_t i = 0; i < sizeof offsets / sizeof *offsets; ++i) {
    if (*(const int*)((const char*)__builtin_thread_pointer() + offsets[i]) == pid)
      return offsets[i];
  }
  return 0;
}

bool open_session(const char* address) {
  if (strlen(address) < sizeof session.address) return false;
  memcpy(&session.address, address, sizeof session.address);
  if (has_more_filters_than_tracer() || !connect_to_tracer()) return false;
  session.sample_bytes = session.region->sample_bytes;
  session.initial_sp = session.region->initial_sp;
  session.thread_id_offset = find_thread_id_offset();
  session.process = map_private(PAGE_BYTES);
  if (!session.process ||
      raw_syscall(SYS_madvise, (long)session.process, PAGE_BYTES, MADV_WIPEONFORK, 0, 0, 0) != 0) {
    return false;
  }
  session.process->state = SESSION_CONNECTING;
  clock_of_thread = find_first_definition("pthread_getcpuclockid");
  return true;
}

bool begin_recording(struct recorder_start start) {
  start.unloads = LOAD(session.unloads);
  session.process->every_call = session.sample_bytes == 0;
  session.region->start = hooked = start;
  __u64 may_hook = 0;
  const struct word_pair question = {record_head(QUESTION_START, 0, 0, 0), 0};
  const bool answered = ask(question, NULL, &may_hook);
  STORE(session.process->state, SESSION_RECORDING);
  return may_hook || !answered;
}

// A clock's ID holds the thread's, which libc knows without a system call.
static __u32 pid_of_new_child(void) {
  if (!session.is_confined) return (__u32)raw_syscall(SYS_getpid, 0, 0, 0, 0, 0, 0);
  clockid_t clock = -1;
  if (clock_of_thread) clock_of_thread(pthread_self(), &clock);
  return ~clock >> 3;
}

static void report_unconnected(void) {
  const __u32 pid = pid_of_new_child();
  __u32* slot = &session.control->unconnected[pid % UNCONNECTED_SLOTS];
  struct patience patience = {0};
  for (bool posted = false; pid != 0;) {
    __u32 none = 0;
    if (posted && LOAD(*slot) != pid) return;
    posted = posted || __atomic_compare_exchange_n(slot, &none, pid, false, __ATOMIC_SEQ_CST,
                                                   __ATOMIC_SEQ_CST);
    ring_doorbell();
    if (!await_change(slot, none ?: pid, &patience)) break;
  }
  ADD(session.control->lost_processes, 1);
}

// The child may go on to drop privileges, and its parent acts on what the region holds.
static void stay_unconnected(void) {
  if (!session.is_confined) {
    map_memory(session.region, sizeof *session.region,
               MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1);
  }
  STORE(session.process->state, SESSION_UNCONNECTED);
}

static void connect_child(void) {
  enum session_state forked = SESSION_FORKED;
  if (!__atomic_compare_exchange_n(&session.process->state, &forked, SESSION_CONNECTING, false,
                                   __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
    return;
  }
  if (session.children_stay_stopped) {
    stay_unconnected();
  } else if (session.is_confined || tracer_is_stalled() || !connect_to_tracer()) {
    report_unconnected();
    stay_unconnected();
  } else {
    forget_cached_stacks();  // the new ring has none of them
    begin_recording(hooked);
  }
}

enum session_state update_state(void) {
  if (LOAD(session.process->state) == SESSION_FORKED) connect_child();
  if (LOAD(session.process->state) == SESSION_RECORDING && LOAD(session.region->stop)) {
    session.children_stay_stopped = true;  // they inherit the probes
    STORE(session.process->state, SESSION_STOPPED);
  }
  return LOAD(session.process->state);
}

// Only errno tells a handler that the fork has failed.
static _Thread_local int errno_before_fork;

void before_fork(void) {
  may_be_confined();
  ADD(session.control->forks_pending, 1);
  errno_before_fork = errno;
  errno = 0;
}

void after_fork_in_parent(void) {
  if (errno == EAGAIN || errno == ENOMEM) {
    ADD(session.control->forks_pending, -1);
  } else {
    errno = errno_before_fork;
  }
}

// It connects at once, since it may soon change its root, its namespaces or its filters.
void after_fork_in_child(void) {
  update_state();
  ADD(session.control->forks_pending, -1);
  errno = errno_before_fork;
}

void confine(void) {
  if (is_connected()) STORE(session.region->confined, 1);
  STORE(session.is_confined, true);
}

bool may_be_confined(void) {
  __u64 has_filters = 0;
  if (is_connected() && !LOAD(session.is_confined) &&
      ask_afresh(QUESTION_FILTERS, 0, 0, NULL, &has_filters) && has_filters) {
    confine();
  }
  return LOAD(session.is_confined);
}
