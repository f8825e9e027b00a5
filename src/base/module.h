/* module.h: where our code was loaded from.
 * Threads: no shared state. */
#ifndef MT_BASE_MODULE_H
#define MT_BASE_MODULE_H

#include "base/file.h"

/* The running program. */
mt_status mt_program_file(char path[MT_PATH_MAX], mt_error *err);
/* libmtrain, or NULL if our code is part of the program. Valid for good. */
const char *mt_library_file(void);

#endif
