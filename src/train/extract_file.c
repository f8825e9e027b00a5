/* mt_extract: our own feature file, from a backbone or from another kind of file. */
#include "mtrain/extract.h"

#include "base/hash.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "io/features/open.h"
#include "io/features/writer.h"
#include "train/extractor.h"

#include <stdlib.h>
#include <sys/stat.h>

enum { CONVERTING_THREADS = 8, CONVERTED_AT_ONCE = 64000000 /* bytes */ };
/* Rows that are converted are read once, so this is for reading ahead more than for keeping. */
static const double converting_budget_mb = 512;

typedef struct {
    const mt_extract_options *options;
    mt_extract_summary *summary;
    mt_session *session;
    mt_pictures pictures; /* when converting, only their names and ids */
    mt_extractor extractor;
    mt_features *features;
    mt_feature_plan plan;
    uint64_t *stamps;
    mt_feature_writer *writer;
    mt_packed_row *slots;
    size_t slot_count;
    float *values;    /* a row for each converting thread */
    size_t first_row; /* of those being converted */
} extracting;

static mt_status check_options(const mt_extract_options *options, mt_error *err)
{
    static const char *const foreign[] = {".npy", ".npz", ".h5", ".hdf5", ".pt", ".pth"};
    const mt_job *job = &options->job;
    if (job->ranks)
        return mt_fail(err, MT_ERR_INPUT, "extraction runs in one process, not in ranks");
    if (!options->out || !options->out[0])
        return mt_fail(err, MT_ERR_INPUT, "--out must name a file");
    for (size_t i = 0; i < MT_COUNT(foreign); i++)
        if (mt_ends_with(options->out, foreign[i]))
            return mt_fail(err, MT_ERR_INPUT,
                           "--out %s: the file is in mtrain's own format, not %s; end its name "
                           "with .features",
                           options->out, foreign[i]);
    if (job->features && (job->weights || job->data || options->images || options->split))
        return mt_fail(err, MT_ERR_INPUT,
                       "give --weights and images to make features, or --features to convert them, "
                       "not both");
    if (options->images && (job->data || options->split))
        return mt_fail(err, MT_ERR_INPUT, "give either IMAGES or --data and --split, not both");
    if (options->resume && options->overwrite)
        return mt_fail(err, MT_ERR_INPUT, "give either --resume or --overwrite, not both");
    return mt_check_writable(options->out, err);
}

static mt_status configure(extracting *x, mt_error *err)
{
    const mt_extract_options *options = x->options;
    mt_config *config = &x->session->config;
    MT_TRY(mt_session_configure(x->session, err));
    if (options->type) MT_TRY(mt_config_set(config, "extract.type", options->type, "--type", err));
    config->extract.pooled |= options->pooled;
    config->extract.compress |= options->compress;
    return MT_OK;
}

/* The plan has its shape and its recipe. Each picture's stamp goes on from `stamp`. */
static mt_status open_writer(extracting *x, uint64_t stamp, size_t slots, mt_error *err)
{
    const mt_extract_config *config = &x->session->config.extract;
    const size_t rows = x->pictures.names.count;
    if (!(x->stamps = mt_alloc(rows + 1, sizeof *x->stamps, err)) ||
        !(x->slots = mt_alloc(slots, sizeof *x->slots, err)))
        return MT_ERR_MEMORY;
    x->slot_count = slots;
    x->stamps[0] = stamp;
    for (size_t i = 0; i < rows; i++)
        x->stamps[i + 1] = mt_hash_bytes(x->stamps[i], &x->pictures.items[i].stamp, sizeof stamp);

    mt_feature_plan *plan = &x->plan;
    *plan = (mt_feature_plan){.path = x->options->out,
                              .shape = plan->shape,
                              .type = config->type,
                              .compress = config->compress,
                              .recipe = plan->recipe,
                              .names = &x->pictures.names,
                              .ids = x->pictures.ids,
                              .stamps = x->stamps,
                              .overwrite = x->options->overwrite,
                              .resume = x->options->resume};
    mt_extract_summary *summary = x->summary;
    *summary = (mt_extract_summary){.images = rows,
                                    .skipped = x->pictures.skipped,
                                    .height = plan->shape.height,
                                    .width = plan->shape.width,
                                    .channels = plan->shape.channels};
    MT_TRY(mt_feature_writer_open(plan, &x->writer, &summary->resumed, err));
    if (summary->resumed)
        mt_info(x->session->log, "resume   %zu of %zu images are done", summary->resumed, rows);
    return MT_OK;
}

static mt_status pack(void *context, size_t slot, size_t row, const float *values, mt_error *err)
{
    const extracting *x = context;
    return mt_pack_row(&x->plan, row, values, &x->slots[slot], err);
}

static mt_status append(void *context, size_t first_slot, size_t count, mt_error *err)
{
    const extracting *x = context;
    return mt_feature_writer_add(x->writer, x->slots + first_slot, count, err);
}

static mt_status choose_weights(const mt_job *job, mt_config *config, mt_error *err)
{
    char *own = config->extract.weights;
    const bool named = strcmp(mt_config_origin(config, "extract.weights"), "default") != 0;
    if (job->weights || !named) memcpy(own, config->model.weights, sizeof config->model.weights);
    if (job->weights || named || strcmp(own, "none") != 0) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "give --weights to make features, or --features to convert them");
}

/* What else than the recipe decides the bytes. */
static mt_status stamp_devices(const mt_extractor *e, uint64_t *stamp, mt_error *err)
{
    const mt_devices *devices = &e->session->devices;
    const mt_train_config *train = &e->session->config.train;
    const int64_t facts[] = {e->batch.images, train->precision, train->tf32, train->threads,
                             train->workspace_mb};
    mt_device_info info;
    MT_TRY(devices->backend->describe(devices->options[0].index, &info, err));
    *stamp = mt_hash_bytes(mt_hash_numbers(MT_HASH_START, facts, MT_COUNT(facts)), info.model,
                           strlen(info.model));
    return MT_OK;
}

static mt_status run_backbone(extracting *x, mt_error *err)
{
    const mt_extract_options *options = x->options;
    mt_session *session = x->session;
    mt_config *config = &session->config;
    MT_TRY(choose_weights(&options->job, config, err));
    MT_TRY(options->images ? mt_pictures_search(&x->pictures, session, options->images, err)
                           : mt_pictures_of_data(&x->pictures, session, options->split, err));
    /* Whoever stores 32 bits wants them all. */
    if (config->train.precision == MT_PRECISION_AUTO && config->extract.type == MT_STORED_FP32)
        config->train.precision = MT_PRECISION_FP32;
    const size_t count = x->pictures.names.count;
    MT_TRY(mt_devices_choose(&session->devices, &options->job, config,
                             count < MT_MAX_DEVICES ? (int)count : MT_MAX_DEVICES, err));
    MT_TRY(mt_extractor_create(&x->extractor, session, err));
    MT_TRY(mt_extractor_load(&x->extractor, true, err));
    MT_TRY(mt_pictures_check(&x->pictures, session, (size_t)config->data.skip_unreadable, err));

    uint64_t stamp;
    MT_TRY(stamp_devices(&x->extractor, &stamp, err));
    const mt_feature_shape shape = x->plan.shape = x->extractor.shape;
    x->plan.recipe = x->extractor.recipe.data;
    mt_info(session->log, "features %zu of %dx%dx%d, computed in %s", x->pictures.names.count,
            shape.height, shape.width, shape.channels, mt_precision_name(config->train.precision));
    MT_TRY(open_writer(x, stamp, (size_t)session->devices.count * MT_EXTRACT_MOST_BATCH, err));
    return mt_extractor_run(&x->extractor, &x->pictures, x->summary->resumed,
                            &(mt_feature_sink){x, pack, append}, err);
}

/* A folder's own time tells only that some file has come or gone, as a mended one does. */
static mt_status stamp_files(const extracting *x, uint64_t *stamp, mt_error *err)
{
    const mt_path_list *paths = &x->session->config.data.features;
    MT_TRY(mt_features_fingerprint(x->features, &(uint32_t){0}, 1, stamp, err));
    for (int i = 0; i < paths->count; i++) {
        struct stat info;
        if (stat(paths->values[i], &info) == 0 && S_ISREG(info.st_mode))
            *stamp = mt_hash_bytes(*stamp, &info.st_mtim, sizeof info.st_mtim);
    }
    return MT_OK;
}

static mt_status convert_row(void *context, size_t slot, int thread, mt_error *err)
{
    extracting *x = context;
    const uint32_t row = (uint32_t)(x->first_row + slot);
    float *values = x->values + (size_t)thread * mt_feature_values(x->plan.shape);
    MT_TRY(mt_poll(x->session->stop, err));
    MT_TRY(mt_features_copy(x->features, &row, 1, values, err));
    return pack(x, slot, row, values, err);
}

static mt_status convert_rows(extracting *x, mt_error *err)
{
    const size_t rows = x->summary->images, first = x->summary->resumed;
    for (x->first_row = first;; x->first_row += x->slot_count) {
        const size_t left = x->first_row < rows ? rows - x->first_row : 0;
        const size_t count = left < x->slot_count ? left : x->slot_count;
        mt_log_progress(x->session->log, "convert", (double)(rows - first - left),
                        (double)(rows - first), "");
        if (!count) return MT_OK;
        MT_TRY(mt_parallel_for(count, CONVERTING_THREADS, convert_row, x, err));
        MT_TRY(append(x, 0, count, err));
    }
}

static mt_status convert(extracting *x, mt_error *err)
{
    mt_session *session = x->session;
    mt_data_config *data = &session->config.data;
    if (data->features_mb == MT_AUTO) data->features_mb = converting_budget_mb;
    const mt_feature_request request = {session->config.extract.pooled, session->log,
                                        session->stop};
    MT_TRY(mt_features_open(data, &request, &x->features, err));
    for (uint32_t row = 0; row < mt_features_count(x->features); row++) {
        MT_TRY(mt_pictures_add(&x->pictures, NULL, mt_features_name(x->features, row), err));
        x->pictures.ids[row] = mt_features_id(x->features, row);
    }
    x->plan.shape = mt_features_shape(x->features);
    x->plan.recipe = mt_features_recipe(x->features);

    const size_t row_bytes = mt_feature_values(x->plan.shape) * sizeof *x->values;
    if (!(x->values = mt_alloc(CONVERTING_THREADS, row_bytes, err))) return MT_ERR_MEMORY;
    uint64_t stamp;
    MT_TRY(stamp_files(x, &stamp, err));
    MT_TRY(open_writer(x, stamp, CONVERTED_AT_ONCE / (row_bytes + 4096) + 1, err));
    return convert_rows(x, err);
}

static mt_status extract(extracting *x, mt_error *err)
{
    const mt_job *job = &x->options->job;
    MT_TRY(check_options(x->options, err));
    MT_TRY(mt_session_create(job, &x->session, err));
    MT_TRY(configure(x, err));
    return job->features ? convert(x, err) : run_backbone(x, err);
}

mt_status mt_extract(const mt_extract_options *options, mt_extract_summary *summary, mt_error *err)
{
    extracting x = {.options = options, .summary = summary};
    *summary = (mt_extract_summary){0};
    mt_status status = extract(&x, err);
    status = mt_feature_writer_close(x.writer, status, &summary->done, &summary->bytes, err);
    if (status != MT_OK) mt_job_fail(&options->job, NULL, err);
    for (size_t i = 0; i < x.slot_count; i++)
        mt_packed_row_free(&x.slots[i]);
    free(x.slots);
    free(x.stamps);
    free(x.values);
    mt_features_free(x.features);
    mt_extractor_close(&x.extractor);
    mt_pictures_free(&x.pictures);
    mt_session_free(x.session);
    return status;
}
