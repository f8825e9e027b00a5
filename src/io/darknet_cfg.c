#include "io/darknet_cfg.h"

#include "base/memory.h"
#include "base/number.h"
#include "data/lines.h"
#include "data/names.h"

#include <stdlib.h>

static const char *const sections[] = {
    [MT_DARKNET_CONV] = "[convolutional]", [MT_DARKNET_LOGITS] = "[convolutional]",
    [MT_DARKNET_SHORTCUT] = "[shortcut]",  [MT_DARKNET_ROUTE] = "[route]",
    [MT_DARKNET_UPSAMPLE] = "[upsample]",  [MT_DARKNET_MAX_POOL] = "[maxpool]",
    [MT_DARKNET_YOLO] = "[yolo]"};

/* Darknet computes Ultralytics' boxes with new_coords, which wants the sigmoids already taken. */
static const char *activation_of(const mt_darknet_layer *layer, mt_yolo_coding coding)
{
    if (layer->kind == MT_DARKNET_CONV) return "leaky";
    return layer->kind == MT_DARKNET_LOGITS && coding == MT_YOLO_ULTRALYTICS ? "logistic"
                                                                             : "linear";
}

static void write_yolo(const mt_darknet_cfg *cfg, int level, mt_text *out)
{
    const int first = MT_YOLO_ANCHORS * level;
    mt_text_printf(out, "mask=%d,%d,%d\nanchors=", first, first + 1, first + 2);
    for (int i = 0; i < cfg->anchors.count; i++)
        mt_text_printf(out, "%s%.9g", i ? "," : "", cfg->anchors.values[i]);
    mt_text_printf(out, "\nclasses=%d\nnum=%d\njitter=.3\nignore_thresh=.7\ntruth_thresh=1\n",
                   cfg->net.classes, cfg->anchors.count / 2);
    if (cfg->coding == MT_YOLO_ULTRALYTICS) mt_text_printf(out, "new_coords=1\nscale_x_y=2\n");
}

static void write_layer(const mt_darknet_cfg *cfg, int number, mt_text *out)
{
    const mt_darknet_layer *layer = &cfg->net.layers[number];
    const char *activation = activation_of(layer, cfg->coding);
    mt_text_printf(out, "\n%s\n", sections[layer->kind]);
    switch (layer->kind) {
    case MT_DARKNET_CONV:
    case MT_DARKNET_LOGITS:
        mt_text_printf(out, "%sfilters=%d\nsize=%d\nstride=%d\npad=1\nactivation=%s\n",
                       layer->kind == MT_DARKNET_CONV ? "batch_normalize=1\n" : "", layer->outputs,
                       layer->size, layer->stride, activation);
        break;
    case MT_DARKNET_SHORTCUT:
        mt_text_printf(out, "from=%d\nactivation=%s\n", layer->from[0] - number, activation);
        break;
    case MT_DARKNET_ROUTE:
        mt_text_printf(out, "layers=%d", layer->from[0] - number);
        if (layer->from[1]) mt_text_printf(out, ",%d", layer->from[1]);
        mt_text_printf(out, "\n");
        break;
    case MT_DARKNET_UPSAMPLE: mt_text_printf(out, "stride=%d\n", layer->stride); break;
    case MT_DARKNET_MAX_POOL:
        mt_text_printf(out, "size=%d\nstride=%d\n", layer->size, layer->stride);
        break;
    case MT_DARKNET_YOLO: write_yolo(cfg, layer->level, out); break;
    }
}

void mt_darknet_cfg_write(const mt_darknet_cfg *cfg, mt_text *out)
{
    mt_text_printf(out,
                   "[net]\nbatch=1\nsubdivisions=1\nwidth=%d\nheight=%d\nchannels=3\n"
                   "letter_box=1\n",
                   cfg->size, cfg->size);
    for (int number = 0; number < cfg->net.count; number++)
        write_layer(cfg, number, out);
}

/* Darknet's keys that decide what a layer computes. */
enum { WIDTH, HEIGHT, NORM, FILTERS, SIZE, STRIDE, GROUPS, DILATION, FROM, LAYERS };
enum { MASK = LAYERS + 1, ANCHORS, CLASSES, NEW_COORDS, SCALE, KEYS };
static const struct {
    const char *name;
    double usual;
} keys[KEYS] = {
    {"width", 416}, {"height", 416}, {"batch_normalize", 0}, {"filters", 1},    {"size", 1},
    {"stride", 1},  {"groups", 1},   {"dilation", 1},        {"from", 0},       {"layers", 0},
    {"mask", 0},    {"anchors", 0},  {"classes", 20},        {"new_coords", 0}, {"scale_x_y", 1}};

/* Its strings lie in the file's text. */
typedef struct {
    const char *name, *activation;
    size_t line;
    mt_number_list numbers[KEYS];
} section;

typedef struct {
    const char *path;
    int count;
    section sections[1 + MT_DARKNET_MAX_LAYERS]; /* [net], then the layers */
} parsed;

static double number_of(const section *s, int key)
{
    return s->numbers[key].count ? s->numbers[key].values[0] : keys[key].usual;
}

static bool parse_numbers(char *text, mt_number_list *list)
{
    char *words[MT_COUNT(list->values)];
    const size_t count = mt_split_words(text, ", \t", words, MT_COUNT(words));
    if (count == 0 || count > MT_COUNT(words)) return false;
    for (list->count = 0; list->count < (int)count; list->count++) {
        char *end;
        list->values[list->count] = mt_strtod(words[list->count], &end);
        if (*end || !(fabs(list->values[list->count]) <= 1e6)) return false;
    }
    return true;
}

static mt_status parse_line(parsed *p, char *line, size_t number, mt_error *err)
{
    line[strcspn(line, "#;")] = '\0';
    if (!*(line = mt_trim(line))) return MT_OK;
    if (*line == '[') {
        if (p->count == (int)MT_COUNT(p->sections))
            return mt_fail(err, MT_ERR_INPUT, "more than the %d layers of YOLOv3",
                           MT_DARKNET_MAX_LAYERS);
        p->sections[p->count++] = (section){line, "logistic", .line = number};
        return MT_OK;
    }
    char *value = strchr(line, '=');
    if (!value || !p->count) return mt_fail(err, MT_ERR_INPUT, "expected [section] or key=value");
    *value++ = '\0';
    line = mt_trim(line);
    section *s = &p->sections[p->count - 1];
    if (strcmp(line, "activation") == 0) s->activation = mt_trim(value);
    for (int key = 0; key < KEYS; key++)
        if (strcmp(line, keys[key].name) == 0 && !parse_numbers(value, &s->numbers[key]))
            return mt_fail(err, MT_ERR_INPUT, "%s must be 1 to %zu numbers", line,
                           MT_COUNT(s->numbers[key].values));
    return MT_OK;
}

static bool has_sources(const mt_number_list *list, const mt_darknet_layer *layer, int number)
{
    bool same = list->count == 1 + (layer->from[1] != 0);
    for (int i = 0; same && i < list->count; i++)
        same = list->values[i] + (list->values[i] < 0 ? number : 0) == layer->from[i];
    return same;
}

static bool take_anchors(const section *s, int level, mt_darknet_cfg *cfg)
{
    const mt_number_list *mask = &s->numbers[MASK], *all = &s->numbers[ANCHORS];
    if (mask->count != MT_YOLO_ANCHORS) return false;
    for (int i = 0; i < 2 * MT_YOLO_ANCHORS; i++) {
        const int at = 2 * (int)mask->values[i / 2] + i % 2;
        if (at < 0 || at >= all->count || all->values[at] < 1) return false;
        cfg->anchors.values[2 * MT_YOLO_ANCHORS * level + i] = all->values[at];
    }
    return true;
}

static bool is_layer(const section *s, mt_darknet_cfg *cfg, int number)
{
    const mt_darknet_layer *layer = &cfg->net.layers[number];
    const bool activates = strcmp(s->activation, activation_of(layer, cfg->coding)) == 0;
    const bool window = number_of(s, SIZE) == layer->size && number_of(s, STRIDE) == layer->stride;
    const bool ultralytics = cfg->coding == MT_YOLO_ULTRALYTICS;
    if (strcmp(s->name, sections[layer->kind]) != 0 || number_of(s, GROUPS) != 1 ||
        number_of(s, DILATION) != 1)
        return false;
    switch (layer->kind) {
    case MT_DARKNET_CONV:
    case MT_DARKNET_LOGITS:
        return activates && window && number_of(s, FILTERS) == layer->outputs &&
               number_of(s, NORM) == (layer->kind == MT_DARKNET_CONV);
    case MT_DARKNET_SHORTCUT: return activates && has_sources(&s->numbers[FROM], layer, number);
    case MT_DARKNET_ROUTE: return has_sources(&s->numbers[LAYERS], layer, number);
    case MT_DARKNET_UPSAMPLE: return !s->numbers[STRIDE].count || number_of(s, STRIDE) == 2;
    case MT_DARKNET_MAX_POOL: return window;
    default:
        return number_of(s, CLASSES) == cfg->net.classes &&
               number_of(s, NEW_COORDS) == ultralytics && number_of(s, SCALE) == 1 + ultralytics &&
               take_anchors(s, layer->level, cfg);
    }
}

static mt_status interpret(const parsed *p, mt_darknet_cfg *cfg, mt_error *err)
{
    const section *layers = p->sections + 1;
    const int count = p->count - 1;
    const mt_darknet usual = mt_darknet_of(count < MT_DARKNET_MAX_LAYERS, MT_DARKNET_WIDTH, 1);
    if (count != usual.count)
        return mt_fail(
            err, MT_ERR_INPUT,
            "%s: it has %d layers; mtrain has YOLOv3, with 107, and YOLOv3-tiny, with 24", p->path,
            mt_max_int(count, 0));
    const section *last = &layers[count - 1];
    const int classes = (int)number_of(last, CLASSES), widest = mt_darknet_widest(&usual);
    const int width =
        (int)number_of(&layers[widest], FILTERS) * MT_DARKNET_WIDTH / usual.layers[widest].outputs;
    cfg->net = mt_darknet_of(usual.tiny, mt_min_int(mt_max_int(width, 8), 512),
                             mt_min_int(mt_max_int(classes, 1), MT_DARKNET_MAX_CLASSES));
    cfg->anchors = (mt_number_list){.count = 2 * MT_YOLO_ANCHORS * usual.levels};
    cfg->coding = number_of(last, NEW_COORDS) != 0 ? MT_YOLO_ULTRALYTICS : MT_YOLO_DARKNET;
    cfg->size = (int)fmax(number_of(p->sections, WIDTH), number_of(p->sections, HEIGHT));
    for (int number = 0; number < count; number++)
        if (!is_layer(&layers[number], cfg, number))
            return mt_fail(err, MT_ERR_INPUT,
                           "%s:%zu: layer %d is not as in a YOLOv3%s of %d classes, so mtrain "
                           "cannot compute it",
                           p->path, layers[number].line, number, usual.tiny ? "-tiny" : "",
                           cfg->net.classes);
    return MT_OK;
}

mt_status mt_darknet_cfg_read(const char *path, mt_darknet_cfg *cfg, mt_error *err)
{
    parsed *p = mt_alloc(1, sizeof *p, err);
    if (!p) return MT_ERR_MEMORY;
    p->path = path;
    mt_lines lines;
    mt_status status = mt_lines_open(&lines, path, MT_DARKNET_MAX_CFG_BYTES, err);
    for (char *line; status == MT_OK && (line = mt_lines_next(&lines));)
        if ((status = parse_line(p, line, lines.number, err)) != MT_OK)
            mt_error_prefix(err, "%s:%zu", path, lines.number);
    if (status == MT_OK) status = interpret(p, cfg, err);
    mt_lines_free(&lines);
    free(p);
    return status;
}
