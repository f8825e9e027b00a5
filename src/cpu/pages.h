/* pages.h: large zeroed buffers, on huge pages where the system has them. Release with free(). */
#ifndef MT_CPU_PAGES_H
#define MT_CPU_PAGES_H

#include "base/error.h"

#include <stddef.h>

mt_status mt_cpu_allocate(size_t bytes, void **out, mt_error *err);

/* What the system could hand out now, swap included; SIZE_MAX if it does not say. */
size_t mt_cpu_available_memory(void);

#endif
