#include "manuals.h"

#include "base/config_keys.h"

static const char description[] =
    ".SH DESCRIPTION\n"
    "mtrain trains object detectors, and models that answer questions about images, on every GPU\n"
    "of a machine, from one process.\n"
    "A run gives the same bytes on any number of devices, also across a stop and a resume.\n"
    "With neither \\fB\\-\\-gpus\\fR nor \\fB\\-\\-cpus\\fR it uses all GPUs, or else the CPU.\n"
    "Results go to standard output, and progress and warnings to standard error.\n";

static const char ending[] =
    ".SH SIGNALS\n"
    ".TP\nSIGINT, SIGTERM, SIGHUP\n"
    "Finish the step, save and exit. A second SIGINT or SIGTERM exits at once.\n"
    ".TP\nSIGUSR1\nSave after this step, and go on.\n"
    ".TP\nSIGQUIT\nPrint what every thread is doing, and go on.\n"
    ".SH EXIT STATUS\n"
    "0 when done, 1 if the run failed, 2 for bad usage or input,\n"
    "and 128 plus the signal's number when stopped.\n"
    ".SH ENVIRONMENT\n"
    ".TP\nCUDA_VISIBLE_DEVICES\nThe GPUs that \\fB\\-\\-gpus\\fR counts.\n"
    ".TP\nHF_HUB_CACHE, HF_HUB_OFFLINE, HF_ENDPOINT, HF_TOKEN\n"
    "Where \\fBhf:\\fROWNER/NAME weights are kept and come from.\n"
    ".TP\nNO_COLOR\nPrint without colour.\n"
    ".SH FILES\n"
    "Under the installation's prefix:\n"
    ".TP\n.I share/doc/mtrain\n"
    "The manual. Start with docs/guide.md; docs/config.md explains every key.\n"
    ".TP\n.I share/mtrain/configs\n"
    "Copies of the shipped configs, to read and to start from.\n";

static void append_line(mt_text *out, const char *before, const char *text, const char *after)
{
    mt_text_printf(out, "%s", before);
    append_escaped(out, text, "\\-", "\\");
    mt_text_printf(out, "%s\n", after);
}

static void describe_command(const cli_command *command, mt_text *out)
{
    append_line(out, ".SS ", command->name, "");
    append_line(out, "\\&", command->summary, ".");
    for (option_cursor at = {.tables = command->options}; next_option(&at);) {
        append_line(out, ".TP\n\\fB", at.option->flag, at.option->value_name ? "\\fR \\c" : "\\fR");
        if (at.option->value_name) append_line(out, "\\fI", at.option->value_name, "\\fR");
        append_line(out, "\\&", at.option->help, "");
    }
    append_line(out, ".PP\nExample:\n\\fBmtrain ", command->example, "\\fR");
}

void write_man_page(mt_text *out)
{
    mt_text_printf(out, ".TH MTRAIN 1 \"\" \"mtrain %s\" \"User Commands\"\n.nh\n.ad l\n",
                   mt_version());
    mt_text_printf(out, ".SH NAME\nmtrain \\- train object detectors\n.SH SYNOPSIS\n");
    for (size_t i = 0; cli_commands[i]; i++)
        append_line(out, i ? ".br\n.B mtrain\n" : ".B mtrain\n", cli_commands[i]->usage, "");
    mt_text_printf(out, "%s.SH COMMANDS\n", description);
    for (size_t i = 0; cli_commands[i]; i++)
        describe_command(cli_commands[i], out);
    mt_text_printf(out, ".SH CONFIGS\nThese are part of the program, so that "
                        "\\fB\\-\\-cfg\\fR finds them in any folder:\n");
    for (const mt_shipped_config *config = mt_shipped_configs; config->name; config++)
        append_line(out, "\\fB", config->name, config[1].name ? "\\fR," : "\\fR.");
    mt_text_printf(out, "%s", ending);
}
