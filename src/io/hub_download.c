/* A HEAD request learns the file's commit, size and SHA-256; a GET then brings it. The hub puts
 * those facts on a redirect to a file server. Mirrors answer directly, and some only to HEAD. */
#include "io/hub_download.h"

#include "base/activity.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/number.h"
#include "base/text.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <sys/stat.h>

enum { DEFAULT_TIMEOUT_SECONDS = 30, MAX_REDIRECTS = 10 };

typedef struct {
    const char *model, *blobs;
    const mt_log *log;
    mt_stop stop;
    mt_error *err;
    mt_status status; /* of the callbacks */

    CURL *curl;
    struct curl_slist *request_headers;
    char curl_error[CURL_ERROR_SIZE];
    double timeout, last_heard;

    mt_hub_answer answer;
    bool writing;
    mt_writer writer;
    EVP_MD_CTX *hash;
    int64_t received;
} download;

static long response_code(const download *d)
{
    long code = 0;
    curl_easy_getinfo(d->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

static size_t on_header(char *bytes, size_t one, size_t length, void *context)
{
    (void)one;
    download *d = context;
    d->last_heard = mt_seconds();
    mt_activity_advance();
    if (d->answer.described) return length;
    mt_hub_answer_take(&d->answer, response_code(d), bytes, length);
    return d->answer.described ? 0 : length; /* 0 ends the HEAD request here */
}

static mt_status check_answer(const download *d)
{
    const long code = response_code(d);
    if (code == 401 || code == 403 || code == 404)
        return mt_fail(d->err, MT_ERR_INPUT,
                       "not found (HTTP %ld): the name is wrong, the model has no "
                       "model.safetensors, or it needs a valid HF_TOKEN",
                       code);
    return code == 200 ? MT_OK : mt_fail(d->err, MT_ERR_IO, "the server answered HTTP %ld", code);
}

static mt_status hash_failure(const download *d)
{
    return mt_fail(d->err, MT_ERR_INTERNAL, "libcrypto cannot compute a SHA-256");
}

static mt_status take_body(download *d, const char *bytes, size_t length)
{
    MT_TRY(check_answer(d));
    d->received += (int64_t)length;
    mt_activity_advance();
    if (d->answer.size != MT_UNKNOWN_SIZE && d->received > d->answer.size)
        return mt_fail(d->err, MT_ERR_IO,
                       "the server sent more than the %" PRId64 " bytes promised", d->answer.size);
    if (!EVP_DigestUpdate(d->hash, bytes, length)) return hash_failure(d);
    if (d->answer.size > 0) {
        char detail[80];
        snprintf(detail, sizeof detail, "%s of %s", mt_bytes((double)d->received).text,
                 mt_bytes((double)d->answer.size).text);
        mt_log_progress(d->log, "download", (double)d->received, (double)d->answer.size, detail);
    }
    return mt_writer_write(&d->writer, bytes, length, d->err);
}

static size_t on_body(char *bytes, size_t one, size_t length, void *context)
{
    (void)one;
    download *d = context;
    if (d->status == MT_OK) d->status = take_body(d, bytes, length);
    d->last_heard = mt_seconds();
    return d->status == MT_OK ? length : 0;
}

static mt_status network_failure(const download *d, const char *cause)
{
    if (!d->writing)
        return mt_fail(d->err, MT_ERR_INPUT, "not cached, and the hub cannot be reached (%s)",
                       cause);
    return mt_fail(d->err, MT_ERR_IO, "the download broke off after %s (%s)",
                   mt_bytes((double)d->received).text, cause);
}

/* libcurl calls this at least once a second or so, also while it connects or waits. */
static int on_tick(void *context, curl_off_t a, curl_off_t b, curl_off_t c, curl_off_t e)
{
    (void)a, (void)b, (void)c, (void)e;
    download *d = context;
    if (d->status == MT_OK && mt_stop_asked(d->stop))
        d->status = mt_fail(d->err, MT_STOPPED, "stopped while downloading hf:%s", d->model);
    if (d->status == MT_OK && mt_seconds() - d->last_heard > d->timeout) {
        char cause[80];
        snprintf(cause, sizeof cause, "no answer for %s", mt_duration(d->timeout).text);
        d->status = network_failure(d, cause);
    }
    return d->status != MT_OK;
}

/* libcurl drops this header when a redirect leads to another host, port or protocol. */
static mt_status add_token(download *d)
{
    const char *token = mt_setting("HF_TOKEN");
    if (!token) return MT_OK;
    mt_text line = {0};
    mt_text_printf(&line, "Authorization: Bearer %.*s", (int)strcspn(token, "\r\n"), token);
    if (!line.failed) d->request_headers = curl_slist_append(NULL, line.data);
    mt_text_free(&line);
    return d->request_headers ? MT_OK : mt_fail(d->err, MT_ERR_MEMORY, "out of host memory");
}

static mt_status configure(download *d, const char *url)
{
    MT_TRY(add_token(d));
    const char *timeout = mt_setting("HF_HUB_DOWNLOAD_TIMEOUT");
    d->timeout = timeout ? mt_strtod(timeout, NULL) : 0;
    if (!(d->timeout > 0 && d->timeout < 1e6)) d->timeout = DEFAULT_TIMEOUT_SECONDS;
    const char *bundle = mt_setting("CURL_CA_BUNDLE");
    if (!bundle) bundle = mt_setting("SSL_CERT_FILE");

    CURL *curl = d->curl;
    const bool failed = curl_easy_setopt(curl, CURLOPT_URL, url) ||
#if LIBCURL_VERSION_NUM >= 0x075500
                        curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https") ||
#else
                        curl_easy_setopt(curl, CURLOPT_PROTOCOLS,
                                         (long)(CURLPROTO_HTTP | CURLPROTO_HTTPS)) ||
#endif
                        (bundle && curl_easy_setopt(curl, CURLOPT_CAINFO, bundle)) ||
                        curl_easy_setopt(curl, CURLOPT_USERAGENT, "mtrain") ||
                        curl_easy_setopt(curl, CURLOPT_HTTPHEADER, d->request_headers) ||
                        curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L) ||
                        curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MAX_REDIRECTS) ||
                        curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L) ||
                        curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 18) ||
                        curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, d->curl_error) ||
                        curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header) ||
                        curl_easy_setopt(curl, CURLOPT_HEADERDATA, d) ||
                        curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body) ||
                        curl_easy_setopt(curl, CURLOPT_WRITEDATA, d) ||
                        curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_tick) ||
                        curl_easy_setopt(curl, CURLOPT_XFERINFODATA, d) ||
                        curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    return failed ? mt_fail(d->err, MT_ERR_IO, "libcurl lacks an option that downloads need")
                  : MT_OK;
}

static mt_status check_body(const download *d)
{
    if (d->answer.size != MT_UNKNOWN_SIZE && d->received != d->answer.size)
        return mt_fail(d->err, MT_ERR_IO, "the download has %" PRId64 " of %" PRId64 " bytes",
                       d->received, d->answer.size);
    unsigned char digest[EVP_MAX_MD_SIZE];
    char digits[MT_SHA256_DIGITS + 1];
    if (!EVP_DigestFinal_ex(d->hash, digest, NULL)) return hash_failure(d);
    for (size_t i = 0; i < MT_SHA256_DIGITS / 2; i++)
        snprintf(digits + 2 * i, 3, "%02x", digest[i]);
    if (strcmp(digits, d->answer.file.sha256) != 0)
        return mt_fail(d->err, MT_ERR_IO, "the download is damaged: its SHA-256 is %s, not %s",
                       digits, d->answer.file.sha256);
    return MT_OK;
}

static mt_status request(download *d, CURLoption method)
{
    curl_easy_setopt(d->curl, method, 1L);
    d->last_heard = mt_seconds();
    const CURLcode result = curl_easy_perform(d->curl);
    MT_TRY(d->status);
    if (method == CURLOPT_NOBODY && d->answer.described) return MT_OK;
    if (result != CURLE_OK)
        return network_failure(d, *d->curl_error ? d->curl_error : curl_easy_strerror(result));
    return check_answer(d);
}

static mt_status transfer(download *d, const char *url)
{
    mt_activity_phase("downloading weights");
    mt_activity_item(d->model);
    MT_TRY(configure(d, url));
    MT_TRY(request(d, CURLOPT_NOBODY));
    if (!d->answer.described)
        return mt_fail(d->err, MT_ERR_IO,
                       "the answer names no commit and SHA-256; a proxy may be in the way");

    /* A new commit often leaves the weights as they were. */
    char blob[MT_PATH_MAX];
    struct stat info;
    MT_TRY(mt_path(blob, d->err, "%s/%s", d->blobs, d->answer.file.sha256));
    if (stat(blob, &info) == 0 && info.st_size == d->answer.size) return MT_OK;

    if (!EVP_DigestInit_ex(d->hash, EVP_sha256(), NULL)) return hash_failure(d);
    MT_TRY(mt_make_folders(d->blobs, d->err));
    MT_TRY(mt_writer_open(&d->writer, blob, d->err));
    d->writing = true;
    mt_info(d->log, "downloading hf:%s", d->model);
    if (d->answer.size > 0) mt_log_progress(d->log, "download", 0, (double)d->answer.size, "");
    mt_status status = request(d, CURLOPT_HTTPGET);
    if (status == MT_OK) status = check_body(d);
    return mt_writer_close(&d->writer, status, d->err);
}

mt_status mt_hub_download(const char *url, const char *model, const char *blobs, const mt_log *log,
                          mt_stop stop, mt_hub_file *file, mt_error *err)
{
    if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return mt_fail(err, MT_ERR_IO, "libcurl cannot start");
    download d = {.model = model, .blobs = blobs, .log = log, .stop = stop, .err = err};
    d.curl = curl_easy_init();
    d.hash = EVP_MD_CTX_new();
    mt_status status =
        d.curl && d.hash ? transfer(&d, url) : mt_fail(err, MT_ERR_MEMORY, "out of host memory");
    *file = d.answer.file;
    EVP_MD_CTX_free(d.hash);
    curl_easy_cleanup(d.curl);
    curl_slist_free_all(d.request_headers);
    curl_global_cleanup();
    return status;
}
