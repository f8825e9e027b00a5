#include "data/split_name.h"

#include "data/names.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

mt_split_kind mt_split_kind_of_word(const char *word, size_t length)
{
    static const struct {
        const char *word;
        mt_split_kind kind;
    } usual[] = {{"train", MT_NAMED_TRAIN},       {"training", MT_NAMED_TRAIN},
                 {"trainval", MT_NAMED_TRAINVAL}, {"val", MT_NAMED_VAL},
                 {"valid", MT_NAMED_VAL},         {"validation", MT_NAMED_VAL},
                 {"test", MT_NAMED_TEST},         {"testing", MT_NAMED_TEST}};
    for (size_t i = 0; i < MT_COUNT(usual); i++)
        if (strlen(usual[i].word) == length && strncasecmp(word, usual[i].word, length) == 0)
            return usual[i].kind;
    return MT_NAMED_OTHER;
}

mt_split_meaning mt_split_meaning_of(const char *name)
{
    unsigned kinds = 0, words = 0;
    while (*name) {
        size_t length = 0;
        while (isalpha((unsigned char)name[length]))
            length++;
        kinds |= mt_split_kind_of_word(name, length);
        words += length > 0;
        name += length ? length : 1;
    }
    if (kinds > MT_NAMED_TEST) kinds = MT_NAMED_OTHER; /* such as "train_test" */
    return (mt_split_meaning){(mt_split_kind)kinds, kinds && words == 1};
}

void mt_split_name_of_file(const char *path, char name[MT_PATH_MAX])
{
    static const char *const nameless[] = {"_annotations", "annotations", "instances", "labels",
                                           "result"};
    const char *file_name = mt_path_name(path);
    if (mt_starts_with(file_name, "instances_")) file_name += strlen("instances_");
    snprintf(name, MT_PATH_MAX, "%s", file_name);
    char *extension = strrchr(name, '.');
    if (extension) *extension = '\0';
    if (mt_ends_with(name, ".coco")) *strrchr(name, '.') = '\0';
    bool named = name[0];
    for (size_t i = 0; i < MT_COUNT(nameless); i++)
        named &= strcasecmp(name, nameless[i]) != 0;
    if (!named) snprintf(name, MT_PATH_MAX, MT_UNNAMED_SPLIT);
}
