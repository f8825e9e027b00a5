/* What a program that trains through the library is told of each step. */
#include "support/support.h"

#include "mtrain/mtrain.h"

static void note_step(void *text, const mt_step *step)
{
    mt_text_printf(text, "%d/%d %s %d/%d; ", (int)step->step, (int)step->steps,
                   step->stage ? step->stage : "-", (int)step->stage_step, (int)step->stage_steps);
}

static void check_steps(const char *ini, bool resume, const char *expected)
{
    mt_error err;
    mt_text told = {0};
    mt_metrics metrics;
    write_text("run.ini", ini);
    const mt_train_options options = {
        .job = {.config = "run.ini", .cpus = 1, .log = {.user = &told}},
        .out = "run",
        .resume = resume,
        .on_step = note_step};
    assert_ok(mt_train(&options, &metrics, &err));
    assert_string_equal(mt_text_string(&told), expected);
    mt_metrics_free(&metrics);
    mt_text_free(&told);
}

#define TINY "extends = " MT_SOURCE_DIR "/tests/samples/tiny.ini\n[train]\nbatch = 2\nsteps = 2\n"
#define STAGES TINY "[stage.first]\nmodel.type = rpn\n[stage.second]\ntrain.steps = "

static void without_stages_the_run_is_the_stage(void **state)
{
    (void)state;
    check_steps(TINY, false, "1/2 - 1/2; 2/2 - 2/2; ");
}

static void a_step_has_its_place_in_its_stage_also_after_a_resume(void **state)
{
    (void)state;
    check_steps(STAGES "1\n", false, "1/3 first 1/2; 2/3 first 2/2; 3/3 second 1/1; ");
    check_steps(STAGES "3\n", true, "4/5 second 2/3; 5/5 second 3/3; ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(without_stages_the_run_is_the_stage),
        scratch_test(a_step_has_its_place_in_its_stage_also_after_a_resume),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
