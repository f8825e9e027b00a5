/* state_dict.h: a detector's weights as torchvision's FasterRCNN or MaskRCNN loads them.
 * Ownership: everything is borrowed. Threads: no shared state. */
#ifndef MT_IO_STATE_DICT_H
#define MT_IO_STATE_DICT_H

#include "base/stop.h"
#include "io/checkpoint.h"

typedef enum { MT_STATE_DICT_PTH, MT_STATE_DICT_SAFETENSORS } mt_state_dict_format;

typedef struct {
    const char *path;
    mt_state_dict_format format;
    const mt_config *config; /* with eval.min_size resolved */
    const mt_params *params;
    const float *weights; /* laid out by `params` */
    const mt_class *classes;
    size_t class_count;
    const mt_checkpoint_info *source; /* what else to keep of a checkpoint; or NULL */
} mt_state_dict;

/* Fails with an input error that names the keys if torchvision cannot compute the model. The other
 * two call it. */
mt_status mt_state_dict_check(const mt_state_dict *dict, mt_error *err);

/* Writes atomically, with the config and the classes. The bytes depend on the contents alone. */
mt_status mt_state_dict_write(const mt_state_dict *dict, mt_stop stop, mt_error *err);
/* Appends Python that builds the matching `model` and loads the file into it. */
mt_status mt_state_dict_python(const mt_state_dict *dict, mt_text *python, mt_error *err);

#endif
