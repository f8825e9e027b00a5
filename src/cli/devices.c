#include "cli/command.h"

static const cli_option options[] = {
    {"--gpus", "LIST", CLI_TEXT, CLI_FIELD(gpus), .help = "touch only these GPUs, such as 0,1"},
    {0},
};

static const char *const peer_names[] = {[MT_PEER_UNTESTED] = "-",
                                         [MT_PEER_DIRECT] = "direct",
                                         [MT_PEER_NO_ACCESS] = "host",
                                         [MT_PEER_WRONG] = "wrong"};

static void card_as_text(const mt_card *card, mt_text *out)
{
    mt_text_printable(out, card->model);
    if (card->problem[0]) {
        mt_text_printf(out, "; cannot be used: ");
        mt_text_printable(out, card->problem);
    } else {
        mt_text_printf(out, "; %s, %s free;", mt_bytes((double)card->memory).text,
                       mt_bytes((double)card->free_memory).text);
        for (const char *const *name = card->precisions; *name; name++)
            mt_text_printf(out, " %s", *name);
        mt_text_printf(out, "; %s", card->details);
    }
    mt_text_printf(out, "\n");
}

static void inventory_as_text(const mt_inventory *inventory, mt_text *out)
{
    const int count = inventory->gpu_count;
    mt_text_printf(out, "cpu      ");
    card_as_text(&inventory->cpu, out);
    for (int i = 0; i < count; i++) {
        mt_text_printf(out, "gpu %-5d", inventory->gpus[i].index);
        card_as_text(&inventory->gpus[i], out);
    }
    if (count == 0) {
        mt_text_printf(out, "no GPU:  ");
        mt_text_printable(out, inventory->absence);
        mt_text_printf(out, "\n");
    }
    if (count < 2) return;

    mt_text_printf(out, "\nfrom \\ to");
    for (int to = 0; to < count; to++)
        mt_text_printf(out, "%7d", inventory->gpus[to].index);
    for (int from = 0; from < count; from++) {
        mt_text_printf(out, "\ngpu %-5d", inventory->gpus[from].index);
        for (int to = 0; to < count; to++)
            mt_text_printf(out, "%7s", peer_names[inventory->peers[to * count + from]]);
    }
    mt_text_printf(out, "\nhost: no peer access; wrong: direct copies deliver wrong data. Both go "
                        "through host memory.\n");
}

void cli_json_text(mt_text *out, const char *before, const char *text)
{
    mt_text_printf(out, "%s", before);
    if (*text)
        mt_text_json_string(out, text);
    else
        mt_text_printf(out, "null");
}

static void card_as_json(const mt_card *card, mt_text *out)
{
    mt_text_printf(out, "{\"index\":%d,\"memory\":%zu,\"free_memory\":%zu", card->index,
                   card->memory, card->free_memory);
    cli_json_text(out, ",\"model\":", card->model);
    cli_json_text(out, ",\"details\":", card->details);
    cli_json_text(out, ",\"problem\":", card->problem);
    mt_text_printf(out, ",\"precisions\":[");
    for (int i = 0; card->precisions[i]; i++)
        cli_json_text(out, i ? "," : "", card->precisions[i]);
    mt_text_printf(out, "]}");
}

static void inventory_as_json(const mt_inventory *inventory, mt_text *out)
{
    const int count = inventory->gpu_count;
    mt_text_printf(out, "\"cpu\":");
    card_as_json(&inventory->cpu, out);
    cli_json_text(out, ",\"no_gpu\":", inventory->absence);
    mt_text_printf(out, ",\"gpus\":[");
    for (int i = 0; i < count; i++) {
        if (i) mt_text_printf(out, ",");
        card_as_json(&inventory->gpus[i], out);
    }
    mt_text_printf(out, "],\"links\":[");
    for (int link = 0, listed = 0; link < count * count; link++)
        if (inventory->peers[link] != MT_PEER_UNTESTED)
            mt_text_printf(out, "%s{\"from\":%d,\"to\":%d,\"state\":\"%s\"}", listed++ ? "," : "",
                           inventory->gpus[link % count].index, inventory->gpus[link / count].index,
                           peer_names[inventory->peers[link]]);
    mt_text_printf(out, "]");
}

void cli_report_inventory(const mt_inventory *inventory, bool json, mt_text *out)
{
    (json ? inventory_as_json : inventory_as_text)(inventory, out);
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    mt_inventory inventory;
    mt_status status = mt_inventory_take(arguments->gpus, &inventory, err);
    if (status == MT_OK) {
        status = mt_inventory_test_peers(&inventory, err);
        if (arguments->json) mt_text_printf(&session->output, "{");
        cli_report_inventory(&inventory, arguments->json, &session->output);
        if (arguments->json) mt_text_printf(&session->output, "}\n");
    }
    mt_inventory_free(&inventory);
    return status;
}

const cli_command cli_devices_command = {
    .name = "devices",
    .summary = "List the CPU and the GPUs, and test the links between them",
    .usage = "devices [OPTION]...",
    .example = "devices --gpus 0,1",
    .options = (const cli_option *const[]){options, cli_output_options, NULL},
    .run = run,
};
