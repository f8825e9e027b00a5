/* mt_selftest: the ops of each GPU, then the links, then training. */
#include "train/selftest.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/team.h"

#include <stdio.h>
#include <stdlib.h>

const char mt_selftest_model[] =
    "version = 1\n"
    "[model]\n backbone = resnet18\n width = 8\n fpn_channels = 24\n freeze = 0\n"
    "[rpn]\n sizes = 12, 24, 48, 96, 192\n samples = 23\n pre_nms_train = 75\n"
    " post_nms_train = 37\n pre_nms_test = 75\n post_nms_test = 37\n"
    "[roi]\n pool_size = 3\n channels = 40\n samples = 47\n positive_fraction = 1\n"
    " detections = 41\n"
    "[data]\n builtin_train = 16\n min_size = 57\n max_size = 61\n"
    "[train]\n lr = 0.1\n schedule = constant\n loss_scale = 128\n bucket_mb = 0.5\n"
    "[eval]\n every = never\n"
    "[checkpoint]\n every = never\n";

mt_status mt_selftest_add(mt_selftest_report *report, mt_check check, mt_error *err)
{
    MT_TRY(mt_reserve(&report->checks, &report->capacity, report->count + 1, sizeof check, err));
    check.passed = check.error <= check.limit;
    report->failed += !check.passed;
    report->checks[report->count++] = check;
    return MT_OK;
}

mt_status mt_selftest_add_failure(mt_selftest_report *report, mt_check check, const char *cause,
                                  mt_error *err)
{
    check.error = INFINITY;
    snprintf(check.note, sizeof check.note, "%.*s", MT_NOTE_MAX - 1, cause);
    return mt_selftest_add(report, check, err);
}

typedef struct {
    const mt_selftest_options *options;
    const mt_inventory *inventory;
    mt_selftest_report *parts; /* one per GPU */
} op_tests;

static mt_status check_gpu(void *context, size_t place, int thread, mt_error *err)
{
    (void)thread;
    const op_tests *tests = context;
    const int threads = mt_max_int(mt_core_count() / tests->inventory->gpu_count, 1);
    return mt_selftest_gpu(tests->options, tests->inventory->gpus[place].index, threads,
                           &tests->parts[place], err);
}

static mt_status check_ops(const mt_selftest_options *options, mt_selftest_report *report,
                           mt_error *err)
{
    const int gpus = report->inventory.gpu_count;
    op_tests tests = {options, &report->inventory, mt_alloc((size_t)gpus, sizeof *report, err)};
    if (!tests.parts) return MT_ERR_MEMORY;
    mt_status status = mt_parallel_for((size_t)gpus, gpus, check_gpu, &tests, err);
    for (mt_selftest_report *part = tests.parts; part < tests.parts + gpus; part++) {
        for (size_t i = 0; i < part->count && status == MT_OK; i++)
            status = mt_selftest_add(report, part->checks[i], err);
        mt_selftest_report_free(part);
    }
    free(tests.parts);
    return status;
}

static mt_status add_links(mt_selftest_report *report, mt_error *err)
{
    static const char *const notes[] = {
        [MT_PEER_DIRECT] = "direct",
        [MT_PEER_NO_ACCESS] = "through host memory, as there is no peer access",
        [MT_PEER_WRONG] = "direct copies deliver wrong data; training goes through host memory"};
    const mt_inventory *inventory = &report->inventory;
    const int gpus = inventory->gpu_count;
    for (int link = 0; link < gpus * gpus; link++) {
        const mt_peer_state state = inventory->peers[link];
        if (state == MT_PEER_UNTESTED) continue;
        mt_check check = {"links", .cases = 1, .error = state == MT_PEER_WRONG ? INFINITY : 0};
        snprintf(check.name, sizeof check.name, "gpu %d to gpu %d",
                 inventory->gpus[link % gpus].index, inventory->gpus[link / gpus].index);
        snprintf(check.note, sizeof check.note, "%s", notes[state]);
        MT_TRY(mt_selftest_add(report, check, err));
    }
    return MT_OK;
}

mt_status mt_selftest(const mt_selftest_options *options, mt_selftest_report *report, mt_error *err)
{
    *report = (mt_selftest_report){0};
    MT_TRY(mt_inventory_take(options->gpus ? options->gpus : "all", &report->inventory, err));
    MT_TRY(check_ops(options, report, err));

    if (report->inventory.gpu_count > 1) mt_info(&options->log, "Checking the links");
    if (mt_inventory_test_peers(&report->inventory, err) != MT_OK) {
        MT_TRY(
            mt_selftest_add_failure(report, (mt_check){"links", .name = "all"}, err->message, err));
        return mt_selftest_add_failure(report, (mt_check){"training", .name = "all"},
                                       "not run, as the links failed", err);
    }
    MT_TRY(add_links(report, err));

    mt_info(&options->log, "Checking training");
    return mt_selftest_training(options, report, err);
}

void mt_selftest_report_free(mt_selftest_report *report)
{
    mt_inventory_free(&report->inventory);
    free(report->checks);
    *report = (mt_selftest_report){0};
}
