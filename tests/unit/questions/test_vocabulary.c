#include "support/support.h"

#include "data/builtin.h"
#include "data/question_builder.h"
#include "data/question_builtin.h"
#include "data/vocabulary.h"
#include "eval/vqa_results.h"

#include <stdio.h>
#include <stdlib.h>

static mt_error err;

/* Question n has the answers of row n, of which the first is its main one and no person's. */
static mt_questions *make_questions(const char *const rows[][5], size_t count)
{
    mt_question_builder builder;
    mt_questions *questions;
    assert_ok(mt_question_builder_start(&builder, "train", "q.json", &err));
    for (size_t i = 0; i < count; i++) {
        mt_annotation annotation = {.answer_count = 4};
        assert_ok(mt_question_builder_ask(&builder, (int64_t)i, 1, "", "What?", &err));
        assert_ok(mt_question_builder_string(&builder, rows[i][0], &annotation.main_answer, &err));
        for (int k = 0; k < 4; k++)
            assert_ok(
                mt_question_builder_string(&builder, rows[i][k + 1], &annotation.answers[k], &err));
        assert_ok(mt_question_builder_annotate(&builder, i, &annotation, &err));
    }
    assert_ok(mt_question_builder_end(&builder, MT_OK, &questions));
    return questions;
}

static void the_first_stored_form_still_loads(void **state)
{
    (void)state;
    char *stored;
    size_t size;
    mt_vocabulary vocabulary = {0};
    assert_ok(mt_read_file(MT_SOURCE_DIR "/tests/samples/vocabulary-v1.json", 1000, &stored, &size,
                           &err));
    assert_ok(mt_vocabulary_parse("file", stored, &vocabulary, &err));
    int32_t ids[6];
    assert_int_equal(mt_vocabulary_encode(&vocabulary, "What is the CAFÉ?", ids, 6), 4);
    assert_memory_equal(ids, ((int32_t[]){3, 1, 2, 4, 0, 0}), sizeof ids);
    assert_string_equal(mt_words_at(&vocabulary.answers, 2), "\"red\"");
    mt_text again = {0};
    mt_vocabulary_json(&again, &vocabulary);
    mt_text_printf(&again, "\n");
    assert_string_equal(again.data, stored);
    mt_text_free(&again);
    mt_vocabulary_free(&vocabulary);
    free(stored);
}

static void a_damaged_stored_form_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"{\"version\":2,\"answers\":[\"a\"]}", "newer mtrain"},
                                           {"{\"answers\":[\"a\"]}", "no version"},
                                           {"{\"version\":1,\"words\":[\"a\"]}", "no answers"},
                                           {"{\"version\":1,\"answers\":[\"a\",\"a\"]}", "twice"},
                                           {"{\"version\":1,\"answers\":[1]}", "not a word"},
                                           {"{\"version\":1,\"answers\":\"a\"}", "must be lists"}};
    for (size_t i = 0; i < MT_COUNT(cases); i++) {
        mt_vocabulary vocabulary = {0};
        assert_fails(mt_vocabulary_parse("last.safetensors", cases[i][0], &vocabulary, &err),
                     MT_ERR_INPUT, "last.safetensors", cases[i][1]);
        mt_vocabulary_free(&vocabulary);
    }
}

static void targets_are_drawn_by_count_from_the_known_answers(void **state)
{
    (void)state;
    enum { DRAWS = 9000 };
    static const char *const rows[][5] = {{"cat", "cat", "lynx", "dog", "cat"},
                                          {"dog", "pug", "pug", "pug", "pug"},
                                          {"ant", "bee", "bee", "bee", "bee"}};
    mt_questions *questions = make_questions(rows, MT_COUNT(rows));
    mt_vocabulary vocabulary = {0};
    assert_ok(mt_vocabulary_build(questions, (mt_vocabulary_limits){2, 1}, &vocabulary, &err));
    const int32_t dog = 0, cat = 1;
    int cats = 0;
    for (uint64_t position = 0; position < DRAWS; position++) {
        mt_random random = mt_random_open(1, MT_RANDOM_ANSWER, position);
        const int32_t drawn = mt_vocabulary_draw_answer(&vocabulary, questions, 0, &random);
        assert_true(drawn == cat || drawn == dog);
        cats += drawn == cat;
        assert_int_equal(mt_vocabulary_draw_answer(&vocabulary, questions, 1, &random), dog);
        assert_int_equal(mt_vocabulary_draw_answer(&vocabulary, questions, 2, &random), -1);
    }
    assert_true(abs(cats - DRAWS * 2 / 3) < 180); /* four standard deviations */
    mt_vocabulary_free(&vocabulary);
    mt_questions_free(questions);
}

static void a_submission_keeps_its_answers_as_text(void **state)
{
    (void)state;
    static const char *const rows[][5] = {{"a", "a", "a", "a", "a"}, {"b", "b", "b", "b", "b"}};
    static const char *const answers[] = {"\"}],\\\n", ""};
    mt_questions *questions = make_questions(rows, MT_COUNT(rows));
    mt_vqa_results results;
    assert_ok(mt_vqa_results_write("results.json", questions, answers, &err));
    assert_ok(mt_vqa_results_read("results.json", questions, (mt_stop){0}, &results, &err));
    for (size_t i = 0; i < MT_COUNT(answers); i++)
        assert_string_equal(results.answers[i], answers[i]);
    mt_vqa_results_free(&results);
    mt_questions_free(questions);
}

/* The nearest of the colour cube's corners. */
static const char *name_of_colour(const int rgb[3])
{
    static const char *const names[2][2][2] = {{{"black", "blue"}, {"green", "cyan"}},
                                               {{"red", "magenta"}, {"yellow", "white"}}};
    return names[rgb[0] > 127][rgb[1] > 127][rgb[2] > 127];
}

/* Answers from the wording, as someone who sees the scene would. */
static void answer_from(const mt_scene *scene, const char *text, char answer[16])
{
    int matches = 0;
    for (const mt_scene_shape *s = scene->shapes; s < scene->shapes + scene->shape_count; s++) {
        const char *kind = mt_shape_names[s->kind], *colour = name_of_colour(s->colour);
        if (!strstr(text, kind) && !strstr(text, colour) && !strstr(text, "shapes")) continue;
        snprintf(answer, 16, "%s", strstr(text, "colour") ? colour : kind);
        matches++;
    }
    if (strstr(text, "What")) assert_int_equal(matches, 1);
    if (strstr(text, "How many")) snprintf(answer, 16, "%d", matches);
    if (strstr(text, "Is there")) snprintf(answer, 16, "%s", matches ? "yes" : "no");
}

static void built_in_answers_are_what_the_scenes_show(void **state)
{
    (void)state;
    static const mt_data_config data = {.builtin_val = 500, .builtin_size = 96};
    mt_questions *questions;
    assert_ok(mt_builtin_questions(&data, "val", &questions, &err));
    assert_true(questions->count > 2000);
    for (size_t i = 0; i < questions->count; i++) {
        const uint32_t image = questions->items[i].image;
        const mt_builtin_picture picture =
            mt_builtin_picture_at("val", (int)questions->images[image].id - 1, data.builtin_size);
        char answer[16] = "";
        answer_from(&picture.scene, mt_question_text(questions, i), answer);
        assert_string_equal(mt_question_main_answer(questions, i), answer);
        assert_string_equal(mt_questions_image_name(questions, image), picture.name);
        assert_int_equal(mt_questions_find(questions, questions->items[i].id), i);
    }
    mt_questions_free(questions);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_stored_form_still_loads),
        cmocka_unit_test(a_damaged_stored_form_is_refused),
        cmocka_unit_test(targets_are_drawn_by_count_from_the_known_answers),
        scratch_test(a_submission_keeps_its_answers_as_text),
        cmocka_unit_test(built_in_answers_are_what_the_scenes_show),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
