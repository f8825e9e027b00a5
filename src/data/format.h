/* format.h: what an annotation format provides. A new one needs a row in layout.c's table.
 * Ownership: a zeroed mt_layout is empty. It owns its strings; call mt_layout_free in every case.
 * Threads: no shared state. */
#ifndef MT_DATA_FORMAT_H
#define MT_DATA_FORMAT_H

#include "data/names.h"
#include "data/problems.h"
#include "data/split_name.h"
#include "data/store.h"

typedef struct mt_format mt_format;

/* Where one split is. */
typedef struct {
    const mt_format *format;
    char *name;
    char *labels; /* the file or folder of annotations */
    char *list;   /* a file that names the split's images, or NULL */
    bool masks;   /* whether reading keeps them */
} mt_split;

typedef struct {
    mt_split *splits;
    size_t count, capacity;
    mt_error passed_over; /* about a damaged file, for the message when nothing is found */
    char notice[2048];    /* choices that were made, for a warning; or "" */
} mt_layout;

/* Both functions poll `stop`, and name the file at hand as the thread's activity. */
struct mt_format {
    const char *looks_for; /* for the message when nothing is found */
    /* Adds the splits at `path`, a file or a folder; none if it is not of this format. */
    mt_status (*find)(const char *path, mt_stop stop, mt_layout *layout, mt_error *err);
    /* Opens no image. Sizes that the annotations lack are zero. The caller frees `*out`, even
     * after a failure. */
    mt_status (*read)(const mt_split *split, mt_problems *problems, mt_stop stop, mt_store **out,
                      mt_error *err);
    const char *name; /* such as "COCO" */
};

extern const mt_format mt_coco_format, mt_voc_format, mt_yolo_format;
extern const mt_format mt_csv_format, mt_cvat_format, mt_wider_format;

mt_status mt_layout_add(mt_layout *layout, const mt_format *format, const char *name,
                        const char *labels, const char *list, mt_error *err);
/* Adds a sentence to the notice, as far as it fits. */
void mt_layout_note(mt_layout *layout, const char *format, ...) MT_PRINTF(2);
void mt_layout_free(mt_layout *layout);

/* For formats with a label file for each image. */
extern const mt_problem_kind mt_unlabelled_image, mt_repeated_image;
/* Shows progress, if there are many, after the file at `index`. */
void mt_report_label_files(const mt_log *log, size_t index, size_t count);

#endif
