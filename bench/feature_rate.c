/* Measures how fast training's loader fills batches with questions and their images' features.
 * usage: feature_rate SECONDS WORKERS CONFIG [section.key=value]... */
#include "base/clock.h"
#include "base/number.h"
#include "train/quizzes.h"

#include <stdio.h>

enum { SLOTS = 2, WARM_UP_ROUNDS = 2 * SLOTS };

typedef struct {
    mt_session *session;
    mt_quizzes quizzes;
    mt_loader *loader;
    int workers;
    double samples, mean; /* of the features in a batch */
} bench;

static mt_status open_bench(bench *b, const mt_job *job, mt_error *err)
{
    MT_TRY(mt_session_create(job, &b->session, err));
    mt_config *config = &b->session->config;
    MT_TRY(mt_session_configure(b->session, err));
    MT_TRY(mt_quizzes_read_training(&b->quizzes, b->session, false, err));
    MT_TRY(mt_quizzes_attach(&b->quizzes, b->session, err));
    const mt_corpus split = mt_quiz_corpus(&b->quizzes.train);
    MT_TRY(split.kind->resolve(&split, config, err));
    const mt_loader_options options = {.quiz = &b->quizzes.train,
                                       .config = config,
                                       .training = true,
                                       .needs = mt_model_needs_of(config),
                                       .consumers = b->workers,
                                       .slots = SLOTS,
                                       .threads = b->workers};
    return mt_loader_open(&options, &b->loader, err);
}

static double mean_of(const mt_batch *batch, mt_feature_shape shape)
{
    const size_t count = (size_t)batch->shape.images * mt_feature_values(shape);
    const float *values =
        (const float *)((const char *)batch->block + mt_batch_layout_of(batch->shape).features);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += values[i];
    return sum / (double)count;
}

/* A batch for every worker. */
static mt_status take_round(bench *b, bool look, mt_error *err)
{
    for (int worker = 0; worker < b->workers; worker++) {
        const mt_batch *batch;
        MT_TRY(mt_loader_next(b->loader, worker, &batch, err));
        if (!batch) return mt_fail(err, MT_ERR_INPUT, "train.batch leaves a worker without work");
        if (look) b->mean = mean_of(batch, mt_features_shape(b->quizzes.features));
        b->samples += batch->shape.images;
        mt_loader_release(b->loader, worker);
    }
    return MT_OK;
}

static mt_status measure(bench *b, double seconds, mt_error *err)
{
    for (int round = 0; round < WARM_UP_ROUNDS; round++)
        MT_TRY(take_round(b, round == 0, err));
    const double start = mt_seconds();
    for (b->samples = 0; mt_seconds() < start + seconds;)
        MT_TRY(take_round(b, false, err));
    printf("{\"samples_per_second\": %.1f, \"mean\": %g}\n", b->samples / (mt_seconds() - start),
           b->mean);
    return MT_OK;
}

int main(int argc, char **argv)
{
    bench b = {.workers = argc < 4 ? 0 : (int)mt_strtod(argv[2], NULL)};
    if (b.workers < 1) {
        fprintf(stderr, "usage: feature_rate SECONDS WORKERS CONFIG [section.key=value]...\n");
        return 2;
    }
    mt_error err;
    const mt_job job = {.config = argv[3], .overrides = (const char *const *)argv + 4};
    mt_status status = open_bench(&b, &job, &err);
    if (status == MT_OK) status = measure(&b, mt_strtod(argv[1], NULL), &err);
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    mt_loader_close(b.loader);
    mt_quizzes_free(&b.quizzes);
    mt_session_free(b.session);
    return status != MT_OK;
}
