/* import.h: weights from any file that mtrain reads, with what is known of their model.
 * Ownership: a zeroed mt_import is no file. Close it also after a failure.
 * Threads: one thread. */
#ifndef MT_IO_IMPORT_H
#define MT_IO_IMPORT_H

#include "data/vocabulary.h"
#include "io/architecture.h"
#include "io/checkpoint.h"
#include "io/class_names.h"

enum { MT_MAX_MODEL_CLASSES = 50000 };

typedef struct {
    mt_tensor_file *file;
    mt_naming naming;
    mt_architecture architecture;
    mt_checkpoint_info checkpoint; /* zeroed unless mtrain wrote the file */
    mt_vocabulary vocabulary;      /* of a model that answers questions, which has no naming,
                                      architecture or classes */

    /* After mt_import_name_classes. Label k is classes[k - 1]. */
    const mt_class *classes;
    size_t class_count;
    mt_class *guessed;      /* the same, if the file names none; else NULL */
    mt_names_source source; /* of those */
} mt_import;

/* Fails unless the file holds a backbone or a detector of a kind that mtrain has, or is the
 * checkpoint of a model that answers questions. */
mt_status mt_import_open(mt_import *import, const char *path, mt_stop stop, mt_error *err);
void mt_import_close(mt_import *import);

static inline bool mt_import_answers(const mt_import *import)
{
    return import->checkpoint.vocabulary != NULL;
}

/* Fails unless both the weights and the config's model answer questions, or neither. */
mt_status mt_import_check_kind(const mt_import *import, const mt_config *config, mt_error *err);
/* After that check, it sets the keys that decide what the weights compute, but for those that the
 * user chose, and says what changed. model.type is left alone, and so are the keys of parts that
 * the file lacks. */
mt_status mt_import_configure(const mt_import *import, mt_config *config, const mt_log *log,
                              mt_error *err);
/* The same, for all parts, from the config that the weights in `path` were trained with. */
mt_status mt_inherit_config(mt_config *config, const mt_config *trained, const char *path,
                            const mt_log *log, mt_error *err);

/* `data` may be NULL; if not, it must outlive the classes. */
mt_status mt_import_name_classes(mt_import *import, const mt_store *data, mt_error *err);

typedef struct {
    /* Of a training run. With NULL, the file must hold the whole model, and no other. */
    const mt_store *data;
    uint64_t seed; /* for the parameters that the file does not give */
    const mt_log *log;
    const mt_vocabulary *vocabulary; /* of a training run on questions, in place of `data` */
} mt_load_options;

/* import_load.c. Fills every parameter, and reports what was loaded, left out and newly
 * initialised. A backbone that does not fit is an input error. For training, a head that does not
 * is made anew, and a class keeps its rows of the last layers if it has the same name. */
mt_status mt_import_load(mt_import *import, const mt_params *params, const mt_load_options *options,
                         float *flat, mt_error *err);
/* import_answers.c. Its part for weights that answer questions. Every tensor must fit, and a word
 * or an answer keeps its row if the file has it too. */
mt_status mt_import_load_answering(mt_import *import, const mt_params *params,
                                   const mt_load_options *options, float *flat, mt_error *err);

#endif
