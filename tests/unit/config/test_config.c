/* Values, messages and written text. */
#include "support/support.h"

#include "base/config_keys.h"
#include "base/encoding.h"

#include <stdio.h>
#include <stdlib.h>

#define SAMPLE MT_SOURCE_DIR "/tests/samples/config-v1.ini"

static mt_config defaults(void)
{
    mt_config config;
    mt_config_defaults(&config);
    return config;
}

static mt_config parsed(const char *text)
{
    mt_error err;
    mt_config config = defaults();
    assert_ok(mt_config_parse(&config, "a.ini", text, &err));
    return config;
}

static mt_config sample(void)
{
    mt_error err;
    mt_config config = defaults();
    assert_ok(mt_config_load(&config, SAMPLE, &err));
    assert_ok(mt_config_check(&config, &err));
    return config;
}

static mt_config read_back(const mt_config *config, mt_config_scope scope)
{
    mt_text text = {0};
    mt_config_write(config, scope, &text);
    const mt_config copy = parsed(mt_text_string(&text));
    mt_text_free(&text);
    return copy;
}

static void assert_same_values(const mt_config *a, const mt_config *b)
{
    for (size_t i = 0; i < mt_config_key_count; i++)
        if (!mt_key_same(&mt_config_keys[i], a, b)) fail_msg("%s differs", mt_config_keys[i].name);
}

static void version_1_sample_loads(void **state)
{
    (void)state;
    const mt_config c = sample();
    assert_int_equal(c.model.backbone, MT_RESNET34);
    assert_int_equal(c.model.norm, MT_NORM_BATCH);
    assert_string_equal(c.model.weights, "hf:timm/resnet34.a1_in1k");
    assert_true(c.rpn.ratios.count == 4 && c.rpn.ratios.values[0] == 0.25);
    assert_true(c.rpn.sampling.samples == 128 && c.roi.sampling.positive_iou == 0.55);
    assert_string_equal(c.data.path, "/data/road signs #2");
    assert_true(c.data.resize == MT_RESIZE_ANTIALIAS && !c.data.aspect_grouping);
    assert_true(c.train.steps == 90000 && c.train.epochs == 0 && c.train.seed == UINT64_MAX);
    assert_int_equal(c.train.precision, MT_PRECISION_BF16);
    assert_int_equal(c.train.accumulate, MT_ACCUMULATE_FP32);
    assert_int_equal(c.train.optimizer, MT_OPTIMIZER_ADAMW);
    assert_int_equal(c.train.schedule, MT_SCHEDULE_COSINE);
    assert_true(c.train.warmup.unit == MT_SPAN_PERCENT && c.train.warmup.amount == 2.5);
    assert_int_equal(c.train.drops.count, 3);
    assert_int_equal(c.train.drops.values[0].unit, MT_SPAN_STEPS);
    assert_int_equal(c.train.drops.values[1].unit, MT_SPAN_EPOCHS);
    assert_true(c.eval.every.unit == MT_SPAN_NEVER && c.checkpoint.every.amount == 0.5);
    assert_string_equal(mt_config_origin(&c, "model.backbone"), SAMPLE ":7");
}

static void written_text_reads_back(void **state)
{
    (void)state;
    mt_error err;
    mt_config configs[] = {defaults(), sample()};
    assert_ok(mt_config_assign(&configs[0], "data.min_size=auto", &err));
    assert_ok(mt_config_assign(&configs[0], "model.frozen=backbone,head", &err));
    assert_ok(mt_config_assign(&configs[0], "train.lr=0.30000000000000004", &err));
    for (size_t i = 0; i < MT_COUNT(configs); i++) {
        const mt_config copy = read_back(&configs[i], MT_CONFIG_ALL);
        assert_same_values(&configs[i], &copy);
    }
}

static void result_scope_leaves_out_paths_and_execution(void **state)
{
    (void)state;
    const mt_config full = sample(), result = read_back(&full, MT_CONFIG_RESULT);
    mt_text lost = {0};
    for (size_t i = 0; i < mt_config_key_count; i++)
        if (!mt_key_same(&mt_config_keys[i], &full, &result))
            mt_text_printf(&lost, "%s ", mt_config_keys[i].name);
    assert_string_equal(mt_text_string(&lost),
                        "model.weights data.path data.train_split data.val_split data.loaders "
                        "data.builtin_val train.bucket_mb eval.every checkpoint.every ");
    mt_text_free(&lost);
}

static void any_bytes_in_a_name_survive(void **state)
{
    (void)state;
    static const char *const pieces[] = {
        " ", "\t", "\n", "\r", "#",  ";",    "\"",   "'",        "\\",       "x41",     "00",
        "=", ":",  "[",  "a",  "%s", "\xff", "\x1b", "\xc2\xa0", u8"\u201c", u8"\u732b"};
    mt_error err;
    mt_config config = defaults();
    const size_t n = MT_COUNT(pieces);
    for (size_t i = 0; i < n * n * n; i += 5) {
        char name[32];
        snprintf(name, sizeof name, "%s%s%s", pieces[i % n], pieces[i / n % n], pieces[i / n / n]);
        assert_ok(mt_config_set(&config, "data.val_split", name, "--split", &err));
        const mt_config copy = read_back(&config, MT_CONFIG_ALL);
        assert_string_equal(copy.data.val_split, name);
    }
}

static void spellings_agree(void **state)
{
    (void)state;
    static const char *const pairs[][2] = {
        {"[train]\nlr = 0.5", "  [ TRAIN ] ; note\r\n\r\n\tLR\t:\t5E-1  # note\r\n"},
        {"[train]\nlr = 0.5", "# note\r[train]\rlr='+.5';note"},
        {"[train]\nlr = 0.5", u8"\ufeff[train]\nlr\u00a0=\u00a0\u201c0.5\u201d\u00a0"},
        {"[train]\nsteps = 1000\nbatch = 4", "[train]\nsteps = 1e3\n[eval]\n[train]\nbatch = 4.0"},
        {"[train]\noptimizer = adamw", "[train]\noptimizer = \"AdamW\""},
        {"[train]\ndrops = 8 steps, 11 steps", "[train]\ndrops = (8,11,)"},
        {"[train]\ndrops = 8 epochs, 90%", u8"[train]\ndrops = 8Epochs 90\u00a0%"},
        {"[train]\ndrops = none", "[train]\ndrops = # none"},
        {"[data]\nmin_size = 640, 672", "[data]\nmin_size = [ 640 672 ]"},
        {"[data]\naspect_grouping = false", "[data]\naspect_grouping = No"},
        {"[data]\npath = '/a#b;c=d'", "[data]\npath = /a#b;c=d ;note"},
        {"[data]\npath = '/a\\new'", "[data]\npath = \"/a\\new\""},
        {"[model]\nfrozen = backbone, head", "[model]\nfrozen = [Head backbone]"},
        {"[model]\nweights = none", "[model]\nweights = None"},
    };
    for (size_t i = 0; i < MT_COUNT(pairs); i++) {
        const mt_config plain = parsed(pairs[i][0]), other = parsed(pairs[i][1]);
        assert_same_values(&plain, &other);
    }
}

static void bad_values_say_what_is_allowed(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"train.batch", "0", "a whole number from 1 to 65536"},
        {"train.batch", "2.5", "whole number"},
        {"train.batch", "auto", "whole number"},
        {"train.batch", "8 images", "whole number"},
        {"train.batch", "4294967304", "whole number"},
        {"train.steps", "0", "from 1"},
        {"train.steps", "90.000", "whole number"},
        {"train.steps", "90,000", "cannot hold a comma"},
        {"train.lr", "0,01", "cannot hold a comma"},
        {"train.lr", "nan", "a number of 0 or more"},
        {"train.lr", "1e999", "a number"},
        {"train.lr", "0x10", "a number"},
        {"train.momentum", "1", "below 1"},
        {"train.seed", "-1", "from 0"},
        {"train.seed", "18446744073709551616", "18446744073709551615"},
        {"train.precision", "half", "auto, fp32, bf16 or fp16"},
        {"train.warmup", "never", "2 epochs"},
        {"train.warmup", "0.1", "10%"},
        {"train.warmup", "101%", "10%"},
        {"train.drops", "8, 11 epochs", "a unit on all or on none"},
        {"train.drops", "60,000, 80,000", "cannot hold a comma"},
        {"eval.every", "0", "never or a length above 0"},
        {"model.width", "60", "divisible by 8"},
        {"model.pixel_std", "32, 64", "exactly 3 numbers"},
        {"model.frozen", "rpn, neck", "none or a list of backbone, rpn or head"},
        {"rpn.ratios", "1 2 3 4 5 6 7 8 9", "1 to 8 numbers"},
        {"rpn.ratios", "0,5, 1, 2", "cannot hold a comma"},
        {"rpn.ratios", "0.5.1", "numbers"},
        {"data.min_size", "[640, 672", "auto or 1 to 16 whole numbers from 32"},
        {"data.min_size", "32 32 32 32 32 32 32 32 32 32 32 32 32 32 32 32 32", "1 to 16"},
        {"data.pad_to", "48", "auto or a whole number divisible by 32"},
        {"data.aspect_grouping", "maybe", "true or false"},
    };
    const mt_config untouched = defaults();
    mt_config config = defaults();
    mt_error err;
    for (size_t i = 0; i < MT_COUNT(cases); i++)
        assert_fails(mt_config_set(&config, cases[i][0], cases[i][1], "--flag", &err), MT_ERR_INPUT,
                     "--flag: ", cases[i][0], cases[i][1], cases[i][2]);
    char long_name[MT_NAME_MAX + 1] = "";
    memset(long_name, 'a', MT_NAME_MAX);
    assert_fails(mt_config_set(&config, "data.val_split", long_name, "--flag", &err), MT_ERR_INPUT,
                 "data.val_split", "127 bytes");
    assert_fails(mt_config_assign(&config, "train.lr", &err), MT_ERR_INPUT, "section.key=value");
    assert_fails(mt_config_assign(&config, "lr=1", &err), MT_ERR_INPUT, "--set", "mean train.lr?");
    assert_same_values(&config, &untouched);
}

static void bad_lines_are_located(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"[train]\r\n\r\nbatch = 0", "a.ini:3: train.batch = 0: expected"},
        {"[train]\nlr =", "a.ini:2: train.lr = (nothing)"},
        {"[train]\nepoch = 3", "a.ini:2: unknown key 'train.epoch'; did you mean train.epochs?"},
        {"[train]\nbatch_size = 3", "did you mean train.batch?"},
        {"[train]\nmax_size = 3", "did you mean data.max_size?"},
        {"[roi]\nsample = 3", "did you mean roi.samples?"},
        {"[trian]", "a.ini:1: unknown section [trian]; did you mean [train]?"},
        {"[train]\nlr = 1\nLR = 2", "a.ini:3: train.lr is already set on line 2"},
        {"[train]\nsteps = 1\nepochs = 2", "a.ini:3: train.epochs conflicts with train.steps"},
        {"lr = 1", "a.ini:1: 'lr' needs a [section]"},
        {"[train]\nextends = demo", "a.ini:2: extends must come before"},
        {"extends = demo", "a.ini:1: extends is allowed only in a file"},
        {"version = 2\n[future]", "a.ini:1: version = 2: this config needs a newer mtrain"},
        {"version = one", "a.ini:1: version = one: expected 1"},
        {"[train", "a.ini:1: '[train' lacks its closing ]"},
        {"[train] lr = 1", "a.ini:1: unexpected 'lr = 1'"},
        {"[train]\nlr 1", "a.ini:2: expected [section] or key = value"},
        {"[data]\npath = \"a\\", "a.ini:2: the closing quote"},
        {"[data]\npath = 'a' b", "a.ini:2: unexpected 'b'"},
    };
    mt_config config = defaults();
    mt_error err;
    for (size_t i = 0; i < MT_COUNT(cases); i++)
        assert_fails(mt_config_parse(&config, "a.ini", cases[i][0], &err), MT_ERR_INPUT,
                     cases[i][1]);
}

static void rules_between_keys_name_both_origins(void **state)
{
    (void)state;
    mt_error err;
    mt_config config = parsed("[train]\nbatch = 6");
    assert_ok(mt_config_assign(&config, " train.micro_batch = 4 ", &err));
    assert_fails(mt_config_check(&config, &err), MT_ERR_INPUT,
                 "train.micro_batch = 4 (--set) must divide train.batch = 6 (a.ini:2)");
    config = parsed("[train]\nbatch = 4096");
    assert_ok(mt_config_check(&config, &err));
    config = parsed("[train]\nbatch = 4097");
    assert_fails(mt_config_check(&config, &err), MT_ERR_INPUT, "4096 times", "(default)");
    config = parsed("[roi]\nnegative_iou = 0.6");
    assert_fails(mt_config_check(&config, &err), MT_ERR_INPUT, "roi.negative_iou = 0.6");
    config = parsed("[rpn]\npositive_iou = 0.2");
    assert_fails(mt_config_check(&config, &err), MT_ERR_INPUT, "rpn.positive_iou = 0.2");
}

static mt_status note_change(void *lines, const char *key, const char *before, const char *after,
                             mt_error *err)
{
    mt_text_printf(lines, "%s: %s > %s\n", key, before, after);
    return strcmp(key, "train.lr") == 0 ? mt_fail(err, MT_ERR_INPUT, "no") : MT_OK;
}

static void changes_are_listed_until_one_is_refused(void **state)
{
    (void)state;
    mt_error err;
    mt_text lines = {0};
    const mt_config before = parsed("[train]\nsteps = 5");
    mt_config after = parsed("[data]\nloaders = 2\n[train]\nsteps = 5\nlr = 0.001\nclip_norm = 1");
    assert_ok(mt_config_assign(&after, "train.epochs=3", &err));
    assert_int_equal(after.train.steps, 0);
    assert_int_equal(mt_config_compare(&before, &after, note_change, &lines, &err), MT_ERR_INPUT);
    assert_string_equal(mt_text_string(&lines), "train.steps: 5 > unset\ntrain.epochs: unset > 3\n"
                                                "train.lr: 0.01 > 0.001\n");
    mt_text_free(&lines);
}

static void note_line(void *lines, mt_log_level level, const char *line)
{
    (void)level;
    mt_text_printf(lines, "%s\n", line);
}

static void weights_decide_what_the_user_has_not(void **state)
{
    (void)state;
    mt_error err;
    mt_text said = {0};
    const mt_log log = {.message = note_line, .user = &said};
    mt_config c = defaults();
    assert_ok(mt_config_load(&c, "demo.ini", &err));
    assert_ok(mt_config_parse(&c, "a.ini", "[roi]\nbackground = first\npool_samples = auto", &err));
    assert_ok(mt_config_assign(&c, "model.pixel_std=2,2,2", &err));
    static const char *const asked[][2] = {
        {"model.channel_order", "bgr"}, {"model.width", "64"},        {"model.width", "32"},
        {"roi.background", "last"},     {"roi.pool_samples", "auto"}, {"model.pixel_std", "1 1 1"}};
    for (size_t i = 0; i < MT_COUNT(asked); i++)
        assert_ok(mt_config_adopt(&c, asked[i][0], asked[i][1], "w.pkl", &log, &err));
    assert_int_equal(c.model.width, 32);
    assert_string_equal(mt_config_origin(&c, "model.width"), "w.pkl");
    mt_config_list_conventions(&c, &said);
    assert_string_equal(
        mt_text_string(&said),
        "roi.background = first (a.ini:2) is kept, though w.pkl suggests last\n"
        "model.pixel_std = 2, 2, 2 (--set) is kept, though w.pkl suggests 1, 1, 1\n"
        "model.channel_order = bgr; model.pixel_std = 2, 2, 2; roi.pool_samples = auto");
    assert_fails(mt_config_adopt(&c, "model.width", "12", "w.pkl", &log, &err), MT_ERR_INPUT,
                 "w.pkl: model.width = 12");
    mt_text_free(&said);
}

/* Checkpoints from before these keys existed were trained with these very floats. */
static void defaults_are_torchvisions_to_the_bit(void **state)
{
    (void)state;
    const mt_config c = sample();
    const float mean[] = {0.485F, 0.456F, 0.406F}, std[] = {0.229F, 0.224F, 0.225F};
    for (int i = 0; i < 3; i++) {
        assert_true((float)(c.model.pixel_mean.values[i] / 255) == mean[i]);
        assert_true((float)(c.model.pixel_std.values[i] / 255) == std[i]);
    }
    assert_true((float)c.rpn.smooth_l1_beta == 1.0F / 9 && (float)c.rpn.min_side == 1e-3F);
    assert_true((float)c.roi.smooth_l1_beta == 1.0F / 9 && (float)c.roi.min_side == 1e-2F);
}

static void manual_lists_the_keys_and_valid_defaults(void **state)
{
    (void)state;
    mt_error err;
    mt_config config = defaults();
    mt_text documented = {0}, coded = {0};
    for (size_t i = 0; i < mt_config_key_count; i++) {
        const mt_config_key *key = &mt_config_keys[i];
        if (key->initial) assert_ok(mt_config_set(&config, key->name, key->initial, "", &err));
        const char *shown = !key->initial ? "unset" : *key->initial ? key->initial : "\"\"";
        mt_text_printf(&coded, "%s = %s%s\n", key->name, shown, key->incidental ? " †" : "");
    }
    assert_ok(mt_config_check(&config, &err));

    char *manual, *rest, section[32] = "", name[32], value[64];
    size_t length;
    assert_ok(mt_read_text(MT_SOURCE_DIR "/docs/config.md", 1 << 20, &manual, &length, &err));
    for (char *line = strtok_r(manual, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        if (sscanf(line, "## [%31[a-z]]", section) == 1) continue;
        if (sscanf(line, "| `%31[^`]` | `%63[^`]", name, value) == 2 ||
            sscanf(line, "| `%31[^`]` | %63s", name, value) == 2)
            mt_text_printf(&documented, "%s.%s = %s%s\n", section, name, value,
                           strstr(line, "†") ? " †" : "");
    }
    assert_string_equal(mt_text_string(&documented), mt_text_string(&coded));
    free(manual);
    mt_text_free(&documented);
    mt_text_free(&coded);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_1_sample_loads),
        cmocka_unit_test(written_text_reads_back),
        cmocka_unit_test(result_scope_leaves_out_paths_and_execution),
        cmocka_unit_test(any_bytes_in_a_name_survive),
        cmocka_unit_test(spellings_agree),
        cmocka_unit_test(bad_values_say_what_is_allowed),
        cmocka_unit_test(bad_lines_are_located),
        cmocka_unit_test(rules_between_keys_name_both_origins),
        cmocka_unit_test(changes_are_listed_until_one_is_refused),
        cmocka_unit_test(weights_decide_what_the_user_has_not),
        cmocka_unit_test(defaults_are_torchvisions_to_the_bit),
        cmocka_unit_test(manual_lists_the_keys_and_valid_defaults),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
