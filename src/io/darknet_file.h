/* darknet_file.h: Darknet's .weights files, which hold numbers and no names, and the .cfg and
 * .names beside them.
 * Ownership: an open file owns all that it points to. Threads: no shared state. */
#ifndef MT_IO_DARKNET_FILE_H
#define MT_IO_DARKNET_FILE_H

#include "data/names.h"
#include "data/store.h"
#include "io/darknet_cfg.h"
#include "io/mapped_file.h"
#include "io/safetensors.h"

enum { MT_DARKNET_LAYER_TENSORS = 5, MT_DARKNET_SIGNATURE_BYTES = 8 };
/* What Darknet's norms add to the variance. */
#define MT_DARKNET_EPS 1e-5

/* One of our parameters. The tensor's name is not set. */
typedef struct {
    mt_name name;
    mt_file_tensor tensor;
} mt_darknet_tensor;

/* Lists those of a layer in a file's order, and returns their number. */
int mt_darknet_tensors(const mt_darknet *net, int layer,
                       mt_darknet_tensor tensors[MT_DARKNET_LAYER_TENSORS]);

typedef struct {
    mt_mapped_file mapped;
    size_t header_bytes;
    mt_darknet_cfg cfg;
    char cfg_path[MT_PATH_MAX]; /* empty if there is none, and `cfg` is the published one */
    int layers;                 /* how many of the network's it holds */
    mt_names names;
    mt_class *classes; /* NULL unless a .names file has them */
} mt_darknet_file;

bool mt_is_darknet(const char start[MT_DARKNET_SIGNATURE_BYTES]);
/* Without a .cfg, the size tells the network and the number of classes. Close it also after a
 * failure. */
mt_status mt_darknet_open(const char *path, mt_darknet_file **out, mt_error *err);
/* Accepts NULL. */
void mt_darknet_close(mt_darknet_file *file);

static inline bool mt_darknet_is_whole(const mt_darknet_file *file)
{
    return file->layers == file->cfg.net.count;
}

typedef struct {
    const mt_config *config; /* with eval.min_size resolved */
    const mt_params *params;
    const float *weights; /* laid out by `params` */
    const mt_class *classes;
    size_t class_count;
} mt_darknet_model;

/* `path` ends in .weights. Writes the .cfg and the .names beside it, and each file atomically. A
 * model that Darknet cannot compute is an input error. */
mt_status mt_darknet_write(const char *path, const mt_darknet_model *model, mt_stop stop,
                           mt_error *err);

#endif
