#include "base/config_stages.h"

#include "base/config_keys.h"
#include "base/memory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define PREFIX "stage."

/* A setting's `key` is a place in mt_config_keys, or past any such a kind of link. */
enum { FIRST_LINK = MT_CONFIG_MAX_KEYS };

static const char *const link_keys[MT_LINK_KINDS] = {"weights", "weights.backbone", "weights.rpn",
                                                     "weights.head", "proposals"};

static const char *outside_word(int kind)
{
    return kind == MT_LINK_PROPOSALS ? "files" : "initial";
}

static const char *key_name(int key)
{
    return key >= FIRST_LINK ? link_keys[key - FIRST_LINK] : mt_config_keys[key].name;
}

static bool has_prefix(const char *text, const char *prefix)
{
    return strncasecmp(text, prefix, strlen(prefix)) == 0;
}

static bool starts_with_any(const char *name, const char *const *prefixes)
{
    while (*prefixes && !has_prefix(name, *prefixes))
        prefixes++;
    return *prefixes != NULL;
}

/* The data and the devices are opened once, and weights must mean the same in every stage. */
static bool is_for_whole_run(const mt_config_key *key)
{
    static const char *const shared[] = {"model.weights",
                                         "data.path",
                                         "data.join",
                                         "data.train_split",
                                         "data.val_split",
                                         "data.val_fraction",
                                         "data.split_seed",
                                         "data.builtin_",
                                         "data.loaders",
                                         "data.cache_mb",
                                         "data.scaled_",
                                         "data.skip_unreadable",
                                         "train.precision",
                                         "train.threads",
                                         "train.tf32",
                                         "train.workspace_mb",
                                         "train.share_",
                                         "report.",
                                         "ranks.",
                                         "watchdog.",
                                         NULL};
    static const char *const only_in_use[] = {"model.type",
                                              "rpn.post_nms_train",
                                              "rpn.min_side",
                                              "rpn.smooth_l1_beta",
                                              "roi.min_side",
                                              "roi.smooth_l1_beta",
                                              NULL};
    return starts_with_any(key->name, shared) ||
           (key->inherited && !starts_with_any(key->name, only_in_use));
}

bool mt_is_stage_key(const char *name)
{
    return has_prefix(name, "stage") && (!name[strlen("stage")] || name[strlen("stage")] == '.');
}

static int find_stage(const mt_stage_table *table, const char *name, size_t length)
{
    for (int stage = 0; stage < table->count; stage++)
        if (strncasecmp(table->names[stage], name, length) == 0 && !table->names[stage][length])
            return stage;
    return -1;
}

int mt_config_find_stage(const mt_config *config, const char *name)
{
    return find_stage(&config->stages, name, strlen(name));
}

/* What follows "stage.". */
static const char *after_prefix(const char *name)
{
    return has_prefix(name, PREFIX) ? name + strlen(PREFIX) : "";
}

static mt_status add_stage(mt_stage_table *table, const char *name, size_t length, mt_error *err)
{
    static const char *const reserved[] = {"auto", "initial", "files"};
    char plain[MT_STAGE_NAME_MAX] = "";
    for (size_t i = 0; i < length && i + 1 < sizeof plain; i++)
        plain[i] = (char)(name[i] >= 'A' && name[i] <= 'Z' ? name[i] - 'A' + 'a' : name[i]);
    if (!length || strspn(plain, "abcdefghijklmnopqrstuvwxyz0123456789_-") != length)
        return mt_fail(
            err, MT_ERR_INPUT,
            "expected [stage.NAME], with a name of 1 to %d ASCII letters, digits, _ or -",
            MT_STAGE_NAME_MAX - 1);
    for (size_t i = 0; i < MT_COUNT(reserved); i++)
        if (strcmp(plain, reserved[i]) == 0)
            return mt_fail(err, MT_ERR_INPUT,
                           "a stage cannot be called %s, which means something else in its keys",
                           plain);
    if (table->count == MT_MAX_STAGES)
        return mt_fail(err, MT_ERR_INPUT, "the limit is %d stages", MT_MAX_STAGES);
    memcpy(table->names[table->count++], plain, sizeof plain);
    return MT_OK;
}

mt_status mt_stage_open(mt_config *config, const char *section, mt_error *err)
{
    const char *name = after_prefix(section);
    const size_t length = strcspn(name, ".");
    if (name[length] && strcasecmp(name + length + 1, "weights") != 0)
        MT_TRY(mt_key_check_section(name + length + 1, err));
    if (find_stage(&config->stages, name, length) >= 0) return MT_OK;
    return add_stage(&config->stages, name, length, err);
}

/* Fails with `message`, and the names of the first `count` stages after it. */
static mt_status fail_listing(const mt_stage_table *table, int count, mt_text *message,
                              mt_error *err)
{
    for (int stage = 0; stage < count; stage++)
        mt_text_printf(message, "%s %s", stage ? "," : ":", table->names[stage]);
    if (mt_text_check(message, err) == MT_OK) mt_error_set(err, MT_ERR_INPUT, "%s", message->data);
    mt_text_free(message);
    return err->status;
}

static bool read_link(const mt_stage_table *table, int stage, int kind, const char *value,
                      int *from)
{
    *from = strcasecmp(value, "auto") == 0 ? MT_FROM_AUTO : MT_FROM_OUTSIDE;
    if (*from == MT_FROM_AUTO || strcasecmp(value, outside_word(kind)) == 0) return true;
    *from = find_stage(table, value, strlen(value));
    return *from >= 0 && *from < stage;
}

static mt_status check_link(const mt_stage_table *table, int stage, int kind, const char *value,
                            mt_error *err)
{
    int from;
    if (read_link(table, stage, kind, value, &from)) return MT_OK;
    mt_text message = {0};
    mt_text_printf(&message, "%s = %.200s: expected auto%s %s (those of %s)%s", link_keys[kind],
                   *value ? value : "(nothing)", stage ? "," : " or", outside_word(kind),
                   kind == MT_LINK_PROPOSALS ? "data.proposals" : "model.weights",
                   stage ? " or an earlier stage" : ", as no stage comes before this one");
    return fail_listing(table, stage, &message, err);
}

/* With a slip of typing, or as a part's name alone. */
static bool resembles(const char *typed, const char *link_key)
{
    const char *dot = strchr(link_key, '.');
    return mt_edit_distance(typed, link_key) <= 2 || (dot && strcasecmp(typed, dot + 1) == 0);
}

static mt_status find_key(const char *name, int *key, mt_error *err)
{
    for (*key = FIRST_LINK; *key < FIRST_LINK + MT_LINK_KINDS; ++*key)
        if (strcasecmp(name, key_name(*key)) == 0) return MT_OK;
    for (int kind = 0; kind < MT_LINK_KINDS; kind++)
        if (resembles(name, link_keys[kind]))
            return mt_fail(err, MT_ERR_INPUT, "unknown key '%.100s'; did you mean %s?", name,
                           link_keys[kind]);
    const mt_config_key *found;
    MT_TRY(mt_key_find(name, &found, err));
    *key = (int)(found - mt_config_keys);
    if (!is_for_whole_run(found)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%s is the same in all stages; set it in [%.*s]", found->name,
                   (int)strcspn(found->name, "."), found->name);
}

static mt_status check_value(const mt_config_key *key, const char *value, const char *folder,
                             mt_error *err)
{
    mt_config *scratch = mt_alloc(1, sizeof *scratch, err);
    if (!scratch) return MT_ERR_MEMORY;
    const mt_status status = mt_key_parse(key, value, folder, scratch, err);
    free(scratch);
    return status;
}

static mt_status keep_string(mt_stage_table *table, const char *string, int *at, mt_error *err)
{
    const size_t size = strlen(string) + 1;
    const char *kept = memmem(table->strings, table->string_bytes, string, size);
    *at = (int)(kept ? (size_t)(kept - table->strings) : table->string_bytes);
    if (kept) return MT_OK;
    if (size > sizeof table->strings - table->string_bytes)
        return mt_fail(err, MT_ERR_INPUT, "the stages' values pass the limit of %zu bytes",
                       sizeof table->strings);
    memcpy(table->strings + *at, string, size);
    table->string_bytes += size;
    return MT_OK;
}

static bool is_same_or_rival(int key, int other)
{
    const char *rival = key < FIRST_LINK ? mt_config_keys[key].replaces : NULL;
    return key == other || (rival && strcmp(rival, key_name(other)) == 0);
}

static void remove_setting(mt_stage_table *table, int index)
{
    mt_stage_setting *gone = &table->settings[index];
    memmove(gone, gone + 1, (size_t)(--table->setting_count - index) * sizeof *gone);
}

static mt_status make_room(mt_stage_table *table, const mt_stage_setting *new, mt_error *err)
{
    for (int i = table->setting_count - 1; i >= 0; i--) {
        const mt_stage_setting *old = &table->settings[i];
        if (old->stage != new->stage || !is_same_or_rival(new->key, old->key)) continue;
        if (old->layer != new->layer || new->layer == MT_LAYER_LAST)
            remove_setting(table, i);
        else if (old->key == new->key)
            return mt_fail(err, MT_ERR_INPUT, "%s is already set on line %d", key_name(new->key),
                           old->line);
        else
            return mt_fail(err, MT_ERR_INPUT, "%s conflicts with %s on line %d: set only one",
                           key_name(new->key), key_name(old->key), old->line);
    }
    if (table->setting_count < (int)MT_COUNT(table->settings)) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "the stages pass the limit of %d keys", table->setting_count);
}

static mt_status no_such_stage(const mt_stage_table *table, const char *name, size_t length,
                               mt_error *err)
{
    mt_text message = {0};
    if (name[length])
        mt_text_printf(&message, "there is no stage '%.*s'", length < 80 ? (int)length : 80, name);
    else
        mt_text_printf(&message, "expected stage.NAME.section.key");
    mt_text_printf(&message, table->count ? "; the stages are" : "; the config has no stages");
    return fail_listing(table, table->count, &message, err);
}

mt_status mt_stage_set(mt_config *config, const char *full_name, const char *value,
                       const mt_stage_origin *origin, mt_error *err)
{
    mt_stage_table *table = &config->stages;
    const char *name = after_prefix(full_name), *folder = origin->folder ? origin->folder : ".";
    const size_t length = strcspn(name, ".");
    mt_stage_setting new = {.stage = find_stage(table, name, length),
                            .layer = origin->layer,
                            .line = origin->line,
                            .chosen = origin->chosen};
    if (new.stage < 0 || !name[length]) return no_such_stage(table, name, length, err);
    MT_TRY(find_key(name + length + 1, &new.key, err));
    MT_TRY(new.key >= FIRST_LINK ? check_link(table, new.stage, new.key - FIRST_LINK, value, err)
                                 : check_value(&mt_config_keys[new.key], value, folder, err));
    MT_TRY(keep_string(table, value, &new.value, err));
    MT_TRY(keep_string(table, folder, &new.folder, err));
    MT_TRY(keep_string(table, origin->file, &new.file, err));
    MT_TRY(make_room(table, &new, err));
    table->settings[table->setting_count++] = new;
    return MT_OK;
}

void mt_stages_yield(mt_config *config, const mt_config_key *key, int layer)
{
    static const char *const identity[] = {"model.type", "model.frozen", NULL};
    mt_stage_table *table = &config->stages;
    if (starts_with_any(key->name, identity)) return;
    for (int i = table->setting_count - 1; i >= 0; i--)
        if (table->settings[i].layer < layer &&
            is_same_or_rival((int)(key - mt_config_keys), table->settings[i].key))
            remove_setting(table, i);
}

static const mt_stage_setting *find_setting(const mt_stage_table *table, int stage, int key)
{
    for (int i = 0; i < table->setting_count; i++)
        if (table->settings[i].stage == stage && table->settings[i].key == key)
            return &table->settings[i];
    return NULL;
}

/* Of a long one the end is kept, as for other keys. */
static void name_origin(const mt_stage_table *table, const mt_stage_setting *setting,
                        char origin[MT_ORIGIN_MAX])
{
    const char *file = table->strings + setting->file;
    const size_t length = strlen(file), room = MT_ORIGIN_MAX - 20;
    const int end = snprintf(origin, MT_ORIGIN_MAX, "%s%s", length > room ? "..." : "",
                             length > room ? file + length - room : file);
    if (setting->line) snprintf(origin + end, (size_t)(MT_ORIGIN_MAX - end), ":%d", setting->line);
}

static mt_status apply(const mt_stage_table *table, const mt_stage_setting *setting, mt_config *out,
                       mt_error *err)
{
    char origin[MT_ORIGIN_MAX];
    name_origin(table, setting, origin);
    return mt_key_set(&mt_config_keys[setting->key], table->strings + setting->value,
                      table->strings + setting->folder, origin, setting->chosen, out, err);
}

mt_status mt_config_of_stage(const mt_config *config, int stage, mt_config *out, mt_error *err)
{
    const mt_stage_table *table = &config->stages;
    *out = *config;
    memset(&out->stages, 0, sizeof out->stages);
    for (int i = 0; i < table->setting_count; i++)
        if (table->settings[i].stage == stage && table->settings[i].key < FIRST_LINK)
            MT_TRY(apply(table, &table->settings[i], out, err));
    /* The seed is the key of every random stream. No seed that people type is this far from
     * another.
     */
    out->train.seed += (uint64_t)stage * UINT64_C(0x9e3779b97f4a7c15);
    return MT_OK;
}

mt_stage_link mt_config_stage_link(const mt_config *config, int stage, mt_link_kind kind)
{
    const mt_stage_table *table = &config->stages;
    const mt_stage_setting *setting = find_setting(table, stage, FIRST_LINK + (int)kind);
    mt_stage_link link = {link_keys[kind], MT_FROM_AUTO, ""};
    if (!setting) return link;
    read_link(table, stage, (int)kind, table->strings + setting->value, &link.from);
    name_origin(table, setting, link.origin);
    return link;
}

/* `prefix` starts each line. */
static void write_links(const mt_config *config, int stage, const char *prefix, mt_text *out)
{
    for (mt_link_kind kind = 0; kind < MT_LINK_KINDS; kind++) {
        const mt_stage_link link = mt_config_stage_link(config, stage, kind);
        if (link.from != MT_FROM_AUTO)
            mt_text_printf(out, "%s%s = %s\n", prefix, link.key,
                           link.from < 0 ? outside_word((int)kind)
                                         : config->stages.names[link.from]);
    }
}

typedef enum { ALL_KEYS, RESULT_KEYS, SHARED_KEYS } key_choice;

static void write_stage(const mt_config *config, int stage, key_choice choice, mt_config *scratch,
                        mt_text *out)
{
    const mt_stage_table *table = &config->stages;
    char prefix[MT_NAME_MAX] = "";
    if (choice == SHARED_KEYS) snprintf(prefix, sizeof prefix, PREFIX "%s.", table->names[stage]);
    mt_text_printf(out, "%s[" PREFIX "%s]\n", choice == SHARED_KEYS ? "" : "\n",
                   table->names[stage]);
    write_links(config, stage, prefix, out);
    for (const mt_config_key *key = mt_config_keys; key < mt_config_keys + mt_config_key_count;
         key++) {
        const mt_stage_setting *setting = find_setting(table, stage, (int)(key - mt_config_keys));
        if (!setting || (choice == RESULT_KEYS && key->incidental) ||
            (choice == SHARED_KEYS && key->local))
            continue;
        out->failed |= apply(table, setting, scratch, &(mt_error){0}) != MT_OK;
        mt_text_printf(out, "%s%s = ", prefix, key->name);
        mt_key_format(key, scratch, out);
        mt_text_printf(out, "\n");
    }
}

static void write_stages(const mt_config *config, key_choice choice, mt_text *out)
{
    if (!config->stages.count) return;
    mt_config *scratch = mt_alloc(1, sizeof *scratch, &(mt_error){0});
    out->failed |= !scratch;
    for (int stage = 0; scratch && stage < config->stages.count; stage++)
        write_stage(config, stage, choice, scratch, out);
    free(scratch);
}

void mt_config_write_stages(const mt_config *config, mt_config_scope scope, mt_text *out)
{
    write_stages(config, scope == MT_CONFIG_ALL ? ALL_KEYS : RESULT_KEYS, out);
}

void mt_config_list_shared_stages(const mt_config *config, mt_text *out)
{
    write_stages(config, SHARED_KEYS, out);
}
