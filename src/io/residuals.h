/* residuals.h: the 1-bit wire's residuals, in a file beside their checkpoint, because they depend
 * on how the run is spread over ranks.
 * Ownership: everything is borrowed. Threads: no shared state. */
#ifndef MT_IO_RESIDUALS_H
#define MT_IO_RESIDUALS_H

#include "io/checkpoint.h"

enum { MT_RESIDUALS_VERSION = 1 };

/* Writes the snapshot's residuals, atomically. */
mt_status mt_residuals_write(const char *path, int64_t step, const mt_snapshot *snapshot,
                             mt_error *err);

/* Fills `residuals` from a verified file if it is of this step, layout and count. */
mt_status mt_residuals_read(const mt_safetensors *file, int64_t step, uint64_t layout,
                            float *residuals, size_t count, bool *found, mt_error *err);

#endif
