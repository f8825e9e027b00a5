/* yolo_config.h: what data.yaml, Darknet's .data and files of class names say about a data set.
 * Ownership: a zeroed config is empty. Call mt_yolo_config_free in every case.
 * Threads: one thread per config. */
#ifndef MT_DATA_YOLO_CONFIG_H
#define MT_DATA_YOLO_CONFIG_H

#include "data/names.h"

enum { MT_YOLO_SPLITS = 3, MT_YOLO_MAX_CONFIG_BYTES = 10000000 };

typedef struct {
    char name[16];    /* its key, such as "val" or "valid" */
    mt_names sources; /* folders and lists of images, as written; none if the split is absent */
} mt_yolo_split;

typedef struct {
    mt_yolo_split splits[MT_YOLO_SPLITS];            /* training, validation, test */
    mt_names classes;                                /* by number; "" for one that is skipped */
    size_t class_count;                              /* as stated, or 0 */
    size_t key_point_values;                         /* in each row, or 0 */
    char root[MT_PATH_MAX], names_file[MT_PATH_MAX]; /* as written, or "" */
} mt_yolo_config;

/* By the extension: .yaml, .yml or .data. */
bool mt_is_yolo_config(const char *path);
mt_status mt_yolo_read_config(const char *path, mt_yolo_config *config, mt_error *err);
void mt_yolo_config_free(mt_yolo_config *config);

/* One name a line. */
mt_status mt_yolo_read_names(const char *path, mt_names *classes, mt_error *err);
/* Whether a file is called as those of class names are, such as classes.txt or obj.names. */
bool mt_is_yolo_names_file(const char *path);
/* Unless the config has class names, reads those that lie in or just above `folder`, if any. */
mt_status mt_yolo_find_names(const char *folder, mt_stop stop, mt_yolo_config *config,
                             mt_error *err);

/* For the readers of the several kinds of file. Their caller adds the place to a message. */

/* The split that `key` names, emptied; or NULL. */
mt_yolo_split *mt_yolo_start_split(mt_yolo_config *config, const char *key);
mt_status mt_yolo_name_class(mt_names *classes, size_t number, const char *name, mt_error *err);
mt_status mt_yolo_parse_count(const char *key, const char *text, size_t *count, mt_error *err);
mt_status mt_yolo_read_yaml(const char *path, mt_yolo_config *config, mt_error *err);

#endif
