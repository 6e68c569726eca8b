// bin/PROGRAM in the portable archive: starts the real program with the bundled loader and
// libraries.
//
// An ELF file names its loader by an absolute path, which an archive that is unpacked anywhere
// cannot give. Executing the loader would make /proc/self/exe the loader, and the programs start
// their workers and find liballoctrace.so by that. So this maps the loader and jumps into it.
//
// Nothing relocates this file, so it may hold no pointer in static data.
#include <asm/unistd.h>
#include <elf.h>
#include <entry.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <linux/mman.h>
#include <stddef.h>

#include "packaging/portable/hidden_variables.h"

#define BUNDLED "../lib/alloctrace/bundled/"

enum { MAX_SEGMENTS = 32, ADDED_ARGUMENTS = 8 };

struct loader {
  uintptr_t entry, headers, header_count;
};

static char loader_path[PATH_MAX + sizeof(BUNDLED LOADER)];
static char program_path[PATH_MAX + sizeof(BUNDLED PROGRAM)];

static void write_error(const char* text) {
  for (; *text; text++) system_call(__NR_write, 2, (long)text, 1, 0, 0, 0);
}

// A system call's result, unless that is an error.
static long require(long result) {
  if (result >= 0) return result;
  write_error(PROGRAM ": cannot load ");
  write_error(loader_path);
  write_error("; keep the archive's folders together, on a mount without noexec\n");
  return system_call(__NR_exit_group, 127, 0, 0, 0, 0, 0);
}

// Without /proc, the path that was executed has to do.
static void find_bundled(char* path, const char* name, const char* executed) {
  long length = system_call(__NR_readlink, (long)"/proc/self/exe", (long)path, PATH_MAX, 0, 0, 0);
  if (length < 0) {
    for (length = 0; executed[length] && length < PATH_MAX; length++)
      path[length] = executed[length];
  }
  while (length > 0 && path[length - 1] != '/') length--;
  while ((path[length++] = *name++)) {
  }
}

static uintptr_t page_start(uintptr_t address) { return address / PAGE_BYTES * PAGE_BYTES; }
static uintptr_t page_end(uintptr_t address) { return page_start(address + PAGE_BYTES - 1); }

static uintptr_t map(uintptr_t start, uintptr_t end, long rights, long flags, long file,
                     uintptr_t offset) {
  return require(
      system_call(__NR_mmap, start, end - start, rights, flags | MAP_PRIVATE, file, offset));
}

static void map_segment(long file, uintptr_t base, const Elf64_Phdr* segment) {
  const long rights = PROT_READ | (segment->p_flags & PF_W ? PROT_WRITE : 0) |
                      (segment->p_flags & PF_X ? PROT_EXEC : 0);
  const uintptr_t start = base + segment->p_vaddr;
  const uintptr_t zeros = start + segment->p_filesz, end = start + segment->p_memsz;
  map(page_start(start), zeros, rights, MAP_FIXED, file, page_start(segment->p_offset));
  if (zeros == end) return;
  for (uintptr_t at = zeros; at < page_end(zeros); at++) *(volatile char*)at = 0;
  if (end > page_end(zeros)) map(page_end(zeros), end, rights, MAP_FIXED | MAP_ANONYMOUS, -1, 0);
}

static void read_exactly(long file, void* buffer, long bytes, uintptr_t offset) {
  require(system_call(__NR_pread64, file, (long)buffer, bytes, offset, 0, 0) - bytes);
}

static struct loader map_loader(void) {
  static Elf64_Ehdr header;
  static Elf64_Phdr segments[MAX_SEGMENTS];
  const long file = require(system_call(__NR_open, (long)loader_path, O_RDONLY, 0, 0, 0, 0));
  read_exactly(file, &header, sizeof header, 0);
  require(MAX_SEGMENTS - header.e_phnum);
  read_exactly(file, segments, header.e_phnum * sizeof *segments, header.e_phoff);
  uintptr_t bytes = 0;
  for (int i = 0; i < header.e_phnum; i++) {
    if (segments[i].p_type == PT_LOAD) bytes = segments[i].p_vaddr + segments[i].p_memsz;
  }
  const uintptr_t base = map(0, bytes, PROT_NONE, MAP_ANONYMOUS, -1, 0);
  for (int i = 0; i < header.e_phnum; i++) {
    if (segments[i].p_type == PT_LOAD) map_segment(file, base, &segments[i]);
  }
  system_call(__NR_close, file, 0, 0, 0, 0, 0);
  return (struct loader){base + header.e_entry, base + header.e_phoff, header.e_phnum};
}

static Elf64_auxv_t* find_auxiliary(Elf64_auxv_t* entry, uintptr_t type) {
  while (entry->a_type != type && entry->a_type != AT_NULL) entry++;
  return entry;
}

// The stack has the count of arguments, those, a null, the environment, a null, and the auxiliary
// vector. The loader gets a copy that makes it the program that was executed.
__attribute__((noreturn, used)) static void launch(uintptr_t* stack) {
  const uintptr_t count = stack[0];
  char** const environment = (char**)&stack[count + 2];
  char** last = environment;
  while (*last) last++;
  Elf64_auxv_t* const auxiliary = (Elf64_auxv_t*)(last + 1);

  const char* executed = (const char*)find_auxiliary(auxiliary, AT_EXECFN)->a_un.a_val;
  find_bundled(loader_path, BUNDLED LOADER, executed);
  find_bundled(program_path, BUNDLED PROGRAM, executed);
  const struct loader loader = map_loader();
  find_auxiliary(auxiliary, AT_ENTRY)->a_un.a_val = loader.entry;
  find_auxiliary(auxiliary, AT_PHDR)->a_un.a_val = loader.headers;
  find_auxiliary(auxiliary, AT_PHNUM)->a_un.a_val = loader.header_count;
  change_loader_variables(environment, 'L', HIDDEN_L);

  const uintptr_t* const end = (uintptr_t*)(find_auxiliary(auxiliary, AT_NULL) + 1);
  uintptr_t* const copy = __builtin_alloca_with_align(
      (end - stack + ADDED_ARGUMENTS) * sizeof *stack, 8 * STACK_ALIGNMENT);
  volatile uintptr_t* next = copy;
  *next++ = count + ADDED_ARGUMENTS;
  *next++ = (uintptr_t)loader_path;
  *next++ = (uintptr_t) "--inhibit-cache";
  *next++ = (uintptr_t) "--library-path";
  *next++ = (uintptr_t) "$ORIGIN";
  *next++ = (uintptr_t) "--preload";
  *next++ = (uintptr_t) "librestore_variables.so";
  *next++ = (uintptr_t) "--argv0";
  *next++ = stack[1];
  *next++ = (uintptr_t)program_path;
  for (const uintptr_t* word = &stack[2]; word < end; word++) *next++ = *word;
  enter(loader.entry, copy);
}
