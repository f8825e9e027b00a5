#include "io/class_names.h"

#include "base/memory.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { COCO_CLASSES = 80, COCO_IDS = 90, NUMBER_BYTES = 24 };

/* By id from 1. Ten ids were never used. */
/* clang-format off */
static const char *const coco[COCO_IDS] = {
    "person", "bicycle", "car", "motorcycle", "airplane", "bus", "train", "truck", "boat",
    "traffic light", "fire hydrant", NULL, "stop sign", "parking meter", "bench", "bird", "cat",
    "dog", "horse", "sheep", "cow", "elephant", "bear", "zebra", "giraffe", NULL, "backpack",
    "umbrella", NULL, NULL, "handbag", "tie", "suitcase", "frisbee", "skis", "snowboard",
    "sports ball", "kite", "baseball bat", "baseball glove", "skateboard", "surfboard",
    "tennis racket", "bottle", NULL, "wine glass", "cup", "fork", "knife", "spoon", "bowl",
    "banana", "apple", "sandwich", "orange", "broccoli", "carrot", "hot dog", "pizza", "donut",
    "cake", "chair", "couch", "potted plant", "bed", NULL, "dining table", NULL, NULL, "toilet",
    NULL, "tv", "laptop", "mouse", "remote", "keyboard", "cell phone", "microwave", "oven",
    "toaster", "sink", "refrigerator", NULL, "book", "clock", "vase", "scissors", "teddy bear",
    "hair drier", "toothbrush"};
/* clang-format on */

/* As Darknet and Pascal VOC have them. */
static const char *const spellings[][2] = {
    {"motorcycle", "motorbike"},     {"airplane", "aeroplane"},       {"couch", "sofa"},
    {"potted plant", "pottedplant"}, {"dining table", "diningtable"}, {"tv", "tvmonitor"}};

static char *name_in(const mt_store *data, const char *name)
{
    for (size_t i = 0; data && name && i < data->class_count; i++)
        if (strcasecmp(data->classes[i].name, name) == 0) return data->classes[i].name;
    return NULL;
}

/* Spells them as the data does, and counts those that it has. */
static size_t name_as_coco(mt_class *classes, size_t count, const mt_store *data)
{
    size_t shared = 0;
    for (int id = 1; id <= COCO_IDS; id++) {
        const char *name = coco[id - 1];
        if (!name && count == COCO_CLASSES) continue;
        char *known = name_in(data, name);
        for (size_t i = 0; name && !known && i < MT_COUNT(spellings); i++)
            if (strcmp(name, spellings[i][0]) == 0) known = name_in(data, spellings[i][1]);
        shared += known != NULL;
        *classes++ = (mt_class){id, known ? known : (char *)(name ? name : "N/A")};
    }
    return shared;
}

static mt_names_source source_in(const mt_store *data, size_t count)
{
    if (!data || !data->class_count) return MT_NAMES_ARE_NUMBERS;
    if (data->class_count == count) return MT_NAMES_IN_ORDER;
    const bool labels =
        data->classes[0].id >= 0 && data->classes[data->class_count - 1].id == (int64_t)count;
    return labels ? MT_NAMES_BY_ID : MT_NAMES_ARE_NUMBERS;
}

const mt_class mt_any_object = {1, "object"};

mt_status mt_guess_classes(size_t count, const mt_store *data, mt_class **classes,
                           mt_names_source *source, mt_error *err)
{
    mt_class *list = *classes = mt_alloc(count, sizeof *list + NUMBER_BYTES, err);
    if (!list) return MT_ERR_MEMORY;
    *source = source_in(data, count);
    if (count == COCO_CLASSES || count == COCO_IDS) {
        /* Another data set may have as many classes, and a "person" among them. */
        const size_t shared = name_as_coco(list, count, data);
        if (*source == MT_NAMES_ARE_NUMBERS || 2 * shared > data->class_count) {
            *source = MT_NAMES_OF_COCO;
            return MT_OK;
        }
    }
    for (size_t i = 0; i < count; i++) {
        list[i] = (mt_class){(int64_t)i + 1, (char *)(list + count) + i * NUMBER_BYTES};
        snprintf(list[i].name, NUMBER_BYTES, "%zu", i + 1);
        const ptrdiff_t named = *source == MT_NAMES_IN_ORDER ? (ptrdiff_t)i
                                : *source == MT_NAMES_BY_ID  ? mt_store_find_class(data, list[i].id)
                                                             : -1;
        if (named >= 0) list[i] = data->classes[named];
    }
    return MT_OK;
}
