/* hub_fetch OWNER/NAME [stop]: prints the local path, and progress on standard error. With "stop"
 * it asks to stop once bytes have arrived, and exits with 3. */
#include "io/hub.h"

#include <stdio.h>

static void show_progress(void *started, const mt_progress *progress)
{
    *(bool *)started = progress->done > 0;
    fprintf(stderr, "progress %.0f %.0f\n", progress->done, progress->total);
}

static bool has_started(void *started)
{
    return *(bool *)started;
}

int main(int argc, char **argv)
{
    if (argc < 2) return 2;
    bool started = false;
    const mt_log log = {.progress = show_progress, .user = &started};
    const mt_stop stop = {argc > 2 ? has_started : NULL, &started};
    char path[MT_PATH_MAX];
    mt_error err;
    const mt_status status = mt_hub_fetch(argv[1], &log, stop, path, &err);
    if (status == MT_OK) return puts(path) < 0;
    fprintf(stderr, "%s\n", err.message);
    return status == MT_STOPPED ? 3 : status == MT_ERR_INPUT ? 2 : 1;
}
