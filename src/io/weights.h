/* weights.h: parameters to and from files, which hold them in PyTorch's layout.
 * Ownership: everything is borrowed. `flat` is laid out by the parameter table.
 * Threads: no shared state. */
#ifndef MT_IO_WEIGHTS_H
#define MT_IO_WEIGHTS_H

#include "graph/params.h"
#include "io/safetensors.h"

/* The parameter as an F32 tensor of a file. */
mt_file_tensor mt_param_in_file(const mt_param *param, const char *name);
void mt_param_export(const mt_param *param, const float *flat, float *in_file_order);
/* Reads the tensor called `name`, which must be there, of the right shape and finite. */
mt_status mt_param_import(const mt_param *param, const mt_safetensors *file, const char *name,
                          float *flat, mt_error *err);

typedef struct {
    bool whole;    /* every parameter must come from the file */
    uint64_t seed; /* for those that do not */
    const mt_log *log;
} mt_load_options;

/* Fills every parameter from a detector or a bare backbone under any prefix, or with `file` NULL
 * from the seed alone. Reports what was loaded, left out and newly initialised. A backbone that
 * does not fit is an input error; a head that does not is made anew. */
mt_status mt_weights_load(const mt_params *params, const mt_safetensors *file,
                          const mt_load_options *options, float *flat, mt_error *err);

#endif
