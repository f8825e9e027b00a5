/* yolo_paths.h: where the paths of a YOLO data set lead, and which label file an image has.
 * Threads: one thread per finder. */
#ifndef MT_DATA_YOLO_PATHS_H
#define MT_DATA_YOLO_PATHS_H

#include "data/finder.h"
#include "data/yolo_config.h"

/* Where a path in the config at `config_path` leads, or "" if nowhere. A folder of images that is
 * absent still counts if that of its labels is there. */
mt_status mt_yolo_resolve(mt_finder *finder, const char *config_path, const mt_yolo_config *config,
                          const char *written, char path[MT_PATH_MAX], mt_error *err);

/* Adds the paths of the images of a list, whether they exist or not. `root` is one
 * more folder that they may be relative to, or NULL. */
mt_status mt_yolo_read_list(mt_finder *finder, const char *list, const char *root, mt_names *images,
                            mt_error *err);

/* Where custom puts the images of `label_folder`; it may not exist. */
mt_status mt_yolo_image_folder(const char *label_folder, char folder[MT_PATH_MAX], mt_error *err);
/* Adds the folders that exist and may hold the labels of the images in `folder`, likeliest first.
 */
mt_status mt_yolo_label_folders(mt_finder *finder, const char *folder, mt_names *label_folders,
                                mt_error *err);
/* The path of the image's label file in the first of `label_folders` that has it, or "". */
mt_status mt_yolo_label_file(mt_finder *finder, const mt_names *label_folders, const char *image,
                             char path[MT_PATH_MAX], mt_error *err);

#endif
