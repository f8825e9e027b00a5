/* The input as a config file in any encoding, and its lines as the words of a command line. */
#include "fuzz.h"

#include "base/config_keys.h"
#include "base/config_stages.h"
#include "base/encoding.h"
#include "cli/options.h"

static const mt_config *defaults(void)
{
    static mt_config config;
    if (!config.train.batch) mt_config_defaults(&config);
    return &config;
}

static bool is_relative_path(const mt_config_key *key, const char *value)
{
    return (key->type == MT_KEY_PATH || key->type == MT_KEY_WEIGHTS) && *value != '/';
}

static void check_stages(const mt_config *config)
{
    static mt_config other;
    mt_error err;
    mt_text first = {0}, second = {0};
    for (int stage = 0; stage < config->stages.count; stage++)
        expect_ok(mt_config_of_stage(config, stage, &other, &err));
    mt_config_write_stages(config, MT_CONFIG_ALL, &first);
    other = *defaults();
    expect_ok(mt_config_parse(&other, "written", first.data, &err));
    mt_config_write_stages(&other, MT_CONFIG_ALL, &second);
    expect(strcmp(first.data, second.data) == 0);
    mt_text_free(&first);
    mt_text_free(&second);
}

/* What is written reads back to the same bits, except that paths become absolute. */
static void check_round_trip(const mt_config *config)
{
    mt_error err;
    if (config->stages.count) check_stages(config);
    if (memcmp(config, defaults(), offsetof(mt_config, origins)) == 0) return;
    fuzz_accepted(mt_config_check(config, &err), &err, " = ");
    mt_text text = {0};
    mt_config_write(config, MT_CONFIG_ALL, &text);
    expect(mt_is_utf8(text.data));
    mt_config again = *defaults();
    expect_ok(mt_config_parse(&again, "written", text.data, &err));
    mt_text_free(&text);
    for (const mt_config_key *key = mt_config_keys; key < mt_config_keys + mt_config_key_count;
         key++) {
        const char *was = (const char *)config + key->offset;
        const char *is = (const char *)&again + key->offset;
        const bool same =
            is_relative_path(key, was)
                ? strlen(is) >= strlen(was) && strcmp(is + strlen(is) - strlen(was), was) == 0
                : memcmp(was, is, key->size) == 0;
        if (!same) fuzz_fail(__FILE__, __LINE__, "the same value of", key->name);
    }
}

static void parse_as_file(const char *path, const char *text)
{
    mt_error err;
    mt_config config = *defaults();
    /* Only a file may extend another, and one with a slash could name any on the machine. */
    const mt_status status = strpbrk(text, "/\\") ? mt_config_parse(&config, path, text, &err)
                                                  : mt_config_load(&config, path, &err);
    if (fuzz_accepted(status, &err, path)) check_round_trip(&config);
}

static void parse_as_command_line(char *text)
{
    static const cli_option options[] = {
        {"--json", NULL, CLI_SWITCH, CLI_FIELD(json), .help = ""},
        {"--out", "DIR", CLI_TEXT, CLI_FIELD(out), .help = ""},
        {"--data", "PATH", CLI_REQUIRED_LIST, CLI_FIELD(data), .help = ""},
        {"--set", "KEY=VALUE", CLI_TEXT_LIST, CLI_FIELD(overrides), .help = ""},
        {"--cpus", "N", CLI_COUNT, CLI_FIELD(cpus), .help = "", .most = 64},
        {0}};
    char *words[32] = {0};
    for (size_t i = 0; i + 1 < MT_COUNT(words); i++)
        words[i] = strsep(&text, "\n");

    mt_error err;
    cli_arguments arguments = {0};
    mt_config config = *defaults();
    mt_status status =
        cli_parse((const cli_option *const[]){options, NULL}, words, &arguments, &err);
    for (size_t i = 0; i < arguments.overrides.count && status == MT_OK; i++)
        status = mt_config_assign(&config, arguments.overrides.items[i], &err);
    if (fuzz_accepted(status, &err, "")) {
        expect(arguments.data.count && arguments.cpus >= 0 && arguments.cpus <= 64);
        check_round_trip(&config);
    }
    cli_arguments_free(&arguments);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* A longer path could pass its limit by being made absolute. */
    if (size > MT_PATH_MAX / 4) return 0;
    mt_error err;
    char *text;
    size_t length;
    const fuzz_path path = fuzz_write("input.ini", data, size);
    if (!fuzz_accepted(mt_read_text(path.text, size, &text, &length, &err), &err, path.text))
        return 0;
    expect(strlen(text) == length);
    if (*text == '-')
        parse_as_command_line(text);
    else
        parse_as_file(path.text, text);
    free(text);
    return 0;
}
