#include "data/question_builtin.h"

#include "data/builtin.h"
#include "data/question_builder.h"

#include <stdio.h>
#include <string.h>

enum { PEOPLE = 10, IDS_PER_IMAGE = 100 };
enum { COLOURS = 6, MAX_OPTIONS = COLOURS, MAX_WORDINGS = 16 };
enum { LEAD = 3 }; /* by which one answer to a wording may be commoner than another */
enum { MIDDLE = 128, MARGIN = 32 }; /* a channel is clearly on or off this far from the middle */

/* Each is 1 less than its channels that are on, as bits: red 1, green 2, blue 4. */
static const char *const colours[COLOURS] = {"red", "green", "yellow", "blue", "magenta", "cyan"};
static const char *const numbers[MT_SCENE_MAX_SHAPES + 1] = {"0", "1", "2", "3", "4"};
static const char *const no_yes[] = {"no", "yes"};

/* With a negative margin: whether anyone might call it that. */
static bool has_colour(const mt_scene_shape *shape, int colour, int margin)
{
    for (int channel = 0; channel < 3; channel++) {
        const int above = shape->colour[channel] - MIDDLE;
        if (((colour + 1) >> channel & 1 ? above : -above) < margin) return false;
    }
    return true;
}

static int count_kind(const mt_scene *scene, int kind)
{
    int count = 0;
    for (int i = 0; i < scene->shape_count; i++)
        count += (int)scene->shapes[i].kind == kind;
    return count;
}

/* These give the answer's place among the options; any other number if there is no clear one. */

static int colour_of_kind(const mt_scene *scene, int kind)
{
    if (count_kind(scene, kind) != 1) return -1;
    for (int i = 0; i < scene->shape_count; i++)
        for (int colour = 0; (int)scene->shapes[i].kind == kind && colour < COLOURS; colour++)
            if (has_colour(&scene->shapes[i], colour, MARGIN)) return colour;
    return -1;
}

static int kind_of_colour(const mt_scene *scene, int colour)
{
    int kind = -1, candidates = 0;
    for (int i = 0; i < scene->shape_count; i++) {
        const mt_scene_shape *shape = &scene->shapes[i];
        candidates += has_colour(shape, colour, -MARGIN);
        if (has_colour(shape, colour, MARGIN)) kind = (int)shape->kind;
    }
    return candidates == 1 ? kind : -1;
}

static int count_from_one(const mt_scene *scene, int subject)
{
    (void)subject;
    return scene->shape_count - 1;
}

static int has_kind(const mt_scene *scene, int kind)
{
    return count_kind(scene, kind) > 0;
}

/* Its wordings are `type`, `before`, one of the subjects, and `after`. */
typedef struct {
    const char *type, *before, *after;
    const char *const *subjects, *const *options;
    int subject_count, option_count;
    mt_answer_type answer_type;
    int (*answer)(const mt_scene *scene, int subject);
} pattern;

static const pattern patterns[] = {
    {"What colour", " is the ", "?", mt_shape_names, colours, MT_SHAPE_KINDS, COLOURS,
     MT_ANSWER_OTHER, colour_of_kind},
    {"What shape", " is the ", " thing?", colours, mt_shape_names, COLOURS, MT_SHAPE_KINDS,
     MT_ANSWER_OTHER, kind_of_colour},
    {"How many", " ", "s are there?", (const char *const[]){"shape"}, numbers + 1, 1,
     MT_SCENE_MAX_SHAPES, MT_ANSWER_NUMBER, count_from_one},
    {"How many", " ", "s are there?", mt_shape_names, numbers, MT_SHAPE_KINDS, 3, MT_ANSWER_NUMBER,
     count_kind},
    {"Is there", " a ", "?", mt_shape_names, no_yes, MT_SHAPE_KINDS, 2, MT_ANSWER_YES_NO, has_kind},
};

/* Counts the answer in `given`, unless it is too far ahead of another. */
static bool keeps_balance(int given[MAX_OPTIONS], int option_count, int answer)
{
    if (answer < 0 || answer >= option_count) return false;
    for (int option = 0; option < option_count; option++)
        if (given[answer] >= given[option] + LEAD) return false;
    given[answer]++;
    return true;
}

static mt_status add_answer(mt_question_builder *builder, const pattern *p, int answer,
                            mt_error *err)
{
    mt_annotation annotation = {.answer_count = PEOPLE, .answer_type = p->answer_type};
    char type[32];
    snprintf(type, sizeof type, "%c%s", p->type[0] - 'A' + 'a', p->type + 1);
    MT_TRY(mt_question_builder_string(builder, type, &annotation.type, err));
    MT_TRY(mt_question_builder_string(builder, p->options[answer], &annotation.main_answer, err));
    for (int person = 0; person < PEOPLE; person++)
        annotation.answers[person] = annotation.main_answer;
    return mt_question_builder_annotate(builder, builder->made->count - 1, &annotation, err);
}

static mt_status ask_about(mt_question_builder *builder, const mt_builtin_picture *picture,
                           int given[MAX_WORDINGS][MAX_OPTIONS], mt_error *err)
{
    int wording = 0;
    for (const pattern *p = patterns; p < patterns + MT_COUNT(patterns); p++)
        for (int subject = 0; subject < p->subject_count; subject++, wording++) {
            const int answer = p->answer(&picture->scene, subject);
            if (!keeps_balance(given[wording], p->option_count, answer)) continue;
            char text[64];
            snprintf(text, sizeof text, "%s%s%s%s", p->type, p->before, p->subjects[subject],
                     p->after);
            MT_TRY(mt_question_builder_ask(builder, picture->id * IDS_PER_IMAGE + wording,
                                           picture->id, picture->name, text, err));
            MT_TRY(add_answer(builder, p, answer, err));
        }
    return MT_OK;
}

mt_status mt_builtin_questions(const mt_data_config *data, const char *split, mt_questions **out,
                               mt_error *err)
{
    const int count = strcmp(split, "train") == 0 ? data->builtin_train : data->builtin_val;
    int given[MAX_WORDINGS][MAX_OPTIONS] = {{0}};
    mt_question_builder builder;
    mt_status status = mt_question_builder_start(&builder, split, NULL, err);
    for (int index = 0; index < count && status == MT_OK; index++) {
        const mt_builtin_picture picture = mt_builtin_picture_at(split, index, data->builtin_size);
        status = ask_about(&builder, &picture, given, err);
    }
    return mt_question_builder_end(&builder, status, out);
}
