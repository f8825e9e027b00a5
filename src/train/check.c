/* mt_check_data: reads all of a data set as a run would, and goes on past what would stop the run.
 */
#include "train/check.h"

#include "base/memory.h"
#include "data/store_join.h"

#include <stdlib.h>
#include <string.h>

/* The loader cannot plan for an image of unknown size. `*out` is NULL if no other is left. */
static mt_status join_sized(const mt_checker *c, mt_use use, mt_store **out, mt_error *err)
{
    mt_store *all;
    MT_TRY(mt_pieces_join(&c->pieces, use, &all, err));
    if (!all) return MT_OK;
    bool *sized = mt_alloc(all->image_count, sizeof *sized, err), any = false;
    mt_status status = sized ? MT_OK : MT_ERR_MEMORY;
    for (size_t i = 0; sized && i < all->image_count; i++)
        any |= sized[i] = all->images[i].width && all->images[i].height;
    if (any) status = mt_store_select(all, sized, true, all->split, c->pieces.stop, out, err);
    free(sized);
    mt_store_free(all);
    return status;
}

static mt_status check_validation_classes(mt_checker *c, mt_error *err)
{
    static const mt_problem_kind kind = {"no_shared_class",
                                         "validation splits with none of training's classes"};
    int32_t *matches = mt_alloc(c->train->class_count, sizeof *matches, err);
    if (!matches) return MT_ERR_MEMORY;
    const mt_status status = mt_store_match_classes(c->val, c->train->classes,
                                                    c->train->class_count, matches, NULL, err);
    free(matches);
    return mt_problem_survive(&c->pieces.problems, &kind, status, err);
}

static mt_status check_stages(mt_checker *c, const mt_check_options *options, mt_error *err)
{
    bool anchors_checked = false;
    for (int number = 0; number < c->plan.count; number++) {
        const mt_stage *stage = &c->plan.stages[number];
        mt_session_drop_model(c->session);
        c->session->config = *stage->config;
        const bool anchored =
            stage->parts & MT_PART_RPN || mt_yolo_anchor_count(&stage->config->model);
        if (anchored && !anchors_checked) {
            MT_TRY(mt_check_anchors(c, err));
            anchors_checked = true;
        }
        if (options->out && number == 0) MT_TRY(mt_draw_samples(c, options->out, err));
        if (options->job.config && c->train->class_count)
            MT_TRY(mt_check_memory(c, stage, mt_corpus_of_store(c->train),
                                   mt_corpus_of_store(c->val), err));
    }
    return MT_OK;
}

static mt_status check_run(mt_checker *c, const mt_check_options *options, mt_error *err)
{
    MT_TRY(join_sized(c, MT_USE_TRAINING, &c->train, err));
    if (!c->train) return MT_OK;
    MT_TRY(join_sized(c, MT_USE_VALIDATION, &c->val, err));
    if (c->val) MT_TRY(check_validation_classes(c, err));
    MT_TRY(mt_plan_fit(&c->plan, mt_corpus_of_store(c->train), err));
    MT_TRY(mt_check_proposals(c, err));
    return check_stages(c, options, err);
}

/* Moves the problems to the result, in their order but with the grave ones first. */
static mt_status give_verdict(mt_checker *c, mt_error *err)
{
    mt_problems *problems = &c->pieces.problems;
    MT_TRY(mt_problems_check(problems, err));
    size_t grave = 0;
    for (size_t i = 0; i < problems->count; i++) {
        mt_problem *problem = &problems->items[i];
        if (strcmp(problem->kind, mt_damaged_image.name) == 0 &&
            problem->count <= (size_t)c->config->data.skip_unreadable)
            problem->stops_training = false;
        if (!problem->stops_training) continue;
        const mt_problem moved = *problem;
        memmove(problems->items + grave + 1, problems->items + grave, (i - grave) * sizeof moved);
        problems->items[grave++] = moved;
    }
    c->result->can_train = grave == 0;
    c->result->problems = problems->items;
    c->result->problem_count = problems->count;
    *problems = (mt_problems){0};
    return MT_OK;
}

static mt_status prepare_folder(const char *folder, mt_error *err)
{
    char first[MT_PATH_MAX];
    if (mt_make_folders(folder, err) != MT_OK) return err->status = MT_ERR_INPUT;
    MT_TRY(mt_path(first, err, "%s/sample", folder));
    return mt_check_writable(first, err);
}

static mt_status configure(mt_checker *c, const mt_job *job, mt_error *err)
{
    mt_session *session = c->session;
    MT_TRY(mt_session_configure(session, err));
    mt_config *config = c->config = mt_alloc(1, sizeof *config, err);
    if (!config) return MT_ERR_MEMORY;
    *config = session->config;
    MT_TRY(mt_plan_make(&c->plan, config, err));
    config->data.masks = mt_plan_needs_masks(&c->plan);
    if (!job->config)
        return job->gpus || job->cpus
                   ? mt_fail(err, MT_ERR_INPUT, "devices are only planned for with --cfg FILE")
                   : MT_OK;
    const mt_train_config *widest = mt_plan_widest(&c->plan);
    MT_TRY(mt_devices_choose(&session->devices, job, config, widest->batch / widest->micro_batch,
                             err));
    return mt_plan_make(&c->plan, config, err); /* the devices have settled the precision */
}

static mt_status check_objects(mt_checker *c, const mt_check_options *options, mt_error *err)
{
    if (options->out) MT_TRY(prepare_folder(options->out, err));
    MT_TRY(mt_pieces_open(&c->pieces, err));
    MT_TRY(mt_pieces_add_all(&c->pieces, true, err));
    mt_pieces_announce(&c->pieces);
    for (size_t i = 0; i < c->pieces.count && !mt_plan_evaluates(&c->plan); i++)
        if (c->pieces.items[i].use == MT_USE_VALIDATION) c->pieces.items[i].use = MT_USE_OTHER;
    MT_TRY(mt_check_pictures(c, err));
    mt_activity_phase("checking labels");
    MT_TRY(mt_pieces_check_boxes(&c->pieces, MT_USE_ANY, err));
    MT_TRY(mt_pieces_check_masks(&c->pieces, err));
    MT_TRY(mt_check_labels(c, err));
    return check_run(c, options, err);
}

static mt_status check(mt_checker *c, const mt_check_options *options, mt_error *err)
{
    MT_TRY(mt_session_create(&options->job, &c->session, err));
    mt_session *session = c->session;
    MT_TRY(configure(c, &options->job, err));
    const mt_config *config = c->config;
    c->pieces = (mt_pieces){.data = &config->data,
                            .stop = session->stop,
                            .problems = {.log = session->log, .collecting = true}};
    bool questions;
    MT_TRY(mt_check_is_of_questions(c, &questions, err));
    if (questions && options->out)
        return mt_fail(err, MT_ERR_INPUT,
                       "--out is for detectors: questions have no samples to draw");
    MT_TRY(questions ? mt_check_questions(c, err) : check_objects(c, options, err));
    return give_verdict(c, err);
}

mt_status mt_check_data(const mt_check_options *options, mt_check_result *result, mt_error *err)
{
    *result = (mt_check_result){0};
    mt_checker checker = {.result = result};
    const mt_status status = mt_pieces_close(&checker.pieces, check(&checker, options, err), err);
    mt_store_free(checker.train);
    mt_store_free(checker.val);
    mt_session_free(checker.session);
    mt_plan_free(&checker.plan);
    free(checker.config);
    if (status != MT_OK) mt_check_result_free(result);
    return status;
}

void mt_check_result_free(mt_check_result *result)
{
    for (size_t i = 0; i < result->split_count; i++)
        free(result->splits[i].name);
    for (size_t i = 0; i < result->class_count; i++) {
        free(result->classes[i].name);
        free(result->classes[i].objects);
    }
    mt_problems_free(&(mt_problems){.items = result->problems, .count = result->problem_count});
    free(result->splits);
    free(result->classes);
    free(result->devices);
    free(result->features);
    *result = (mt_check_result){0};
}
