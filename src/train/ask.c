/* mt_ask. Each question about each image is a batch of its own, so that no reply depends on what
 * else is asked, or on the devices. */
#include "mtrain/ask.h"

#include "base/log.h"
#include "base/memory.h"
#include "base/poll.h"
#include "data/question_words.h"
#include "math/losses.h"
#include "train/answer.h"
#include "train/ask_images.h"
#include "train/trained.h"

#include <stdlib.h>
#include <string.h>

enum { ROUND_BYTES = 1 << 28 }; /* of the features that are in memory at once */

typedef struct {
    const mt_ask_options *options;
    mt_session *session;
    mt_trained trained;
    mt_asked_images images;
    size_t question_count;
    mt_batch_shape shape;
    size_t row_values;

    size_t first, count; /* the images of this round */
    float *features;
    mt_reply *replies; /* with room for all */
} interview;

static void warn_of_unread_words(const interview *in, const char *question)
{
    const int most = in->session->config.questions.max_words;
    const char *cursor = question;
    int count = 0;
    for (mt_word word; mt_next_word(&cursor, &word);)
        if (++count <= most &&
            mt_words_find(&in->trained.vocabulary.words, word.text, word.length) < 0)
            mt_warn(in->session->log, "the model does not know the word \"%s\"", word.text);
    if (count > most)
        mt_warn(in->session->log, "the model reads only the first %d of the %d words of \"%s\"",
                most, count, question);
}

static mt_status read_questions(interview *in, mt_error *err)
{
    const char *const *questions = in->options->questions;
    if (!questions || !*questions) return mt_fail(err, MT_ERR_INPUT, "no question was asked");
    in->shape = mt_model_question_shape(&in->session->config, 1);
    int longest = 1;
    for (; questions[in->question_count]; in->question_count++) {
        const char *question = questions[in->question_count], *cursor = question;
        if (strlen(question) > MT_MAX_PHRASE_BYTES)
            return mt_fail(err, MT_ERR_INPUT, "a question is longer than the limit of %d bytes",
                           MT_MAX_PHRASE_BYTES);
        mt_word word;
        if (!mt_next_word(&cursor, &word))
            return mt_fail(err, MT_ERR_INPUT, "the question \"%s\" has no words", question);
        warn_of_unread_words(in, question);
        int32_t ids[MT_MAX_QUESTION_WORDS];
        longest = mt_max_int(longest, mt_vocabulary_encode(&in->trained.vocabulary, question, ids,
                                                           in->shape.word_capacity));
    }
    in->shape.word_capacity = longest;
    return MT_OK;
}

static void fill_block(const interview *in, size_t image, const char *question, char *block)
{
    const mt_batch_layout at = mt_batch_layout_of(in->shape);
    memset(block, 0, at.bytes);
    *(int32_t *)(block + at.word_counts) = mt_vocabulary_encode(
        &in->trained.vocabulary, question, (int32_t *)(block + at.words), in->shape.word_capacity);
    *(int32_t *)(block + at.targets) = MT_NO_TARGET;
    if (!in->session->config.data.features_blank)
        memcpy(block + at.features, in->features + image * in->row_values,
               in->row_values * sizeof(float));
}

/* Spoils the scores. */
static mt_status fill_reply(const interview *in, mt_answer_scores scores, mt_reply *reply,
                            mt_error *err)
{
    const mt_softmax softmax = mt_softmax_of(scores.logits, scores.answers);
    if (!isfinite(softmax.sum))
        return mt_fail(err, MT_ERR_NUMERIC, "%s: the model's scores are not finite", reply->image);
    for (int i = 0; i < MT_REPLY_ANSWERS && i < scores.answers; i++) {
        const int32_t best = mt_best_answer(scores, 0);
        const char *text = mt_words_at(&in->trained.vocabulary.answers, (size_t)best);
        if (!(reply->answers[i].text = mt_strdup(text, err))) return MT_ERR_MEMORY;
        reply->answers[i].probability = expf(scores.logits[best] - softmax.top) / softmax.sum;
        reply->answer_count++;
        scores.logits[best] = -INFINITY;
    }
    return MT_OK;
}

typedef struct {
    mt_replica replica;
    void *block;
    mt_answer_scores scores;
} worker;

static mt_status answer_share(const interview *in, mt_team *team, int member, worker *w,
                              mt_error *err)
{
    mt_session *session = in->session;
    const mt_replica_uses uses = {.evaluation = in->shape};
    MT_TRY(mt_session_start_replica(session, team, member, uses, 0, &w->replica, err));
    MT_TRY(mt_session_allocate_host(session, mt_batch_layout_of(in->shape).bytes, &w->block, err));
    MT_TRY(mt_answer_scores_allocate(session, 1, &w->scores, err));
    mt_activity_phase("predict");
    const size_t questions = in->question_count;
    for (size_t i = (size_t)member; i < in->count * questions;
         i += (size_t)session->devices.count) {
        MT_TRY(mt_team_check(team, err));
        MT_TRY(mt_poll(session->stop, err));
        mt_reply *reply = &in->replies[in->first * questions + i];
        reply->question = i % questions;
        if (!(reply->image = mt_strdup(in->images.names.items[in->first + i / questions], err)))
            return MT_ERR_MEMORY;
        fill_block(in, i / questions, in->options->questions[reply->question], w->block);
        const mt_batch batch = {.shape = in->shape, .block = w->block};
        MT_TRY(mt_answer(&w->replica, &batch, w->scores, err));
        MT_TRY(fill_reply(in, w->scores, reply, err));
    }
    return MT_OK;
}

static mt_status worker_main(mt_team *team, int member, void *context, mt_error *err)
{
    const interview *in = context;
    worker w = {0};
    const mt_status status = answer_share(in, team, member, &w, err);
    if (status != MT_OK) mt_job_fail(&in->options->job, team, err);
    mt_replica_drain(&w.replica);
    mt_team_leave(team, status, err);
    mt_answer_scores_release(in->session, w.scores);
    mt_session_release_host(in->session, w.block);
    mt_replica_close(&w.replica);
    return status;
}

/* The backbone and the model take turns on the devices. */
static mt_status run_round(interview *in, mt_error *err)
{
    mt_session *session = in->session;
    MT_TRY(mt_asked_images_features(&in->images, in->first, in->count, in->features, err));
    const mt_status status = mt_team_run(session->devices.count, worker_main, in, err);
    session->team = NULL;
    free(session->workers);
    session->workers = NULL;
    return status;
}

static mt_status prepare(interview *in, mt_error *err)
{
    const mt_job *job = &in->options->job;
    if (job->ranks)
        return mt_fail(err, MT_ERR_INPUT, "prediction runs in one process, not in ranks");
    MT_TRY(mt_session_create(job, &in->session, err));
    mt_session *session = in->session;
    MT_TRY(mt_trained_open(&in->trained, session, err));
    if (!mt_import_answers(&in->trained))
        return mt_fail(err, MT_ERR_INPUT, "%s: this model is a detector, and answers no questions",
                       job->weights);
    MT_TRY(read_questions(in, err));
    const char *recipe = in->trained.checkpoint.features;
    in->images = (mt_asked_images){.session = session, .recipe = recipe ? recipe : ""};
    MT_TRY(mt_asked_images_find(&in->images, in->options->images, err));
    const size_t images = in->images.names.count;
    MT_TRY(mt_devices_choose(&session->devices, job, &session->config,
                             images < MT_MAX_DEVICES ? (int)images : MT_MAX_DEVICES, err));
    return mt_trained_load(&in->trained, session, NULL, err);
}

static mt_status ask(interview *in, mt_error *err)
{
    MT_TRY(prepare(in, err));
    const size_t images = in->images.names.count;
    in->row_values = mt_feature_values(in->shape.features);
    const size_t fitting = ROUND_BYTES / (in->row_values * sizeof(float)) + 1;
    const size_t most = fitting < images ? fitting : images;
    if (!(in->features = mt_alloc(most * in->row_values, sizeof(float), err)) ||
        !(in->replies = mt_alloc(images * in->question_count, sizeof *in->replies, err)))
        return MT_ERR_MEMORY;
    for (; in->first < images; in->first += in->count) {
        in->count = images - in->first < most ? images - in->first : most;
        MT_TRY(run_round(in, err));
    }
    const size_t unusable = in->images.unusable;
    if (!unusable) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "%zu image%s could not be used (first: %s)", unusable,
                   unusable == 1 ? "" : "s", in->images.first_problem.message);
}

static void free_reply(mt_reply *reply)
{
    free(reply->image);
    for (int i = 0; i < reply->answer_count; i++)
        free(reply->answers[i].text);
}

mt_status mt_ask(const mt_ask_options *options, mt_replies *replies, mt_error *err)
{
    interview in = {.options = options};
    const mt_status status = ask(&in, err);
    if (status != MT_OK) mt_job_fail(&options->job, NULL, err);
    *replies = (mt_replies){in.replies, in.first * in.question_count};
    for (size_t i = replies->count; in.replies && i < in.images.names.count * in.question_count;
         i++)
        free_reply(&in.replies[i]); /* of a round that was cut short */
    free(in.features);
    mt_asked_images_free(&in.images);
    mt_trained_close(&in.trained);
    mt_session_free(in.session);
    return status;
}

void mt_replies_free(mt_replies *replies)
{
    for (size_t i = 0; i < replies->count; i++)
        free_reply(&replies->items[i]);
    free(replies->items);
    *replies = (mt_replies){0};
}
