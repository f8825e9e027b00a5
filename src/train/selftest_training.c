/* A few steps through mt_train: the losses against the CPU's, and the same bytes on any workers. */
#include "train/selftest.h"

#include "base/hash.h"
#include "base/json.h"
#include "base/number.h"
#include "io/run_folder.h"
#include "train/devices.h"

#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

enum { STEPS = 3, MOST_FILE_BYTES = 64 << 20 };

/* Shares of the CPU's loss. Rounding alone explains far less, but it can also change which
 * proposals are kept: in fp32 a rare one, in 16 bits several of each image. */
#define FP32_LIMIT 0.01
#define HALF_LIMIT 0.1

typedef struct {
    double losses[STEPS];
    int steps;
    bool loss_is_next;
    uint64_t checkpoint; /* a hash */
} outcome;

typedef struct {
    const mt_selftest_options *options;
    mt_selftest_report *report;
    char config[MT_PATH_MAX], out[MT_PATH_MAX], batch[32];
    bool broken; /* a device has failed, and might hang if it were used again */
} trainings;

static mt_status take_loss(void *context, mt_json_event *event, mt_error *err)
{
    (void)err;
    outcome *result = context;
    if (result->loss_is_next && result->steps < STEPS &&
        mt_json_double(event, &result->losses[result->steps]))
        result->steps++;
    result->loss_is_next = event->kind == MT_JSON_KEY && mt_json_equals(event, "loss");
    return MT_OK;
}

static mt_status read_outcome(const char *out, outcome *result, mt_error *err)
{
    mt_run_folder folder;
    char *data;
    size_t size;
    MT_TRY(mt_run_folder_name(&folder, out, err));
    MT_TRY(mt_read_file(folder.last, MOST_FILE_BYTES, &data, &size, err));
    *result = (outcome){.checkpoint = mt_hash_bytes(MT_HASH_START, data, size)};
    free(data);

    MT_TRY(mt_read_file(folder.metrics, MOST_FILE_BYTES, &data, &size, err));
    mt_status status = MT_OK;
    for (char *rest, *line = strtok_r(data, "\n", &rest); line && status == MT_OK;
         line = strtok_r(NULL, "\n", &rest))
        status = mt_json_parse_text(folder.metrics, line, strlen(line), take_loss, result, err);
    free(data);
    MT_TRY(status);
    if (result->steps == STEPS) return MT_OK;
    return mt_fail(err, MT_ERR_INTERNAL, "%d of %d losses were logged", result->steps, STEPS);
}

/* With no `gpus`, on the CPU. */
static mt_status train(const trainings *t, const char *gpus, const char *precision, outcome *result,
                       mt_error *err)
{
    char steps[32], type[32];
    snprintf(steps, sizeof steps, "train.steps=%d", STEPS);
    snprintf(type, sizeof type, "train.precision=%s", precision);
    const char *const overrides[] = {steps, type, t->batch, "train.share_devices=true", NULL};
    const mt_train_options options = {.job = {.config = t->config,
                                              .overrides = overrides,
                                              .gpus = gpus,
                                              .cpus = !gpus,
                                              .log = {.user = t->options->log.user},
                                              .should_stop = t->options->should_stop},
                                      .out = t->out,
                                      .overwrite = true};
    mt_metrics metrics;
    MT_TRY(mt_train(&options, &metrics, err));
    mt_metrics_free(&metrics);
    return read_outcome(t->out, result, err);
}

/* Compares a run's losses with those of `other`, or with `bytes` its checkpoint. */
static mt_status check_run(trainings *t, const char *gpus, const char *precision,
                           const outcome *other, bool bytes, outcome *result, mt_error *err)
{
    if (t->broken) return MT_OK;
    mt_check check = {.cases = bytes ? 1 : STEPS};
    snprintf(check.group, sizeof check.group, "training %s", precision);
    snprintf(check.name, sizeof check.name, "%s on %.32s", bytes ? "bytes" : "losses", gpus);
    const mt_status status = train(t, gpus, precision, result, err);
    if (status == MT_STOPPED)
        return mt_fail(err, status, "stopped before the self-test had finished");
    if (status != MT_OK) {
        t->broken = true;
        return mt_selftest_add_failure(t->report, check, err->message, err);
    }
    if (bytes && result->checkpoint != other->checkpoint)
        return mt_selftest_add_failure(t->report, check, "the checkpoint differs from one GPU's",
                                       err);
    if (!bytes) {
        check.limit = strcmp(precision, "fp32") == 0 ? FP32_LIMIT : HALF_LIMIT;
        for (int step = 0; step < STEPS; step++)
            check.error = fmax(check.error, fabs(result->losses[step] / other->losses[step] - 1));
        mt_snprintf(check.note, sizeof check.note, "%.4f to %.4f; on the CPU %.4f to %.4f",
                    result->losses[0], result->losses[STEPS - 1], other->losses[0],
                    other->losses[STEPS - 1]);
    }
    return mt_selftest_add(t->report, check, err);
}

/* Only like cards promise the same bytes. One design may be sold under several names. */
static bool all_alike(const mt_inventory *inventory)
{
    const mt_card *first = inventory->gpus;
    for (const mt_card *card = first; card < first + inventory->gpu_count; card++)
        if (strcmp(card->details, first->details) != 0 ||
            (strcmp(card->model, first->model) != 0 && card->memory != first->memory))
            return false;
    return true;
}

static mt_status check_runs(trainings *t, mt_error *err)
{
    const mt_inventory *inventory = &t->report->inventory;
    const mt_card *first = inventory->gpus;
    const char *all = t->options->gpus ? t->options->gpus : "all";
    char one[16], twice[32];
    snprintf(one, sizeof one, "%d", first->index);
    snprintf(twice, sizeof twice, "%d,%d", first->index, first->index);
    snprintf(t->batch, sizeof t->batch, "train.batch=%d",
             mt_max_int(inventory->gpu_count, t->options->quick ? 3 : 8));

    mt_config config;
    mt_devices devices;
    mt_config_defaults(&config);
    MT_TRY(mt_devices_choose(&devices, &(mt_job){.gpus = all}, &config, 1, err));
    const char *usual = mt_precision_name(config.train.precision);

    outcome cpu, alone = {0}, other;
    MT_TRY(train(t, NULL, "fp32", &cpu, err));
    for (const char *const *name = first->precisions; *name && !t->options->quick; name++)
        if (strcmp(*name, usual) != 0) MT_TRY(check_run(t, one, *name, &cpu, false, &other, err));
    MT_TRY(check_run(t, one, usual, &cpu, false, &alone, err));
    MT_TRY(check_run(t, twice, usual, &alone, true, &other, err));
    if (inventory->gpu_count == 1) return MT_OK;
    const bool alike = all_alike(inventory);
    return check_run(t, all, usual, alike ? &alone : &cpu, alike, &other, err);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

mt_status mt_selftest_training(const mt_selftest_options *options, mt_selftest_report *report,
                               mt_error *err)
{
    const char *temporary = getenv("TMPDIR");
    char folder[MT_PATH_MAX];
    trainings t = {options, .report = report};
    if (!temporary || !*temporary) temporary = "/tmp";
    MT_TRY(mt_path(folder, err, "%s/mtrain-selftest-XXXXXX", temporary));
    if (!mkdtemp(folder))
        return mt_fail(err, MT_ERR_IO, "cannot make a folder in %s: %s; set TMPDIR", temporary,
                       mt_reason(errno).text);
    mt_status status = mt_path(t.config, err, "%s/selftest.ini", folder);
    if (status == MT_OK) status = mt_path(t.out, err, "%s/run", folder);
    if (status == MT_OK)
        status = mt_write_file(t.config, mt_selftest_model, strlen(mt_selftest_model), err);
    if (status == MT_OK) status = check_runs(&t, err);
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status;
}
