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
void mt_param_import(const mt_param *param, const float *in_file_order, float *flat);

bool mt_same_shape(const mt_file_tensor *a, const mt_file_tensor *b);
/* Fails unless `found`, which may be NULL, is there and has the shape that is wanted. */
mt_status mt_check_tensor(const char *path, const mt_file_tensor *found, mt_file_tensor wanted,
                          mt_error *err);
mt_status mt_check_finite(const char *path, const mt_file_tensor *tensor, const float *values,
                          mt_error *err);

#endif
