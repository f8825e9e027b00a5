#include "cli/columns.h"
#include "cli/command.h"
#include "mtrain/data.h"

#include <inttypes.h>

static const cli_option options[] = {
    {"--data", "PATH", CLI_REQUIRED_LIST, CLI_FIELD(data),
     .help = "a data set's folder or file; repeat to join several"},
    {"--cfg", "FILE", CLI_TEXT, CLI_FIELD(config),
     .help = "check against this config, and plan its memory"},
    {"--proposals", "PATH", CLI_TEXT, CLI_FIELD(proposals),
     .help = "check these fixed proposals too"},
    {"--features", "PATH", CLI_TEXT_LIST, CLI_FIELD(features),
     .help = "check these features of the questions' images too"},
    {"--out", "DIR", CLI_TEXT, CLI_FIELD(out), .help = "draw samples as the network sees them"},
    {0},
};

static const char *const use_names[] = {
    [MT_FOR_NOTHING] = "", [MT_FOR_TRAINING] = "training", [MT_FOR_VALIDATION] = "validation"};

static int wider(int width, const char *text)
{
    const int columns = cli_columns(text);
    return columns > width ? columns : width;
}

static void append_padded(mt_text *out, const char *text, int width)
{
    const int padding = width - cli_append_clipped(out, text, width);
    mt_text_printf(out, "%*s", padding, "");
}

static void append_splits(const mt_check_result *result, mt_text *out)
{
    const mt_split_summary *end = result->splits + result->split_count;
    int width = cli_columns("split");
    for (const mt_split_summary *split = result->splits; split < end; split++)
        width = wider(width, split->name);
    const bool questions = result->has_questions;
    mt_text_printf(out, "%-*s   images %s  use\n", width, "split",
                   questions ? "questions  answerable" : "  objects  background");
    for (const mt_split_summary *split = result->splits; split < end; split++) {
        append_padded(out, split->name, width);
        mt_text_printf(out, " %8zu %9zu ", split->images,
                       questions ? split->questions : split->objects);
        if (questions && !split->annotated)
            mt_text_printf(out, "%11s", "-");
        else
            mt_text_printf(out, "%11zu", questions ? split->answerable : split->background_images);
        mt_text_printf(out, "  %s%s\n", split->use ? use_names[split->use] : "-",
                       split->held_out ? ", held out" : "");
    }
}

static void append_classes(const mt_check_result *result, mt_text *out)
{
    enum { COUNT_COLUMNS = 7 };
    const mt_class_summary *end = result->classes + result->class_count;
    int width = cli_columns("class");
    for (const mt_class_summary *c = result->classes; c < end; c++)
        width = wider(width, c->name);
    mt_text_printf(out, "\n%-*s", width, "class");
    for (size_t i = 0; i < result->split_count; i++) {
        const char *name = result->splits[i].name;
        mt_text_printf(out, "  %*s", wider(COUNT_COLUMNS, name) - cli_columns(name), "");
        mt_text_printable(out, name);
    }
    for (const mt_class_summary *c = result->classes; c < end; c++) {
        mt_text_printf(out, "\n");
        append_padded(out, c->name, width);
        for (size_t i = 0; i < result->split_count; i++)
            mt_text_printf(out, "  %*zu", wider(COUNT_COLUMNS, result->splits[i].name),
                           c->objects[i]);
    }
    mt_text_printf(out, "\n");
}

static const char *severity_of(const mt_problem *problem)
{
    return problem->stops_training ? "error" : "warning";
}

static void append_problem(const mt_problem *problem, mt_text *out)
{
    mt_text_printf(out, "\n%s: %s: %zu\n", severity_of(problem), problem->description,
                   problem->count);
    for (size_t i = 0; i < problem->example_count; i++) {
        mt_text_printf(out, "  ");
        mt_text_printable(out, problem->examples[i]);
        mt_text_printf(out, "\n");
    }
    if (problem->count > problem->example_count)
        mt_text_printf(out, "  and %zu more\n", problem->count - problem->example_count);
}

static void append_report(const mt_check_result *result, const char *folder, mt_text *out)
{
    if (result->split_count) append_splits(result, out);
    if (result->class_count) append_classes(result, out);
    if (result->answers)
        mt_text_printf(out, "\nVocabulary: %zu words, %zu answers\n", result->words,
                       result->answers);
    if (result->features) mt_text_printf(out, "Features: %s\n", result->features);
    for (size_t i = 0; i < result->device_count; i++) {
        const mt_device_memory *device = &result->devices[i];
        mt_text_printf(
            out, "%s%s needs %s of memory: %s for the model and %s for activations, of %s free\n",
            i ? "" : "\n", device->name,
            mt_bytes((double)(device->model_bytes + device->activation_bytes)).text,
            mt_bytes((double)device->model_bytes).text,
            mt_bytes((double)device->activation_bytes).text,
            mt_bytes((double)device->free_bytes).text);
    }
    for (size_t i = 0; i < result->problem_count; i++)
        append_problem(&result->problems[i], out);
    if (folder) {
        mt_text_printf(out, "\nDrew %d samples in ", result->samples);
        mt_text_printable(out, folder);
        mt_text_printf(out, "\n");
    }
    if (result->can_train && result->has_questions && !result->features)
        mt_text_printf(out, "\nWith features, training can run.\n");
    else if (result->can_train)
        mt_text_printf(out, "\n%s\n",
                       result->problem_count ? "Training can run." : "No problems found.");
}

static void append_json_contents(const mt_check_result *result, mt_text *out)
{
    mt_text_printf(out, ", \"splits\": [");
    for (size_t i = 0; i < result->split_count; i++) {
        const mt_split_summary *split = &result->splits[i];
        cli_json_text(out, i ? ", {\"name\": " : "{\"name\": ", split->name);
        cli_json_text(out, ", \"use\": ", use_names[split->use]);
        mt_text_printf(
            out,
            ", \"held_out\": %s, \"images\": %zu, \"objects\": %zu, \"background_images\": %zu",
            split->held_out ? "true" : "false", split->images, split->objects,
            split->background_images);
        if (result->has_questions)
            mt_text_printf(out, ", \"questions\": %zu, \"annotated\": %s, \"answerable\": %zu",
                           split->questions, split->annotated ? "true" : "false",
                           split->answerable);
        mt_text_printf(out, "}");
    }
    mt_text_printf(out, "], \"classes\": [");
    for (size_t i = 0; i < result->class_count; i++) {
        const mt_class_summary *c = &result->classes[i];
        mt_text_printf(out, "%s{\"id\": %" PRId64 ", \"name\": ", i ? ", " : "", c->id);
        mt_text_json_string(out, c->name);
        mt_text_printf(out, ", \"objects\": {");
        for (size_t split = 0; split < result->split_count; split++) {
            cli_json_text(out, split ? ", " : "", result->splits[split].name);
            mt_text_printf(out, ": %zu", c->objects[split]);
        }
        mt_text_printf(out, "}}");
    }
    mt_text_printf(out, "]");
}

static void append_json(const mt_check_result *result, mt_text *out)
{
    mt_text_printf(out, "{\"can_train\": %s", result->can_train ? "true" : "false");
    append_json_contents(result, out);
    if (result->has_questions) {
        mt_text_printf(out, ", \"words\": %zu, \"answers\": %zu", result->words, result->answers);
        cli_json_text(out, ", \"features\": ", result->features ? result->features : "");
    }
    mt_text_printf(out, ", \"problems\": [");
    for (size_t i = 0; i < result->problem_count; i++) {
        const mt_problem *problem = &result->problems[i];
        cli_json_text(out, i ? ", {\"kind\": " : "{\"kind\": ", problem->kind);
        cli_json_text(out, ", \"severity\": ", severity_of(problem));
        cli_json_text(out, ", \"description\": ", problem->description);
        mt_text_printf(out, ", \"count\": %zu, \"examples\": [", problem->count);
        for (size_t k = 0; k < problem->example_count; k++)
            cli_json_text(out, k ? ", " : "", problem->examples[k]);
        mt_text_printf(out, "]}");
    }
    mt_text_printf(out, "], \"devices\": [");
    for (size_t i = 0; i < result->device_count; i++) {
        const mt_device_memory *device = &result->devices[i];
        cli_json_text(out, i ? ", {\"name\": " : "{\"name\": ", device->name);
        mt_text_printf(out,
                       ", \"model_bytes\": %zu, \"activation_bytes\": %zu, \"free_bytes\": %zu}",
                       device->model_bytes, device->activation_bytes, device->free_bytes);
    }
    mt_text_printf(out, "], \"samples\": %d}\n", result->samples);
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    const mt_check_options check = {.job = cli_job(arguments, session), .out = arguments->out};
    mt_check_result result;
    MT_TRY(mt_check_data(&check, &result, err));
    if (arguments->json)
        append_json(&result, &session->output);
    else
        append_report(&result, arguments->out, &session->output);
    const mt_status status =
        result.can_train
            ? MT_OK
            : mt_fail(err, MT_ERR_INPUT, "training cannot run: %s", result.problems->examples[0]);
    mt_check_result_free(&result);
    return status;
}

const cli_command cli_check_command = {
    .name = "check",
    .summary = "Report every problem of a data set",
    .usage = "check --data PATH [--cfg FILE] [--out DIR] [OPTION]...",
    .example = "check --data my-data --cfg res50_fpn.ini --out samples",
    .options = (const cli_option *const[]){options, cli_job_options, cli_output_options, NULL},
    .stops_itself = true,
    .run = run,
};
