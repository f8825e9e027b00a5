#include "io/state_dict.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/names.h"
#include "io/pth_write.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct {
    char name[MT_PARAM_NAME_MAX + 16];
    const mt_param *param; /* NULL for a batch norm's counter */
} entry;

typedef struct {
    const mt_state_dict *dict;
    mt_stop stop;
    entry *entries;
    mt_file_tensor *tensors;
    size_t count;
} listing;

static void list_tensors(listing *l)
{
    const mt_params *params = l->dict->params;
    for (const mt_param *param = params->params; param < params->params + params->param_count;
         param++) {
        l->entries[l->count].param = param;
        l->tensors[l->count++] = mt_param_in_file(param, param->name);
        if (l->dict->config->model.norm != MT_NORM_BATCH ||
            !mt_ends_with(param->name, ".running_var"))
            continue;
        char *name = l->entries[l->count].name;
        snprintf(name, sizeof l->entries->name, "%.*s.num_batches_tracked",
                 (int)(strrchr(param->name, '.') - param->name), param->name);
        l->tensors[l->count++] = (mt_file_tensor){.name = name, .dtype = "I64"};
    }
}

static mt_status give_tensor(void *context, size_t index, void *bytes, mt_error *err)
{
    const listing *l = context;
    if (l->entries[index].param)
        mt_param_export(l->entries[index].param, l->dict->weights, bytes);
    else
        memset(bytes, 0, sizeof(int64_t)); /* unused while the norm has a momentum */
    return mt_poll(l->stop, err);
}

/* As that of a run's best weights. */
static mt_status describe(const mt_state_dict *dict, mt_text *metadata, mt_error *err)
{
    mt_checkpoint_info info = {.loss_scale = {.scale = 1}, .ap = NAN};
    if (dict->source && dict->source->config) info = *dict->source;
    mt_text config = {0};
    mt_config_write(dict->config, MT_CONFIG_RESULT, &config);
    info.config = mt_text_string(&config);
    info.classes = (mt_class *)dict->classes;
    info.class_count = dict->class_count;
    mt_status status = mt_text_check(&config, err);
    if (status == MT_OK) status = mt_checkpoint_describe(&info, metadata, err);
    mt_text_free(&config);
    return status;
}

static mt_status write_listing(listing *l, const mt_text *metadata, mt_error *err)
{
    list_tensors(l);
    mt_safetensors_contents contents = {l->tensors, l->count, .source = give_tensor, .context = l};
    mt_metadata_entry *pairs = mt_metadata_list(metadata, &contents.metadata_count, err);
    contents.metadata = pairs;
    mt_writer writer;
    mt_status status = pairs ? mt_writer_open(&writer, l->dict->path, err) : MT_ERR_MEMORY;
    if (status == MT_OK) {
        status = l->dict->format == MT_STATE_DICT_PTH
                     ? mt_pth_write(&writer, &contents, err)
                     : mt_safetensors_write_summed(&writer, &contents, err);
        status = mt_writer_close(&writer, status, err);
    }
    free(pairs);
    return status;
}

mt_status mt_state_dict_write(const mt_state_dict *dict, mt_stop stop, mt_error *err)
{
    MT_TRY(mt_state_dict_check(dict, err));
    const size_t most = 2 * dict->params->param_count;
    listing l = {dict, stop, .entries = mt_alloc(most, sizeof(entry), err),
                 .tensors = mt_alloc(most, sizeof(mt_file_tensor), err)};
    mt_text metadata = {0};
    mt_status status = l.entries && l.tensors ? describe(dict, &metadata, err) : MT_ERR_MEMORY;
    if (status == MT_OK) status = write_listing(&l, &metadata, err);
    mt_text_free(&metadata);
    free(l.entries);
    free(l.tensors);
    return status;
}
