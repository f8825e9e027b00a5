#include "cli/ask.h"

#include "base/file.h"
#include "mtrain/ask.h"

static void append_json(const mt_replies *replies, const char *const *questions, mt_text *out)
{
    mt_text_printf(out, "{\"replies\":[");
    for (size_t i = 0; i < replies->count; i++) {
        const mt_reply *reply = &replies->items[i];
        cli_json_text(out, i ? ",\n{\"image\":" : "\n{\"image\":", reply->image);
        cli_json_text(out, ",\"question\":", questions[reply->question]);
        mt_text_printf(out, ",\"answer\":");
        mt_text_json_string(out, reply->answers[0].text);
        for (int k = 0; k < reply->answer_count; k++) {
            mt_text_printf(out, "%s{\"answer\":", k ? "," : ",\"answers\":[");
            mt_text_json_string(out, reply->answers[k].text);
            mt_text_printf(out, ",\"probability\":%.6g}", reply->answers[k].probability);
        }
        mt_text_printf(out, "]}");
    }
    mt_text_printf(out, "\n]}\n");
}

/* The best answer, and its rivals of at least one chance in twenty. */
static void append_lines(const mt_replies *replies, const char *const *questions, mt_text *out)
{
    for (const mt_reply *reply = replies->items; reply < replies->items + replies->count; reply++) {
        mt_text_printable(out, reply->image);
        mt_text_printf(out, ": ");
        if (questions[1]) {
            mt_text_printable(out, questions[reply->question]);
            mt_text_printf(out, " ");
        }
        for (int k = 0; k < reply->answer_count; k++) {
            if (k && reply->answers[k].probability < 0.05) break;
            mt_text_printf(out, "%s", k ? ", " : "");
            mt_text_printable(out, reply->answers[k].text);
            mt_text_printf(out, " (%.0f%%)", 100 * reply->answers[k].probability);
        }
        mt_text_printf(out, "\n");
    }
}

static mt_status refuse_flags_of_detectors(const cli_arguments *arguments, mt_error *err)
{
    const char *flag = arguments->threshold.given ? "--threshold"
                       : arguments->proposals     ? "--proposals"
                                                  : NULL;
    if (flag)
        return mt_fail(err, MT_ERR_INPUT, "%s is for detectors, and not for --question", flag);
    if (!arguments->data.count && !arguments->split) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "--question takes images, not --data or --split; mtrain eval --submission FILE "
                   "answers a data set's questions");
}

static mt_status prepare_file(const char *folder, char path[MT_PATH_MAX], mt_error *err)
{
    if (!*folder) return mt_fail(err, MT_ERR_INPUT, "--out must name a folder");
    if (mt_make_folders(folder, err) != MT_OK) return err->status = MT_ERR_INPUT;
    MT_TRY(mt_path(path, err, "%s/answers.json", folder));
    return mt_check_writable(path, err);
}

static mt_status save(const char *path, const mt_replies *replies, const char *const *questions,
                      mt_error *err)
{
    mt_text json = {0};
    append_json(replies, questions, &json);
    mt_status status = mt_text_check(&json, err);
    if (status == MT_OK) status = mt_write_file(path, json.data, json.length, err);
    mt_text_free(&json);
    return status;
}

mt_status cli_ask(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    char path[MT_PATH_MAX];
    MT_TRY(refuse_flags_of_detectors(arguments, err));
    if (arguments->out) MT_TRY(prepare_file(arguments->out, path, err));
    const mt_ask_options options = {.job = cli_job(arguments, session),
                                    .images = arguments->operands.items,
                                    .questions = arguments->questions.items};
    mt_replies replies;
    mt_status status = mt_ask(&options, &replies, err);
    if (replies.count) {
        (arguments->json ? append_json : append_lines)(&replies, options.questions,
                                                       &session->output);
        if (arguments->out && save(path, &replies, options.questions, err) != MT_OK)
            status = err->status;
    }
    mt_replies_free(&replies);
    return status;
}
