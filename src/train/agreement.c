#include "train/agreement.h"

#include "base/hash.h"
#include "base/module.h"

#include <inttypes.h>
#include <stdlib.h>

mt_status mt_share_text(mt_ranks *ranks, mt_text *text, mt_error *err)
{
    void *shared;
    size_t bytes;
    MT_TRY(mt_text_check(text, err));
    MT_TRY(mt_ranks_concatenate(ranks, mt_text_string(text),
                                mt_ranks_own(ranks) == 0 ? text->length : 0, &shared, &bytes, err));
    mt_text_free(text);
    mt_text_append(text, shared, bytes);
    free(shared);
    return mt_text_check(text, err);
}

void mt_describe_data(const char *name, const mt_corpus *split, uint64_t fingerprint,
                      mt_text *facts)
{
    if (split->kind)
        mt_text_printf(facts, "%s = %zu images, %zu %s, fingerprint %016" PRIx64 "\n", name,
                       split->image_count,
                       split->quiz ? split->question_count : split->object_count,
                       split->quiz ? "questions" : "objects", fingerprint);
    else
        mt_text_printf(facts, "%s = none\n", name);
    if (split->features_fingerprint)
        mt_text_printf(facts, "features of %s = fingerprint %016" PRIx64 "\n", name,
                       split->features_fingerprint);
}

static mt_status describe_job(const mt_session *session, const mt_text *facts, mt_text *out,
                              mt_error *err)
{
    char *program;
    size_t bytes;
    const char *library = mt_library_file();
    MT_TRY(mt_read_file(library ? library : "/proc/self/exe", SIZE_MAX / 2, &program, &bytes, err));
    mt_text_printf(out, "build = %s-%016" PRIx64 "\ndevices = %s\n", mt_version(),
                   mt_hash_bytes(MT_HASH_START, program, bytes),
                   mt_devices_are_gpus(&session->devices) ? "GPUs" : "CPU replicas");
    free(program);
    mt_config_list_shared(&session->config, out);
    MT_TRY(mt_text_check(facts, err));
    mt_text_printf(out, "%s", mt_text_string(facts));
    return mt_text_check(out, err);
}

static mt_status compare_lines(const char *own, const char *leaders, mt_error *err)
{
    while (*own || *leaders) {
        const size_t length = strcspn(own, "\n"), other = strcspn(leaders, "\n");
        if (length != other || memcmp(own, leaders, length) != 0)
            return mt_fail(err, MT_ERR_INPUT,
                           "the ranks disagree: this one has `%.*s` where rank 0 has `%.*s`; start "
                           "all with the same program, config and data",
                           (int)length, own, (int)other, leaders);
        own += length + (own[length] != '\0');
        leaders += other + (leaders[other] != '\0');
    }
    return MT_OK;
}

mt_status mt_check_agreement(const mt_session *session, mt_text *facts, mt_error *err)
{
    mt_text own = {0}, leaders = {0};
    mt_status status = describe_job(session, facts, &own, err);
    mt_text_append(&leaders, mt_text_string(&own), own.length);
    if (status == MT_OK) status = mt_share_text(session->ranks, &leaders, err);
    if (status == MT_OK)
        status = compare_lines(mt_text_string(&own), mt_text_string(&leaders), err);
    mt_text_free(facts);
    mt_text_free(&own);
    mt_text_free(&leaders);
    return status == MT_OK ? mt_session_meet_ranks(session, err) : status;
}

mt_status mt_check_same_inputs(const mt_session *session, mt_corpus split, mt_corpus other,
                               const mt_proposals *proposals, mt_error *err)
{
    if (!session->ranks) return MT_OK;
    mt_text facts = {0};
    mt_describe_data("data", &split, split.kind->fingerprint(&split), &facts);
    if (other.kind) mt_describe_data("validation", &other, other.kind->fingerprint(&other), &facts);
    if (proposals)
        mt_text_printf(&facts, "proposals = fingerprint %016" PRIx64 "\n",
                       mt_proposals_fingerprint(proposals));
    mt_text_printf(&facts, "weights = fingerprint %016" PRIx64 "\n",
                   mt_hash_bytes(MT_HASH_START, session->start.weights,
                                 session->model.params.length * sizeof(float)));
    return mt_check_agreement(session, &facts, err);
}
