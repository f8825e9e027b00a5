#include "base/thread.h"

#include <signal.h>

#ifdef __SANITIZE_THREAD__
/* These libraries are not instrumented. The sanitizer sees their calls to the C library, but not
 * what orders them: oneDNN's atomics, and glibc's own lock in the mktime that libzip calls. The
 * second name is known only with glibc's debug symbols. */
const char *__tsan_default_suppressions(void);
const char *__tsan_default_suppressions(void)
{
    return "called_from_lib:libdnnl.so\nrace:tzset_internal\n";
}
#endif

mt_status mt_thread_start(pthread_t *thread, void *(*run)(void *), void *context, const char *what,
                          mt_error *err)
{
    /* Debuggers, sanitizers and profilers need these in the thread that they concern. */
    static const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGPROF};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < MT_COUNT(own); i++)
        sigdelset(&blocked, own[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    const int cause = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause == 0) return MT_OK;
    return mt_fail(err, MT_ERR_MEMORY, "cannot start %s: %s", what, mt_reason(cause).text);
}
