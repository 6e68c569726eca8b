#include "inprocess/recorder/loader_watch.h"

#include "inprocess/dynamic_symbols.h"

static int take_if_loader(struct dl_phdr_info* object, size_t bytes, void* base) {
  (void)bytes;
  if (object->dlpi_addr != (uintptr_t)base) return 0;
  for (const ElfW(Phdr)* segment = object->dlpi_phdr;
       segment != object->dlpi_phdr + object->dlpi_phnum; ++segment) {
    if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
    session.loader_start = object->dlpi_addr + segment->p_vaddr;
    session.loader_bytes = segment->p_memsz;
  }
  return 1;
}

// A program that names _r_debug has a copy of it, so DT_DEBUG is the better way there.
void find_loader(void) {
  const volatile struct r_debug* loader_state = debugger_interface();
  for (const ElfW(Dyn)* entry = first_object()->l_ld; entry && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == DT_DEBUG && entry->d_un.d_ptr) loader_state = (void*)entry->d_un.d_ptr;
  }
  session.loader_state = (uintptr_t)loader_state;
  dl_iterate_phdr(take_if_loader, (void*)loader_state->r_ldbase);
}
