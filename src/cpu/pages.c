#include "cpu/pages.h"

#include "base/text.h"
#include "device/device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

mt_status mt_cpu_allocate(size_t bytes, void **out, mt_error *err)
{
    const bool huge = bytes >= HUGE_PAGE;
    if (posix_memalign(out, huge ? HUGE_PAGE : MT_ALIGNMENT, bytes ? bytes : 1) != 0) {
        *out = NULL;
        return mt_fail(err, MT_ERR_MEMORY, "out of host memory: cannot allocate %s",
                       mt_bytes((double)bytes).text);
    }
    if (huge) madvise(*out, bytes, MADV_HUGEPAGE);
    memset(*out, 0, bytes);
    return MT_OK;
}

size_t mt_cpu_available_memory(void)
{
    size_t kilobytes = 0;
    FILE *file = fopen("/proc/meminfo", "re");
    for (char line[256]; file && fgets(line, sizeof line, file);)
        if (strstr(line, "MemAvailable:") || strstr(line, "SwapFree:"))
            kilobytes += strtoull(strchr(line, ':') + 1, NULL, 10);
    if (file) fclose(file);
    return kilobytes ? kilobytes * 1024 : SIZE_MAX;
}
