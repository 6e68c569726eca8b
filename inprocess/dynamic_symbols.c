#include "inprocess/dynamic_symbols.h"

#include "ifunc.h"

// The loader's list for debuggers: glibc exports the first name, and musl the second.
#pragma weak _r_debug
extern struct r_debug* _dl_debug_addr __attribute__((weak));

enum { HIDDEN_VERSION = 0x8000 };

struct r_debug* debugger_interface(void) {
  return &_r_debug ?: _dl_debug_addr;
}

struct link_map* first_object(void) {
  return debugger_interface()->r_map;
}

struct link_map* this_library(void) {
  struct link_map* object = first_object();
  while (object && object->l_ld != _DYNAMIC) object = object->l_next;
  return object;
}

static uintptr_t distance(uintptr_t a, uintptr_t b) { return a > b ? a - b : b - a; }

// glibc adds the load bias to a writable dynamic section in place, and musl never does. The true
// address is the one that lies near the section.
static void* address_in(const struct link_map* object, const ElfW(Dyn) * entry) {
  const uintptr_t section = (uintptr_t)object->l_ld;
  const uintptr_t plain = entry->d_un.d_ptr, biased = plain + object->l_addr;
  return (void*)(distance(plain, section) < distance(biased, section) ? plain : biased);
}

struct dynamic_symbols read_dynamic_symbols(const struct link_map* object) {
  struct dynamic_symbols found = {.load_bias = object->l_addr};
  size_t relative_count = 0;
  for (const ElfW(Dyn)* entry = object->l_ld; entry && entry->d_tag != DT_NULL; ++entry) {
    const ElfW(Sxword) tag = entry->d_tag;
    const ElfW(Xword) value = entry->d_un.d_val;
    if (tag == DT_SYMTAB) found.symbols = address_in(object, entry);
    if (tag == DT_STRTAB) found.names = address_in(object, entry);
    if (tag == DT_VERSYM) found.versions = address_in(object, entry);
    if (tag == DT_GNU_HASH) found.gnu_hash = address_in(object, entry);
    if (tag == DT_HASH) found.sysv_hash = address_in(object, entry);
    if (tag == DT_JMPREL) found.plt_relocations.first = address_in(object, entry);
    if (tag == DT_PLTRELSZ) found.plt_relocations.count = value / sizeof(ElfW(Rela));
    if (tag == DT_RELA) found.data_relocations.first = address_in(object, entry);
    if (tag == DT_RELASZ) found.data_relocations.count = value / sizeof(ElfW(Rela));
    if (tag == DT_RELACOUNT) relative_count = value;
    found.binds_now |= tag == DT_BIND_NOW || (tag == DT_FLAGS && value & DF_BIND_NOW) ||
                       (tag == DT_FLAGS_1 && value & DF_1_NOW);
  }
  found.data_relocations.first += relative_count;
  found.data_relocations.count -= relative_count;
  return found;
}

static bool same_name(const char* a, const char* b) {
  for (; *a == *b; ++a, ++b) {
    if (*a == '\0') return true;
  }
  return false;
}

// Returns the better of `best` and the symbol at `index`. The default version is preferred, but any
// will do: libc_malloc_debug.so has only hidden ones.
static ElfW(Sym) * better_match(const struct dynamic_symbols* object, const char* name,
                                uint32_t index, ElfW(Sym) * best) {
  ElfW(Sym)* symbol = &object->symbols[index];
  if (symbol->st_shndx == SHN_UNDEF || symbol->st_value == 0 ||
      ELF64_ST_BIND(symbol->st_info) == STB_LOCAL ||
      !same_name(object->names + symbol->st_name, name)) {
    return best;
  }
  const bool is_old = object->versions && object->versions[index] & HIDDEN_VERSION;
  return best && is_old != object->prefers_old_versions ? best : symbol;
}

static ElfW(Sym) * find_by_gnu_hash(const struct dynamic_symbols* object, const char* name) {
  uint32_t hash = 5381;
  for (const char* c = name; *c; ++c) hash = hash * 33 + (unsigned char)*c;
  const uint32_t bucket_count = object->gnu_hash[0], first_hashed = object->gnu_hash[1];
  const uint32_t bloom_words = object->gnu_hash[2];
  const uint32_t* buckets = object->gnu_hash + 4 + bloom_words * (sizeof(ElfW(Addr)) / 4);
  const uint32_t* hashes = buckets + bucket_count;  // the low bit marks the last of a bucket
  ElfW(Sym)* best = NULL;
  for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index != 0; ++index) {
    const uint32_t stored = hashes[index - first_hashed];
    if (stored >> 1 == hash >> 1) best = better_match(object, name, index, best);
    if (stored & 1) break;
  }
  return best;
}

static ElfW(Sym) * find_by_sysv_hash(const struct dynamic_symbols* object, const char* name) {
  uint32_t hash = 0;
  for (const char* c = name; *c; ++c) {
    hash = (hash << 4) + (unsigned char)*c;
    hash = (hash ^ (hash >> 24 & 0xf0)) & 0x0fffffff;
  }
  const uint32_t bucket_count = object->sysv_hash[0];
  const uint32_t* buckets = object->sysv_hash + 2;
  const uint32_t* chains = buckets + bucket_count;
  ElfW(Sym)* best = NULL;
  for (uint32_t index = bucket_count ? buckets[hash % bucket_count] : 0; index != STN_UNDEF;
       index = chains[index]) {
    best = better_match(object, name, index, best);
  }
  return best;
}

ElfW(Sym) * find_symbol(const struct dynamic_symbols* object, const char* name) {
  if (!object->symbols || !object->names) return NULL;
  if (object->gnu_hash) return find_by_gnu_hash(object, name);
  return object->sysv_hash ? find_by_sysv_hash(object, name) : NULL;
}

void* find_definition(const struct dynamic_symbols* object, const char* name) {
  const ElfW(Sym)* symbol = find_symbol(object, name);
  if (!symbol) return NULL;
  void* address = (void*)(object->load_bias + symbol->st_value);
  return ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC ? call_ifunc_resolver(address) : address;
}

void* find_first_definition(const char* name) {
  void* function = NULL;
  for (const struct link_map* object = first_object(); object && !function;
       object = object->l_next) {
    const struct dynamic_symbols symbols = read_dynamic_symbols(object);
    function = find_definition(&symbols, name);
  }
  return function;
}

bool is_glibc_loader(const struct dynamic_symbols* object) {
  return find_symbol(object, "_rtld_global") != NULL;
}

// The loaders of glibc and musl both take a symbol whose value is 0 for no definition.
void withdraw_symbol(const struct dynamic_symbols* ours, const char* name) {
  ElfW(Sym)* symbol = find_symbol(ours, name);
  if (symbol) symbol->st_value = 0;
}

void bind_lazy_slots(const struct dynamic_symbols* object, const char* const names[],
                     void* const functions[], size_t count) {
  if (object->binds_now || !object->symbols || !object->names) return;
  for (size_t at = 0; at < object->plt_relocations.count; ++at) {
    const ElfW(Rela)* relocation = &object->plt_relocations.first[at];
    const ElfW(Sym)* symbol = &object->symbols[ELF64_R_SYM(relocation->r_info)];
    if (symbol->st_shndx != SHN_UNDEF) continue;
    for (size_t i = 0; i < count; ++i) {
      if (same_name(object->names + symbol->st_name, names[i])) {
        *(void**)(object->load_bias + relocation->r_offset) = functions[i];
      }
    }
  }
}
