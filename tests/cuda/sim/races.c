/* The hooks that the compiler calls before each memory access of a kernel (see prelude.cuh). They
 * keep, for one launch, who last wrote, read and atomically changed each piece of memory. */
#include "races.h"
#include "runtime.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { WRITE, READ, ATOMIC, KINDS } access_kind;
static const char *const kind_names[KINDS] = {"write", "read", "atomic operation"};

/* Time << WHO_BITS | who, or 0 for nobody. Who is a thread, WARPS + a warp for several of its
 * lanes, or BLOCK for several warps. */
typedef uint64_t stamp;
enum { WHO_BITS = 11, WARPS = SIM_MAX_THREADS, BLOCK = (1 << WHO_BITS) - 1 };

typedef struct {
    stamp last[KINDS];
} cell;

/* A page's cells each stand for 1 << shift bytes: its smallest access so far. */
typedef struct {
    char *start;
    cell *cells;
    size_t valid_bytes;
    int shift;
    bool shared;
} page;

enum { WIDEST_SHIFT = 4, FIRST_TABLE = 256, CHUNK_CELLS = 1 << 16 };

typedef struct chunk {
    struct chunk *next;
    cell cells[CHUNK_CELLS];
} chunk;

typedef struct {
    uintptr_t start, bytes;
} range;

static _Thread_local struct {
    page *pages; /* a hash table */
    size_t capacity, count;
    chunk *chunks, *filling; /* kept from launch to launch */
    size_t filled;
    range program, shared;
} shadow;

static bool holds(range r, const void *address)
{
    return (uintptr_t)address - r.start < r.bytes;
}

/* Shared memory is the program's thread-local storage, as kernels have no other. */
static int find_segments(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)size, (void)unused;
    for (const ElfW(Phdr) *h = info->dlpi_phdr; h < info->dlpi_phdr + info->dlpi_phnum; h++) {
        if (h->p_type == PT_TLS)
            shadow.shared = (range){(uintptr_t)info->dlpi_tls_data, h->p_memsz};
        if (h->p_type != PT_LOAD) continue;
        if (!shadow.program.bytes) shadow.program.start = info->dlpi_addr + h->p_vaddr;
        shadow.program.bytes = info->dlpi_addr + h->p_vaddr + h->p_memsz - shadow.program.start;
    }
    return 1; /* the program comes first */
}

void sim_races_begin(void)
{
    if (!shadow.chunks) {
        dl_iterate_phdr(find_segments, NULL);
        shadow.chunks = sim_calloc(1, sizeof(chunk));
    }
    shadow.filling = shadow.chunks;
    shadow.filled = shadow.count = 0;
    shadow.capacity = FIRST_TABLE;
    shadow.pages = sim_calloc(shadow.capacity, sizeof(page));
}

static access_kind strongest_use(const cell *c)
{
    return c->last[WRITE] || c->last[ATOMIC] ? WRITE : c->last[READ] ? READ : KINDS;
}

static void declare_page(const page *p)
{
    for (size_t first = 0, end = 0, cells = SIM_PAGE >> p->shift; first < cells; first = end) {
        const access_kind use = strongest_use(&p->cells[first]);
        while (end < cells && strongest_use(&p->cells[end]) == use)
            end++;
        if (use != KINDS)
            sim_declare(p->start + (first << p->shift), (end - first) << p->shift, use == WRITE);
    }
}

void sim_races_end(void)
{
    for (size_t i = 0; SIM_HAS_TSAN && i < shadow.capacity; i++)
        if (shadow.pages[i].start && !shadow.pages[i].shared) declare_page(&shadow.pages[i]);
    free(shadow.pages);
}

void sim_races_free(void)
{
    while (shadow.chunks) {
        chunk *next = shadow.chunks->next;
        free(shadow.chunks);
        shadow.chunks = next;
    }
}

static cell *take_cells(size_t count)
{
    if (shadow.filled + count > CHUNK_CELLS) {
        if (!shadow.filling->next) shadow.filling->next = sim_calloc(1, sizeof(chunk));
        shadow.filling = shadow.filling->next;
        shadow.filled = 0;
    }
    shadow.filled += count;
    return memset(shadow.filling->cells + shadow.filled - count, 0, count * sizeof(cell));
}

static inline page *slot_of(const char *start)
{
    size_t i = (uintptr_t)start / SIM_PAGE * 0x9E3779B97F4A7C15U >> 32;
    for (;; i++) {
        page *p = &shadow.pages[i & (shadow.capacity - 1)];
        if (p->start == start || !p->start) return p;
    }
}

static void grow_table(void)
{
    page *old = shadow.pages;
    const size_t old_capacity = shadow.capacity;
    shadow.capacity *= 4;
    shadow.pages = sim_calloc(shadow.capacity, sizeof(page));
    for (size_t i = 0; i < old_capacity; i++)
        if (old[i].start) *slot_of(old[i].start) = old[i];
    free(old);
}

typedef struct {
    char *address;
    size_t bytes;
    access_kind kind;
    const void *code;
} memory_access;

__attribute__((noreturn, cold)) static void refuse(memory_access a, const char *fault)
{
    sim_kernel_die("%s: %s of %zu bytes in %s memory; for the line, addr2line -ie PROGRAM %#zx",
                   fault, kind_names[a.kind], a.bytes,
                   holds(shadow.shared, a.address) ? "shared" : "global",
                   (size_t)((uintptr_t)a.code - 1 - shadow.program.start));
}

__attribute__((noinline)) static page *add_page(memory_access a, char *start, int shift)
{
    page p = {start, NULL, SIM_PAGE, shift, holds(shadow.shared, a.address)};
    if (!p.shared) {
        const sim_object *memory = sim_find(SIM_DEVICE_MEMORY, a.address);
        if (!memory) refuse(a, "out of bounds, or host memory");
        if (memory->device != sim_device()) refuse(a, "another device's memory");
        p.valid_bytes = (size_t)(memory->start + memory->bytes - start);
    }
    p.cells = take_cells(SIM_PAGE >> shift);
    if (++shadow.count > shadow.capacity / 2) grow_table();
    page *slot = slot_of(start);
    *slot = p;
    return slot;
}

__attribute__((noinline)) static void refine(page *p, int shift)
{
    cell *finer = take_cells(SIM_PAGE >> shift);
    for (int i = 0; i < SIM_PAGE >> shift; i++)
        finer[i] = p->cells[i >> (p->shift - shift)];
    p->cells = finer;
    p->shift = shift;
}

static inline bool in_this_block(stamp s)
{
    return s >> WHO_BITS >= sim_at.block_start;
}

static inline bool in_this_warp(stamp s)
{
    const int who = (int)(s & BLOCK);
    return (who < WARPS ? who / SIM_WARP : who - WARPS) == sim_at.thread / SIM_WARP;
}

/* Whether CUDA promises that the stamped access is over before what this thread does now. */
static inline bool precedes(stamp s)
{
    if (!in_this_block(s)) return s == 0;
    const uint64_t time = s >> WHO_BITS;
    return time < sim_at.last_barrier || (int)(s & BLOCK) == sim_at.thread ||
           (in_this_warp(s) && time < sim_at.last_syncwarp[sim_at.thread / SIM_WARP]);
}

/* One stamp for the earlier accesses and this one. */
static inline stamp joined(stamp earlier)
{
    int who = sim_at.thread;
    if (!precedes(earlier)) {
        if (!in_this_block(earlier)) return earlier;
        who = in_this_warp(earlier) ? WARPS + who / SIM_WARP : BLOCK;
    }
    return sim_at.now << WHO_BITS | (stamp)who;
}

__attribute__((noreturn, cold)) static void report_race(memory_access a, access_kind kind, stamp s)
{
    char other[32] = "other threads", fault[96];
    if (!in_this_block(s))
        snprintf(other, sizeof other, "another block");
    else if ((s & BLOCK) < WARPS)
        snprintf(other, sizeof other, "thread %d", (int)(s & BLOCK));
    snprintf(fault, sizeof fault, "race with the %s of %s", kind_names[kind], other);
    refuse(a, fault);
}

static inline __attribute__((always_inline)) void check_cell(memory_access a, const page *p,
                                                             size_t index)
{
    cell *c = &p->cells[index];
    if (p->shared && !in_this_block(c->last[WRITE]) && !in_this_block(c->last[READ]) &&
        !in_this_block(c->last[ATOMIC])) { /* what an earlier block left is gone */
        *c = (cell){{0}};
        if (a.kind != WRITE) memset(p->start + (index << p->shift), SIM_POISON, 1U << p->shift);
    }
    for (access_kind kind = WRITE; kind < KINDS; kind++)
        if ((kind == WRITE || kind != a.kind) && !precedes(c->last[kind]))
            report_race(a, kind, c->last[kind]);
    c->last[a.kind] = joined(c->last[a.kind]);
}

static inline __attribute__((always_inline)) void check(const void *address, size_t bytes,
                                                        access_kind kind, const void *code)
{
    const sim_kernel *kernel = sim_at.kernel;
    if (!kernel || holds((range){(uintptr_t)sim_at.stack, SIM_STACK}, address)) return;
    if (kind == READ &&
        (holds((range){(uintptr_t)kernel->arguments, kernel->argument_bytes}, address) ||
         holds(shadow.program, address)))
        return;
    const memory_access a = {(char *)address, bytes, kind, code};
    const int shift = __builtin_ctzl((uintptr_t)address | bytes | 1U << WIDEST_SHIFT);
    for (size_t done = 0, part; done < bytes; done += part) {
        const size_t offset = ((uintptr_t)address + done) % SIM_PAGE;
        char *start = a.address + done - offset;
        part = bytes - done < SIM_PAGE - offset ? bytes - done : SIM_PAGE - offset;
        page *p = slot_of(start);
        if (!p->start)
            p = add_page((memory_access){start + offset, bytes, kind, code}, start, shift);
        if (offset + part > p->valid_bytes) refuse(a, "out of bounds");
        if (shift < p->shift) refine(p, shift);
        for (size_t i = offset >> p->shift; i < (offset + part) >> p->shift; i++)
            check_cell(a, p, i);
    }
}

/* Only the assembler names the hooks. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

#define CALLER __builtin_return_address(0)
#define SIZED_HOOKS(bytes)                                                                         \
    void sim_hook_read##bytes(const void *address)                                                 \
    {                                                                                              \
        check(address, bytes, READ, CALLER);                                                       \
    }                                                                                              \
    void sim_hook_write##bytes(const void *address)                                                \
    {                                                                                              \
        check(address, bytes, WRITE, CALLER);                                                      \
    }
SIZED_HOOKS(1)
SIZED_HOOKS(2)
SIZED_HOOKS(4)
SIZED_HOOKS(8)
SIZED_HOOKS(16)

void sim_hook_read_range(const void *address, size_t bytes)
{
    check(address, bytes, READ, CALLER);
}

void sim_hook_write_range(const void *address, size_t bytes)
{
    check(address, bytes, WRITE, CALLER);
}

void sim_atomic(const void *address, size_t bytes)
{
    check(address, bytes, ATOMIC, CALLER);
}

void *sim_hook_memmove(void *to, const void *from, size_t bytes)
{
    check(from, bytes, READ, CALLER);
    check(to, bytes, WRITE, CALLER);
    return memmove(to, from, bytes);
}

void *sim_hook_memset(void *to, int value, size_t bytes)
{
    check(to, bytes, WRITE, CALLER);
    return memset(to, value, bytes);
}

void sim_hook_nothing(void)
{
}

/* How the records that UBSan's checks pass begin. */
typedef struct {
    const char *file;
    uint32_t line;
} source_place;

void sim_hook_bad_index(const source_place *place, intptr_t index)
{
    sim_kernel_die("out of bounds: index %d of an array at %s:%u", (int)index, place->file,
                   place->line);
}

void sim_hook_bad_pointer(const source_place *place, const void *pointer)
{
    sim_kernel_die("misaligned or invalid pointer %p at %s:%u", pointer, place->file, place->line);
}
