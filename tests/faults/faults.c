/* Makes one call site fail. The linker's --wrap brings the calls here; the product is unchanged.
 * A site is a function and its nearest callers, so that each user of mt_alloc is one of its own.
 *   MT_FAULT_SITES  a file to which each site is added when it is first reached
 *   MT_FAULT        a line of that file: the first call from there fails */
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/hash.h"
#ifdef WITH_STANDIN
#include "sim/sim.h"
#endif
#ifdef WITH_ONEDNN
#include "cpu/onednn.h"
#endif

/* NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses) */
#define DECLARE(function) __typeof__(function) __real_##function, __wrap_##function
DECLARE(open);
DECLARE(write);
DECLARE(close);
DECLARE(_exit);

extern const char __executable_start[], etext[];

/* The stand-in runtime has frames of its own. */
enum { CALLERS = 3, STANDIN_CALLERS = 4, MOST_FRAMES = 16, SEEN_SLOTS = 1 << 14 };

/* Set before main. */
static const char *chosen;
static int sites_file = -1;

static atomic_bool injected;
static _Atomic uint64_t seen[SEEN_SLOTS];

__attribute__((constructor)) static void read_environment(void)
{
    const char *path = getenv("MT_FAULT_SITES");
    if (path) sites_file = __real_open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    chosen = getenv("MT_FAULT");
}

static bool is_new(const char *site)
{
    const uint64_t hash = mt_hash_bytes(MT_HASH_START, site, strlen(site));
    for (uint64_t slot = hash;; slot++) {
        uint64_t found = 0;
        if (atomic_compare_exchange_strong(&seen[slot % SEEN_SLOTS], &found, hash)) return true;
        if (found == hash) return false;
    }
}

static void say(int fd, const char *prefix, const char *site)
{
    char line[256];
    (void)!__real_write(fd, line, (size_t)snprintf(line, sizeof line, "%s%s\n", prefix, site));
}

static bool fails(const char *function, const void *caller, int callers)
{
    const size_t length = strlen(function);
    if (sites_file < 0 && (!chosen || injected || strncmp(chosen, function, length) != 0))
        return false;
    void *frames[MOST_FRAMES];
    const int depth = backtrace(frames, MOST_FRAMES);
    int first = 0;
    while (first < depth && frames[first] != caller)
        first++;

    char site[192];
    int used = snprintf(site, sizeof site, "%.100s", function);
    for (int i = first; i < depth && i < first + callers; i++) {
        const uintptr_t at = (uintptr_t)frames[i], start = (uintptr_t)__executable_start;
        if (at > start && at < (uintptr_t)etext)
            used +=
                snprintf(site + used, sizeof site - (size_t)used, " %jx", (uintmax_t)(at - start));
    }
    if (sites_file >= 0 && is_new(site)) say(sites_file, "", site);
    if (!chosen || strcmp(site, chosen) != 0 || atomic_exchange(&injected, true)) return false;
    say(STDERR_FILENO, "fault injected: ", site);
    return true;
}

#define FAILS(function) fails(function, __builtin_return_address(0), CALLERS)

#define WRAP(type, function, failure, parameters, arguments)                                       \
    DECLARE(function);                                                                             \
    type __wrap_##function parameters                                                              \
    {                                                                                              \
        return FAILS(#function) ? (failure) : __real_##function arguments;                         \
    }

#define NO_MEMORY (errno = ENOMEM, NULL)
#define NO_SPACE (errno = ENOSPC, -1)

WRAP(void *, malloc, NO_MEMORY, (size_t size), (size))
WRAP(void *, calloc, NO_MEMORY, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NO_MEMORY, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, NO_MEMORY, (void *old, size_t count, size_t size), (old, count, size))
WRAP(int, posix_memalign, ENOMEM, (void **out, size_t alignment, size_t size),
     (out, alignment, size))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *argument),
     (thread, attributes, run, argument))
WRAP(int, fsync, NO_SPACE, (int fd), (fd))
WRAP(int, ftruncate, NO_SPACE, (int fd, off_t size), (fd, size))
WRAP(int, rename, NO_SPACE, (const char *from, const char *to), (from, to))
WRAP(int, link, NO_SPACE, (const char *from, const char *to), (from, to))
WRAP(int, mkdir, NO_SPACE, (const char *path, mode_t mode), (path, mode))

int __wrap_open(const char *path, int flags, ...)
{
    va_list rest;
    va_start(rest, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return flags & O_CREAT && FAILS("open") ? NO_SPACE : __real_open(path, flags, mode);
}

/* Standard error is where the tests look for the message. */
ssize_t __wrap_write(int fd, const void *data, size_t size)
{
    return fd != STDERR_FILENO && FAILS("write") ? NO_SPACE : __real_write(fd, data, size);
}

/* As on a network file system, the descriptor is gone even so. */
int __wrap_close(int fd)
{
    const bool written = (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY;
    const int result = __real_close(fd);
    return written && FAILS("close") ? NO_SPACE : result;
}

/* The checks for leaks are exit handlers. */
void __wrap__exit(int status)
{
    exit(status);
}

#ifdef WITH_STANDIN
DECLARE(sim_call);
bool __wrap_sim_call(const char *function, cudaStream_t stream, const char *detail)
{
    return __real_sim_call(function, stream, detail) &&
           !fails(function, __builtin_return_address(0), STANDIN_CALLERS);
}
#endif

#ifdef WITH_ONEDNN
#define WRAP_ONEDNN(function, parameters, arguments)                                               \
    WRAP(dnnl_status_t, dnnl_##function, dnnl_runtime_error, parameters, arguments)

WRAP_ONEDNN(engine_create, (dnnl_engine_t * out, dnnl_engine_kind_t kind, size_t index),
            (out, kind, index))
WRAP_ONEDNN(stream_create, (dnnl_stream_t * out, dnnl_engine_t engine, unsigned flags),
            (out, engine, flags))
WRAP_ONEDNN(primitive_attr_create, (dnnl_primitive_attr_t * out), (out))
WRAP_ONEDNN(post_ops_create, (dnnl_post_ops_t * out), (out))
WRAP_ONEDNN(primitive_create, (dnnl_primitive_t * out, const_dnnl_primitive_desc_t from),
            (out, from))
WRAP_ONEDNN(memory_create,
            (dnnl_memory_t * out, mt_const_layout layout, dnnl_engine_t engine, void *at),
            (out, layout, engine, at))
WRAP_ONEDNN(primitive_execute,
            (const_dnnl_primitive_t primitive, dnnl_stream_t stream, int count,
             const dnnl_exec_arg_t *arguments),
            (primitive, stream, count, arguments))
WRAP_ONEDNN(stream_wait, (dnnl_stream_t stream), (stream))
#endif
/* NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses) */
