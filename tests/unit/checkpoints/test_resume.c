#include "fixture.h"

#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define SAMPLE(name) MT_SOURCE_DIR "/tests/samples/" name ".safetensors"
#define LAST "run/last.safetensors"

static void copy_file(const char *from, const char *to)
{
    mt_error err;
    char *data;
    size_t size;
    assert_ok(mt_read_file(from, 1 << 20, &data, &size, &err));
    write_bytes(to, data, size);
    free(data);
}

/* Leaves the run open and not begun. */
static void run_to_step_3(test_run *run)
{
    open_run(run, 3, 0);
    run->residuals = true;
    for (int step = 1; step <= 3; step++)
        submit(run, MT_SAVE_LAST, step);
    save(run, MT_SAVE_BEST, 3);
    close_run(run);
    open_run(run, 3, -1);
}

static int64_t found_step(const test_run *run, const mt_run_folder *folder)
{
    mt_error err;
    mt_resume resume = {0};
    assert_ok(mt_resume_find(&resume, folder, &run->log, &err));
    const int64_t step = resume.file ? resume.info.step : -1;
    mt_resume_close(&resume);
    return step;
}

static void check_every_field(const char *path)
{
    mt_error err;
    mt_resume resume = {0};
    assert_ok(mt_resume_open(&resume, path, &err));
    const mt_checkpoint_info *info = &resume.info;
    assert_true(info->step == 9 && info->data == UINT64_MAX && info->ap == 0.1);
    assert_memory_equal(&info->loss_scale, (&(mt_loss_scale){1024, 3, 2}), sizeof(mt_loss_scale));
    assert_true(info->class_count == 1 && info->classes[0].id == -4);
    assert_string_equal(info->classes[0].name, "a \"cat\"");
    assert_int_equal(resume.config->train.seed, 5);
    assert_true(info->image_count == 30 && info->object_count == 70 && info->nonfinite_steps == 1);
    assert_memory_equal(&info->patience, (&(mt_patience){1.0 / 3, 4, 2}), sizeof(mt_patience));
    assert_int_equal(info->skipped_image_count, 2);
    assert_true(info->skipped_images[0] == 29 && info->skipped_images[1] == 0);
    mt_resume_close(&resume);
}

static void every_field_is_read_back_also_from_the_stored_sample(void **state)
{
    (void)state;
    mt_error err;
    test_run run;
    open_run(&run, 1, 0);
    const mt_checkpoint_info info = {.config = "[train]\nseed = 5\n",
                                     .classes = &(mt_class){-4, "a \"cat\""},
                                     .class_count = 1,
                                     .step = 9,
                                     .loss_scale = {1024, 3, 2},
                                     .data = UINT64_MAX,
                                     .ap = 0.1,
                                     .image_count = 30,
                                     .object_count = 70,
                                     .patience = {1.0 / 3, 4, 2},
                                     .nonfinite_steps = 1,
                                     .skipped_images = (uint32_t[]){29, 0},
                                     .skipped_image_count = 2};
    run.residuals = true;
    take_filled(&run, MT_SAVE_LAST, 9);
    assert_ok(mt_saver_submit(run.saver, &info, &err));
    close_run(&run);
    check_every_field(LAST);
    check_every_field(SAMPLE("checkpoint-v1-summed"));
    assert_int_equal(step_in(&run, SAMPLE("checkpoint-v1-summed")), 9);

    mt_text metadata = {0};
    const mt_checkpoint_info ordinary = info_at(1);
    assert_ok(mt_checkpoint_describe(&ordinary, &metadata, &err));
    static const char ending[] = "mtrain.ap\0000.125";
    assert_memory_equal(metadata.data + metadata.length - sizeof ending, ending, sizeof ending);
    mt_text_free(&metadata);
}

static void the_threshold_is_optional(void **state)
{
    (void)state;
    mt_error err;
    const char *const samples[] = {SAMPLE("checkpoint-v1-summed"),
                                   SAMPLE("checkpoint-v1-threshold")};
    for (size_t i = 0; i < MT_COUNT(samples); i++) {
        mt_resume resume = {0};
        assert_ok(mt_resume_open(&resume, samples[i], &err));
        assert_true(resume.info.threshold == (i ? 0.7 : 0));
        mt_resume_close(&resume);
    }
}

static void a_checkpoint_may_name_its_stage(void **state)
{
    (void)state;
    mt_error err;
    mt_resume resume = {0};
    int stage;
    assert_ok(mt_resume_open(&resume, SAMPLE("checkpoint-v1-stage"), &err));
    assert_ok(mt_resume_find_stage(&resume, resume.whole, &stage, &err));
    assert_true(stage == 1 && resume.info.steps_before == 4 && resume.info.step == 7);
    assert_ok(mt_resume_check_proposals(&resume, UINT64_MAX, &err));
    assert_fails(mt_resume_find_stage(&resume, resume.config, &stage, &err), MT_ERR_INPUT,
                 "had the stages rpn, head");
    mt_resume_close(&resume);
}

static void a_checkpoint_may_hold_an_average_and_class_aps(void **state)
{
    (void)state;
    mt_error err;
    mt_resume resume = {0};
    mt_param param = {"weight", mt_vector(MT_F32, 2), .file_rank = 1, .trainable = true};
    const mt_params params = {.params = &param, .param_count = 1};
    float weights[2], average[2];
    assert_ok(mt_resume_open(&resume, SAMPLE("checkpoint-v1-average"), &err));
    assert_true(resume.info.class_ap[0] == 0.25 && resume.info.class_ap[1] == -1);
    assert_ok(mt_checkpoint_read(resume.file, &params, &(mt_snapshot){.weights = weights}, &err));
    assert_true(weights[1] == 2);
    const mt_snapshot both = {.weights = weights, .average = average};
    assert_ok(mt_checkpoint_read(resume.file, &params, &both, &err));
    assert_true(weights[1] == 4 && average[1] == 2);
    mt_resume_close(&resume);
}

static void no_flipped_bit_goes_unseen(void **state)
{
    (void)state;
    mt_error err;
    char *data;
    size_t size;
    assert_ok(mt_read_file(SAMPLE("checkpoint-v1-summed"), 1 << 20, &data, &size, &err));
    write_bytes("file", data, size);
    /* Damage to the checksum's own name leaves a whole file that has no checksum. */
    const long name = strstr(data + 8, "mtrain.crc32") - data;
    free(data);
    for (long offset = 0; offset < (long)size; offset++)
        for (int bit = 0; bit < 8; bit++) {
            if (offset >= name && offset < name + (long)strlen("mtrain.crc32")) continue;
            mt_safetensors *file;
            flip_bit("file", offset, bit);
            if (mt_safetensors_open("file", &file, &err) == MT_OK)
                assert_fails(mt_safetensors_verify(file, &err), MT_ERR_INPUT, "file: the checksum");
            mt_safetensors_close(file);
            flip_bit("file", offset, bit);
        }
}

static void damaged_checkpoints_are_set_aside_and_later_files_dropped(void **state)
{
    (void)state;
    test_run run;
    run_to_step_3(&run);
    assert_int_equal(found_step(&run, &run.folder), 3);
    assert_int_equal(run.lines.length, 0);

    write_text(LAST ".damaged", "from another day");
    flip_bit(LAST, -1, 0);
    assert_int_equal(truncate("run/step-00000002.safetensors", 100), 0);
    mt_error err;
    mt_run_folder unlocked;
    const test_path before = listing();
    assert_ok(mt_run_folder_name(&unlocked, "run", &err));
    assert_int_equal(found_step(&run, &unlocked), 1);
    assert_string_equal(listing().text, before.text);

    assert_int_equal(found_step(&run, &run.folder), 1);
    assert_contains(run.lines.data, "warning: " LAST ": the checksum", "cut short",
                    "falling back to run/step-00000001", "is now " LAST ".damaged-2");
    close_run(&run);
    open_run(&run, 3, 1);
    assert_string_equal(listing().text, "best last last.damaged last.damaged-2 residuals-00000001 "
                                        "step-00000002.damaged");
    assert_int_equal(step_in(&run, LAST), 1);
    assert_int_equal(logged_steps(), 1);
    close_run(&run);
}

static void a_missing_last_falls_back_and_nothing_but_damage_fails(void **state)
{
    (void)state;
    mt_error err;
    test_run run;
    run_to_step_3(&run);
    unlink(LAST);
    assert_int_equal(found_step(&run, &run.folder), 2);
    assert_contains(run.lines.data, "warning: " LAST " is missing");

    write_text("run/step-00000001.safetensors", "");
    flip_bit("run/step-00000002.safetensors", -5, 7);
    const test_path before = listing();
    mt_resume resume = {0};
    assert_fails(mt_resume_find(&resume, &run.folder, NULL, &err), MT_ERR_INPUT, "step-00000001",
                 "--overwrite");
    assert_string_equal(listing().text, before.text);
    close_run(&run);

    /* Files that only look like ours are the user's. */
    write_text("run/step-7.safetensors", "");
    open_run(&run, 3, 0);
    assert_string_equal(listing().text, "step-7");
    assert_int_equal(found_step(&run, &run.folder), -1);
    close_run(&run);
}

static void a_newer_version_is_an_error_and_not_damage(void **state)
{
    (void)state;
    mt_error err;
    test_run run;
    run_to_step_3(&run);
    const mt_metadata_entry versions[] = {{"mtrain.version", "2"},
                                          {"mtrain.residuals_version", "2"}};
    const mt_safetensors_contents contents = {.metadata = versions, .metadata_count = 2};
    assert_ok(mt_safetensors_write(LAST, &contents, &err));
    copy_file(LAST, "run/best.safetensors");
    copy_file(LAST, "run/residuals-00000003.safetensors");
    const test_path before = listing();

    mt_resume resume = {0};
    mt_best_score best;
    bool found;
    assert_fails(mt_resume_find(&resume, &run.folder, NULL, &err), MT_ERR_INPUT, "a newer mtrain");
    mt_resume_close(&resume);
    assert_fails(mt_resume_best(&run.folder, NULL, &best, &err), MT_ERR_INPUT, "a newer mtrain");
    assert_fails(mt_resume_residuals(&run.folder, 3, 0, NULL, 0, NULL, &found, &err), MT_ERR_INPUT,
                 "a newer mtrain");
    assert_string_equal(listing().text, before.text);
    close_run(&run);
}

static void damaged_best_weights_are_set_aside(void **state)
{
    (void)state;
    mt_error err;
    test_run run;
    mt_best_score best;
    run_to_step_3(&run);
    assert_ok(mt_resume_best(&run.folder, &run.log, &best, &err));
    assert_true(best.metric == 3.0 / 8);
    flip_bit(run.folder.best, -2, 3);
    assert_ok(mt_resume_best(&run.folder, &run.log, &best, &err));
    assert_true(isnan(best.metric) && mt_is_file("run/best.safetensors.damaged"));
    assert_contains(run.lines.data, "warning: run/best.safetensors: the checksum");
    close_run(&run);
}

/* The last of them, or -1 if they were not found. */
static float residual(const test_run *run, int64_t step, uint64_t layout, size_t count)
{
    mt_error err;
    float values[RESIDUAL_COUNT] = {[RESIDUAL_COUNT - 1] = -1};
    bool found;
    assert_ok(
        mt_resume_residuals(&run->folder, step, layout, values, count, &run->log, &found, &err));
    assert_int_equal(found, values[RESIDUAL_COUNT - 1] != -1);
    return values[RESIDUAL_COUNT - 1];
}

static void residuals_are_found_only_for_their_step_and_layout(void **state)
{
    (void)state;
    test_run run;
    run_to_step_3(&run);
    copy_file(SAMPLE("checkpoint-residuals-v1"), "run/residuals-00000009.safetensors");
    copy_file(SAMPLE("checkpoint-residuals-v1"), "run/residuals-00000008.safetensors");
    assert_true(residual(&run, 2, LAYOUT, RESIDUAL_COUNT) == 2);
    assert_true(residual(&run, 9, LAYOUT, RESIDUAL_COUNT) == 9);
    assert_true(residual(&run, 8, LAYOUT, RESIDUAL_COUNT) == -1);
    assert_true(residual(&run, 7, LAYOUT, RESIDUAL_COUNT) == -1);
    assert_true(residual(&run, 2, LAYOUT + 1, RESIDUAL_COUNT) == -1);
    assert_true(residual(&run, 2, LAYOUT, RESIDUAL_COUNT - 1) == -1);
    assert_int_equal(run.lines.length, 0);
    flip_bit("run/residuals-00000002.safetensors", -1, 0);
    assert_true(residual(&run, 2, LAYOUT, RESIDUAL_COUNT) == -1);
    assert_contains(run.lines.data, "warning: run/residuals-00000002.safetensors: the checksum");
    close_run(&run);
}

static void other_data_is_refused_with_what_differs(void **state)
{
    (void)state;
    mt_error err;
    mt_resume resume = {0};
    assert_ok(mt_resume_open(&resume, SAMPLE("checkpoint-v1-summed"), &err));
    mt_class classes[] = {{-4, "a \"cat\""}, {2, "dog"}};
    mt_store store = {.classes = classes, .class_count = 1, .image_count = 30, .object_count = 70};
#define check(fingerprint)                                                                         \
    mt_resume_check_run(&resume, resume.config, mt_corpus_of_store(&store), fingerprint, 9, NULL,  \
                        &err)
    assert_ok(check(UINT64_MAX));
    assert_fails(check(1), MT_ERR_INPUT, "the same classes and counts");
    store.object_count = 0;
    store.image_count = 29;
    assert_fails(check(UINT64_MAX), MT_ERR_INPUT, "mtrain.skipped_images");
    store.class_count = 2;
    classes[0].name = "cat";
    assert_fails(check(1), MT_ERR_INPUT, "class 1 was \"a \"cat\"\" (id -4) and is now \"cat\"",
                 "1 classes and are now 2", "30 images and are now 29", "70 objects and are now 0");
    mt_resume_close(&resume);
}

static void the_lock_excludes_others_and_does_not_pass_to_a_child(void **state)
{
    (void)state;
    mt_error err;
    mt_run_folder first, second;
    assert_ok(mt_run_folder_name(&first, "run", &err));
    assert_ok(mt_run_folder_name(&second, "run", &err));
    assert_ok(mt_run_folder_open(&first, &err));
    write_text(LAST ".12.partial", "being written");
    assert_fails(mt_run_folder_open(&second, &err), MT_ERR_INPUT, "another run");
    mt_run_folder_close(&second);
    assert_string_equal(listing().text, "last.12.partial");

    /* The byte shows that the child runs its own program. */
    int ends[2];
    pid_t child;
    char byte;
    posix_spawn_file_actions_t actions;
    assert_int_equal(pipe(ends), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    assert_int_equal(posix_spawnp(&child, "yes", &actions, NULL, (char *[]){"yes", NULL}, environ),
                     0);
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(read(ends[0], &byte, 1), 1);
    mt_run_folder_close(&first);
    const mt_status status = mt_run_folder_open(&second, &err);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    assert_ok(status);
    assert_string_equal(listing().text, "");
    mt_run_folder_close(&second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(every_field_is_read_back_also_from_the_stored_sample),
        cmocka_unit_test(the_threshold_is_optional),
        cmocka_unit_test(a_checkpoint_may_name_its_stage),
        cmocka_unit_test(a_checkpoint_may_hold_an_average_and_class_aps),
        scratch_test(no_flipped_bit_goes_unseen),
        scratch_test(damaged_checkpoints_are_set_aside_and_later_files_dropped),
        scratch_test(a_missing_last_falls_back_and_nothing_but_damage_fails),
        scratch_test(a_newer_version_is_an_error_and_not_damage),
        scratch_test(damaged_best_weights_are_set_aside),
        scratch_test(residuals_are_found_only_for_their_step_and_layout),
        scratch_test(other_data_is_refused_with_what_differs),
        scratch_test(the_lock_excludes_others_and_does_not_pass_to_a_child),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
