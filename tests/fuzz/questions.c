/* The input as a VQA file with both lists, as a results file, and as a stored vocabulary. */
#include "fuzz.h"

#include "data/question_builtin.h"
#include "data/question_reader.h"
#include "data/vocabulary.h"
#include "eval/vqa_eval.h"
#include "eval/vqa_results.h"

static void check_vocabulary(const mt_vocabulary *vocabulary)
{
    mt_error err;
    mt_text first = {0}, second = {0};
    mt_vocabulary again = {0};
    mt_vocabulary_json(&first, vocabulary);
    expect_ok(mt_vocabulary_parse("stored", first.data, &again, &err));
    mt_vocabulary_json(&second, &again);
    expect(strcmp(first.data, second.data) == 0);
    mt_vocabulary_free(&again);
    mt_text_free(&first);
    mt_text_free(&second);
}

static void check_accuracy(const mt_questions *questions, const char *const *answers)
{
    mt_error err;
    mt_metrics metrics;
    expect_ok(mt_vqa_evaluate(questions, answers, &metrics, &err));
    expect(metrics.accuracy >= 0 && metrics.accuracy <= 1);
    mt_metrics_free(&metrics);
}

static void check_questions(const mt_questions *questions)
{
    mt_error err;
    mt_vocabulary vocabulary = {0};
    expect_ok(mt_vocabulary_build(questions, (mt_vocabulary_limits){3, 1}, &vocabulary, &err));
    check_vocabulary(&vocabulary);
    const char **answers = calloc(questions->count, sizeof *answers);
    expect(answers);
    for (size_t i = 0; i < questions->count; i++) {
        int32_t ids[4];
        const int length =
            mt_vocabulary_encode(&vocabulary, mt_question_text(questions, i), ids, 4);
        expect(length >= 1 && ids[length - 1] > 0 &&
               ids[length - 1] < mt_vocabulary_word_ids(&vocabulary));
        expect(mt_questions_find(questions, questions->items[i].id) == (ptrdiff_t)i);
        expect(questions->items[i].answer_count > 0);
        answers[i] = mt_question_main_answer(questions, i);
    }
    check_accuracy(questions, answers);
    free(answers);
    mt_vocabulary_free(&vocabulary);
}

static void try_as_questions(fuzz_path path)
{
    mt_error err;
    const mt_split split = {.name = "all", .labels = path.text, .list = path.text};
    bool refused = false;
    for (int collecting = 0; collecting < 2; collecting++) {
        mt_problems problems = {.log = fuzz_log(), .collecting = collecting};
        mt_questions *questions;
        bool stops = !fuzz_accepted(
            mt_questions_read(&split, &problems, (mt_stop){0}, &questions, &err), &err, path.text);
        for (size_t i = 0; i < problems.count; i++)
            stops |= problems.items[i].stops_training;
        if (collecting) expect(stops == refused);
        refused = stops;
        if (questions && questions->annotated) check_questions(questions);
        mt_questions_free(questions);
        mt_problems_free(&problems);
    }
}

static void try_as_results(fuzz_path path)
{
    static const mt_data_config data = {.builtin_val = 1, .builtin_size = 64};
    static mt_questions *truth;
    mt_error err;
    if (!truth) expect_ok(mt_builtin_questions(&data, "val", &truth, &err));
    mt_vqa_results results;
    if (fuzz_accepted(mt_vqa_results_read(path.text, truth, (mt_stop){0}, &results, &err), &err,
                      path.text))
        check_accuracy(truth, results.answers);
    mt_vqa_results_free(&results);
}

static void try_as_vocabulary(const uint8_t *data, size_t size)
{
    mt_error err;
    mt_text text = {0};
    mt_vocabulary vocabulary = {0};
    mt_text_append(&text, (const char *)data, size);
    if (fuzz_accepted(mt_vocabulary_parse("stored", text.data, &vocabulary, &err), &err, "stored"))
        check_vocabulary(&vocabulary);
    mt_vocabulary_free(&vocabulary);
    mt_text_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fuzz_path path = fuzz_write("input.json", data, size);
    try_as_questions(path);
    try_as_results(path);
    try_as_vocabulary(data, size);
    return 0;
}
