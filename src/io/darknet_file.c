#include "io/darknet_file.h"

#include "base/memory.h"
#include "base/poll.h"
#include "data/yolo_config.h"
#include "io/weights.h"
#include "models/yolo_anchors.h"

#include <stdlib.h>

#define EXTENSION ".weights"

enum { USUAL_SIZE = 416, COCO_CLASSES = 80, VARIANCES = 3 /* their place in a layer */ };

int mt_darknet_tensors(const mt_darknet *net, int layer,
                       mt_darknet_tensor tensors[MT_DARKNET_LAYER_TENSORS])
{
    static const char *const fields[] = {"bias", "weight", "running_mean", "running_var"};
    const mt_darknet_layer *own = &net->layers[layer];
    if (!mt_darknet_has_weights(own)) return 0;
    const mt_darknet_names names = mt_darknet_names_of(net, layer);
    const bool normed = own->kind == MT_DARKNET_CONV;
    const int vectors = normed ? (int)MT_COUNT(fields) : 1;
    for (int i = 0; i < vectors; i++)
        tensors[i] = (mt_darknet_tensor){
            mt_name_of("%s.%s", normed ? names.norm.text : names.conv.text, fields[i]),
            {NULL, "F32", 1, {own->outputs}}};
    tensors[vectors] =
        (mt_darknet_tensor){mt_name_of("%s.weight", names.conv.text),
                            {NULL, "F32", 4, {own->outputs, own->inputs, own->size, own->size}}};
    return vectors + 1;
}

/* Of the first `layers`. */
static size_t bytes_of(const mt_darknet *net, int layers)
{
    size_t floats = 0;
    for (const mt_darknet_layer *own = net->layers; own < net->layers + layers; own++)
        if (mt_darknet_has_weights(own))
            floats += (size_t)own->outputs * (size_t)(own->inputs * own->size * own->size +
                                                      (own->kind == MT_DARKNET_CONV ? 4 : 1));
    return floats * sizeof(float);
}

bool mt_is_darknet(const char start[MT_DARKNET_SIGNATURE_BYTES])
{
    return memcmp(start, "\0\0\0\0\1\0\0", MT_DARKNET_SIGNATURE_BYTES) == 0 ||
           memcmp(start, "\0\0\0\0\2\0\0", MT_DARKNET_SIGNATURE_BYTES) == 0;
}

/* What Darknet's `partial` leaves: whole layers, and none that knows the classes. */
static int layers_of_part(const mt_darknet *net, size_t bytes)
{
    for (int layers = 1; net->layers[layers - 1].kind != MT_DARKNET_LOGITS; layers++)
        if (bytes_of(net, layers) == bytes) return layers;
    return 0;
}

/* 0 if no number of classes gives that size. */
static int classes_for(bool tiny, size_t bytes)
{
    const mt_darknet none = mt_darknet_of(tiny, MT_DARKNET_WIDTH, 0);
    const mt_darknet one = mt_darknet_of(tiny, MT_DARKNET_WIDTH, 1);
    const size_t least = bytes_of(&none, none.count), each = bytes_of(&one, one.count) - least;
    if (bytes < least || (bytes - least) % each || (bytes - least) / each > MT_DARKNET_MAX_CLASSES)
        return 0;
    return (int)((bytes - least) / each);
}

static void set_anchors(mt_darknet_cfg *cfg, const double *sides)
{
    cfg->anchors.count = 2 * MT_YOLO_ANCHORS * cfg->net.levels;
    memcpy(cfg->anchors.values, sides, (size_t)cfg->anchors.count * sizeof *sides);
}

/* Parts come first, as their sizes are few. A tiny detector as large as a full one would need over
 * 20,000 classes. */
static bool recognise(mt_darknet_file *file, size_t bytes)
{
    mt_darknet_cfg *cfg = &file->cfg;
    for (int attempt = 0; attempt < 4 && !file->layers; attempt++) {
        const bool tiny = attempt % 2, whole = attempt / 2;
        const int classes = whole ? classes_for(tiny, bytes) : 1;
        cfg->net = mt_darknet_of(tiny, MT_DARKNET_WIDTH, classes);
        file->layers = !whole ? layers_of_part(&cfg->net, bytes) : classes ? cfg->net.count : 0;
    }
    set_anchors(cfg, mt_darknet_anchors(cfg->net.tiny));
    cfg->coding = MT_YOLO_DARKNET;
    cfg->size = USUAL_SIZE;
    return file->layers > 0;
}

static mt_status with_extension(char out[MT_PATH_MAX], const char *path, size_t stem,
                                const char *extension, mt_error *err)
{
    return mt_path(out, err, "%.*s%s", (int)stem, path, extension);
}

/* Darknet saves x.cfg's weights as x_final.weights, x_1000.weights and so on. Leaves `found` empty
 * if there is no such file. */
static mt_status find_beside(const char *path, const char *extension, char found[MT_PATH_MAX],
                             mt_error *err)
{
    found[0] = '\0';
    if (!mt_ends_with(path, EXTENSION)) return MT_OK;
    MT_TRY(with_extension(found, path, strlen(path) - strlen(EXTENSION), extension, err));
    if (mt_is_file(found)) return MT_OK;
    const char *suffix = strrchr(mt_path_name(path), '_');
    const bool saved =
        suffix &&
        (strcmp(suffix + 1 + strspn(suffix + 1, "0123456789"), EXTENSION) == 0 ||
         strcmp(suffix, "_final" EXTENSION) == 0 || strcmp(suffix, "_last" EXTENSION) == 0 ||
         strcmp(suffix, "_best" EXTENSION) == 0);
    if (saved) MT_TRY(with_extension(found, path, (size_t)(suffix - path), extension, err));
    if (!mt_is_file(found)) found[0] = '\0';
    return MT_OK;
}

/* COCO's names are left to be guessed, which also gives them COCO's ids. */
static mt_status read_classes(mt_darknet_file *file, const char *path, mt_error *err)
{
    char names_path[MT_PATH_MAX];
    MT_TRY(find_beside(path, ".names", names_path, err));
    if (!names_path[0]) return MT_OK;
    MT_TRY(mt_yolo_read_names(names_path, &file->names, err));
    const size_t count = file->names.count;
    char *const *names = file->names.items;
    if (count != (size_t)file->cfg.net.classes)
        return mt_fail(err, MT_ERR_INPUT, "%s: it names %zu classes, but %s has %d", names_path,
                       count, path, file->cfg.net.classes);
    if (count == COCO_CLASSES && strcmp(names[0], "person") == 0 &&
        strcmp(names[count - 1], "toothbrush") == 0)
        return MT_OK;
    if (!(file->classes = mt_alloc(count, sizeof *file->classes, err))) return MT_ERR_MEMORY;
    for (size_t i = 0; i < count; i++)
        file->classes[i] = (mt_class){(int64_t)i + 1, names[i]};
    return MT_OK;
}

static mt_status follow_cfg(mt_darknet_file *file, const char *path, size_t bytes, mt_error *err)
{
    const mt_darknet *net = &file->cfg.net;
    MT_TRY(mt_darknet_cfg_read(file->cfg_path, &file->cfg, err));
    const size_t wanted = bytes_of(net, net->count);
    file->layers = bytes == wanted ? net->count : layers_of_part(net, bytes);
    if (file->layers) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s: it has %zu bytes of weights, but %s needs %zu", path,
                   bytes, file->cfg_path, wanted);
}

mt_status mt_darknet_open(const char *path, mt_darknet_file **out, mt_error *err)
{
    mt_darknet_file *file = *out = mt_alloc(1, sizeof *file, err);
    if (!file) return MT_ERR_MEMORY;
    MT_TRY(mt_map_file(path, false, &file->mapped, err));
    /* Three numbers of the version, then the images seen, which took 32 bits before 0.2. */
    const size_t size = file->mapped.size;
    file->header_bytes = size > 4 && file->mapped.data[4] == 1 ? 16 : 20;
    const size_t bytes = size > file->header_bytes ? size - file->header_bytes : 0;
    MT_TRY(find_beside(path, ".cfg", file->cfg_path, err));
    if (file->cfg_path[0])
        MT_TRY(follow_cfg(file, path, bytes, err));
    else if (!recognise(file, bytes))
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: no YOLOv3 or YOLOv3-tiny has Darknet weights of %zu bytes; it is cut "
                       "short or another network. For another width, put its .cfg beside it",
                       path, size);
    return mt_darknet_is_whole(file) ? read_classes(file, path, err) : MT_OK;
}

void mt_darknet_close(mt_darknet_file *file)
{
    if (!file) return;
    mt_unmap_file(&file->mapped);
    mt_names_free(&file->names);
    free(file->classes);
    free(file);
}

static mt_status write_param(mt_writer *writer, const mt_darknet_model *model, const char *name,
                             bool variances, mt_error *err)
{
    const mt_param *param = &model->params->params[mt_params_find(model->params, name)];
    const size_t count = mt_elements(param->tensor);
    float *values = mt_alloc(count, sizeof *values, err);
    if (!values) return MT_ERR_MEMORY;
    mt_param_export(param, model->weights, values);
    /* The file has no place for model.norm_eps, so the variances take it in. */
    for (size_t i = 0; variances && i < count; i++)
        values[i] = (float)fmax(values[i] + (model->config->model.norm_eps - MT_DARKNET_EPS), 0);
    const mt_status status = mt_writer_write(writer, values, count * sizeof *values, err);
    free(values);
    return status;
}

static mt_status write_layers(mt_writer *writer, const mt_darknet_model *model,
                              const mt_darknet *net, mt_stop stop, mt_error *err)
{
    static const int32_t header[] = {0, 2, 0, 0, 0};
    MT_TRY(mt_writer_write(writer, header, sizeof header, err));
    for (int layer = 0; layer < net->count; layer++) {
        mt_darknet_tensor tensors[MT_DARKNET_LAYER_TENSORS];
        const int count = mt_darknet_tensors(net, layer, tensors);
        for (int i = 0; i < count; i++)
            MT_TRY(write_param(writer, model, tensors[i].name.text, i == VARIANCES, err));
        MT_TRY(mt_poll(stop, err));
    }
    return MT_OK;
}

/* Frees `text`. */
static mt_status write_beside(const char *path, const char *extension, mt_text *text, mt_error *err)
{
    char beside[MT_PATH_MAX];
    mt_status status = mt_text_check(text, err);
    if (status == MT_OK)
        status = with_extension(beside, path, strlen(path) - strlen(EXTENSION), extension, err);
    if (status == MT_OK) status = mt_write_file(beside, text->data, text->length, err);
    mt_text_free(text);
    return status;
}

static mt_status write_companions(const char *path, const mt_darknet_model *model,
                                  const mt_darknet_cfg *cfg, mt_error *err)
{
    mt_text text = {0};
    mt_darknet_cfg_write(cfg, &text);
    MT_TRY(write_beside(path, ".cfg", &text, err));
    for (size_t i = 0; i < model->class_count; i++) {
        const char *name = model->classes[i].name;
        if (!name[strspn(name, " \t\r\n")]) mt_text_printf(&text, "%zu", i + 1);
        for (; *name; name++)
            mt_text_append(&text, *name == '\n' || *name == '\r' ? " " : name, 1);
        mt_text_printf(&text, "\n");
    }
    return write_beside(path, ".names", &text, err);
}

static mt_status check_computable(const char *path, const mt_model_config *model, mt_error *err)
{
    if (!mt_yolo_anchor_count(model))
        return mt_fail(err, MT_ERR_INPUT, "%s: only YOLO has Darknet weights; export this as .onnx",
                       path);
    bool plain = model->channel_order == MT_CHANNELS_RGB;
    for (int c = 0; c < 3; c++)
        plain &= model->pixel_mean.values[c] == 0 && model->pixel_std.values[c] == 255;
    if (plain) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: Darknet takes RGB from 0 to 1, and this model has another "
                   "model.channel_order, pixel_mean or pixel_std; export it as .onnx",
                   path);
}

mt_status mt_darknet_write(const char *path, const mt_darknet_model *model, mt_stop stop,
                           mt_error *err)
{
    const mt_config *config = model->config;
    MT_TRY(check_computable(path, &config->model, err));
    mt_darknet_cfg cfg = {.net = mt_darknet_of(mt_is_tiny_yolo(&config->model), config->model.width,
                                               (int)model->class_count),
                          .coding = config->yolo.box_coding,
                          .size = (int)mt_round_up((size_t)config->eval.min_size, 32)};
    set_anchors(&cfg, mt_yolo_anchors(config));
    mt_writer writer;
    MT_TRY(mt_writer_open(&writer, path, err));
    mt_status status = write_layers(&writer, model, &cfg.net, stop, err);
    if (status == MT_OK) status = write_companions(path, model, &cfg, err);
    return mt_writer_close(&writer, status, err);
}
