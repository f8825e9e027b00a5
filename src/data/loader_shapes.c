/* What can be known about a run's batches before any is loaded. */
#include "data/loader.h"

#include "base/memory.h"
#include "data/batch.h"

enum { AUTO_SIZE_LOW = 320, AUTO_SIZE_HIGH = 800 };
enum { AUTO_PAD_LOW = 32, AUTO_PAD_HIGH = 256, FEW_SHAPES = 32 };

static int clamp(int value, int low, int high)
{
    return value < low ? low : value > high ? high : value;
}

/* Clamping keeps the order, so a histogram of the clamped sides has the same median. */
static int clamped_median_side(const mt_store *store, bool longer)
{
    size_t histogram[AUTO_SIZE_HIGH + 1] = {0};
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        const int side = (image->width < image->height) != longer ? image->width : image->height;
        histogram[clamp(side, AUTO_SIZE_LOW, AUTO_SIZE_HIGH)]++;
    }
    int side = AUTO_SIZE_LOW;
    for (size_t seen = histogram[side]; seen * 2 < store->image_count;)
        seen += histogram[++side];
    return side;
}

typedef struct {
    int count;
    mt_size sizes[FEW_SHAPES];
} size_set;

/* False when there is no room. */
static bool add_size(size_set *set, mt_size size)
{
    for (int i = 0; i < set->count; i++)
        if (set->sizes[i].width == size.width && set->sizes[i].height == size.height) return true;
    if (set->count == FEW_SHAPES) return false;
    set->sizes[set->count++] = size;
    return true;
}

static mt_size padded_frame(const mt_config *config, const mt_store *store, size_t image,
                            int min_size, bool training, int pad_to)
{
    const mt_sample sample = training
                                 ? mt_plain_sample(store, config, (uint32_t)image, min_size, true)
                                 : mt_evaluation_sample(store, config, (uint32_t)image);
    return mt_size_padded(mt_sample_frame(&sample), pad_to);
}

static bool gives_few_shapes(const mt_config *config, const mt_store *store, int pad_to)
{
    const mt_size_list scales = mt_training_sizes(config);
    size_set alone[MT_GROUP_COUNT] = {0}, batched = {0};
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        for (int k = 0; k < scales.count; k++)
            if (!add_size(&alone[mt_group_of(config, image)],
                          padded_frame(config, store, i, scales.values[k], true, pad_to)))
                return false;
    }
    if (config->train.micro_batch == 1) return true;

    /* One image sets a micro-batch's width and one its height, so pairs give every shape. */
    for (const size_set *set = alone; set < alone + MT_GROUP_COUNT; set++)
        for (int a = 0; a < set->count; a++)
            for (int b = a; b < set->count; b++)
                if (!add_size(&batched, mt_size_union(set->sizes[a], set->sizes[b]))) return false;
    return true;
}

mt_status mt_loader_resolve(mt_config *config, const mt_store *store, mt_error *err)
{
    mt_data_config *data = &config->data;
    if (data->min_size.count == 0) {
        if (store && store->image_count == 0)
            return mt_fail(err, MT_ERR_INPUT,
                           "data.min_size is auto, but the split \"%s\" has no images",
                           store->split);
        const int side = store ? clamped_median_side(store, data->letterbox) : AUTO_SIZE_HIGH;
        const int size = data->letterbox ? (int)mt_round_up((size_t)side, AUTO_PAD_LOW)
                                         : clamp(side, 1, data->max_size);
        data->min_size = (mt_number_list){1, {size}};
    }
    if (store && data->pad_to == MT_AUTO) {
        data->pad_to = AUTO_PAD_LOW;
        while (data->pad_to < AUTO_PAD_HIGH && !gives_few_shapes(config, store, data->pad_to))
            data->pad_to *= 2;
    }
    if (config->eval.min_size == MT_AUTO)
        for (int k = 0; k < data->min_size.count; k++)
            if (data->min_size.values[k] > config->eval.min_size)
                config->eval.min_size = (int)data->min_size.values[k];
    return MT_OK;
}

/* A mosaic may draw the fullest image four times. */
static int for_sample(const mt_config *config, int per_image)
{
    const int images = config->augment.mosaic > 0 ? MT_MOSAIC_IMAGES : 1;
    return per_image < INT32_MAX / images ? per_image * images : INT32_MAX;
}

mt_batch_shape mt_loader_largest_shape(const mt_config *config, const mt_store *store,
                                       mt_model_needs needs, bool training)
{
    const mt_size_list scales =
        training ? mt_training_sizes(config) : (mt_size_list){1, {config->eval.min_size}};
    const int pad_to = training ? config->data.pad_to : MT_EVALUATION_PAD;
    const int images = training ? config->train.micro_batch : 1;

    mt_size largest = {pad_to, pad_to}, hulls[MT_GROUP_COUNT] = {0};
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        mt_size *hull = &hulls[mt_group_of(config, image)];
        for (int k = 0; k < scales.count; k++) {
            mt_size size = padded_frame(config, store, i, scales.values[k], training, pad_to);
            if (images > 1) size = *hull = mt_size_union(*hull, size);
            if ((int64_t)size.width * size.height > (int64_t)largest.width * largest.height)
                largest = size;
        }
    }
    mt_batch_shape shape = {.images = images, .height = largest.height, .width = largest.width};
    shape.largest_view = !training && mt_view_count(config) > 1;
    if (training) shape.truth_capacity = for_sample(config, mt_truth_capacity(store));
    if (training && needs.masks) shape.mask_capacity = for_sample(config, mt_mask_capacity(store));
    if (mt_needs_proposals(needs, training))
        shape.proposal_capacity =
            training ? config->data.proposals_train : config->data.proposals_test;
    return shape;
}

mt_batch_shape mt_loader_bounding_shape(const mt_config *config)
{
    const mt_size_rule sizing = mt_view_sizing(config, mt_largest_view(config));
    const int longest = sizing.letterbox ? sizing.min_size : sizing.max_size;
    const mt_size size =
        mt_size_padded((mt_size){longest, clamp(sizing.min_size, 1, longest)}, MT_EVALUATION_PAD);
    return (mt_batch_shape){1, size.height, .width = size.width};
}
