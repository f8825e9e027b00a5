/* The cache is laid out as huggingface_hub does it, under models--OWNER--NAME/:
 *   blobs/<SHA-256>   snapshots/<commit>/model.safetensors -> the blob   refs/main: the commit
 * Each appears whole and in that order, so processes need no lock and a killed one blocks none. */
#include "io/hub.h"

#include "io/hub_download.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <strings.h>
#include <unistd.h>

#define FILE_NAME "model.safetensors"

enum { LONGEST_NAME = 96 };

static bool is_name_part(const char *part, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        const bool inner = i > 0 && i + 1 < length && part[i] != part[i - 1];
        const bool letter = isascii(part[i]) && (isalnum(part[i]) || part[i] == '_');
        if (!letter && !(inner && (part[i] == '-' || part[i] == '.'))) return false;
    }
    return length > 0 && length <= LONGEST_NAME;
}

static mt_status cache_folder(char folder[MT_PATH_MAX], mt_error *err)
{
    static const char *const roots[][2] = {{"HF_HUB_CACHE", ""},
                                           {"HUGGINGFACE_HUB_CACHE", ""},
                                           {"HF_HOME", "/hub"},
                                           {"XDG_CACHE_HOME", "/huggingface/hub"},
                                           {"HOME", "/.cache/huggingface/hub"}};
    const char *home = mt_setting("HOME");
    for (size_t i = 0; i < MT_COUNT(roots); i++) {
        const char *root = mt_setting(roots[i][0]);
        if (!root) continue;
        const bool tilde = home && strncmp(root, "~/", 2) == 0;
        return mt_path(folder, err, "%s%s%s", tilde ? home : "", root + tilde, roots[i][1]);
    }
    return mt_fail(err, MT_ERR_INPUT, "no folder for downloads: set HOME or HF_HUB_CACHE");
}

static mt_status model_folder(const char *model, char folder[MT_PATH_MAX], mt_error *err)
{
    const size_t owner = strcspn(model, "/");
    const char *name = model + owner + (model[owner] == '/');
    if (!is_name_part(model, owner) || !is_name_part(name, strlen(name)))
        return mt_fail(err, MT_ERR_INPUT,
                       "hf:%.200s: expected hf:OWNER/NAME, such as hf:timm/resnet50.a1_in1k",
                       model);
    char cache[MT_PATH_MAX];
    MT_TRY(cache_folder(cache, err));
    return mt_path(folder, err, "%s/models--%.*s--%s", cache, (int)owner, model, name);
}

static bool find_cached(const char *folder, char path[MT_PATH_MAX])
{
    mt_error ignored;
    char *commit;
    size_t length;
    if (mt_path(path, &ignored, "%s/refs/main", folder) != MT_OK ||
        mt_read_file(path, MT_PATH_MAX, &commit, &length, &ignored) != MT_OK)
        return false;
    commit[strcspn(commit, "\r\n")] = '\0';
    const bool found =
        mt_is_hash(commit, MT_COMMIT_DIGITS) &&
        mt_path(path, &ignored, "%s/snapshots/%s/" FILE_NAME, folder, commit) == MT_OK &&
        mt_is_file(path);
    free(commit);
    return found;
}

static mt_status make_parent(const char *path, mt_error *err)
{
    char parent[MT_PATH_MAX];
    mt_path_parent(parent, path);
    return mt_make_folders(parent, err);
}

static mt_status link_snapshot(const char *folder, const mt_hub_file *file, const char *path,
                               mt_error *err)
{
    char target[MT_PATH_MAX], blob[MT_PATH_MAX];
    MT_TRY(mt_path(target, err, "../../blobs/%s", file->sha256));
    MT_TRY(mt_path(blob, err, "%s/blobs/%s", folder, file->sha256));
    MT_TRY(make_parent(path, err));
    if (symlink(target, path) == 0 || mt_is_file(path)) return MT_OK;
    /* The file system has no symbolic links, or a broken one is in the way. */
    if (rename(blob, path) == 0) return MT_OK;
    const int cause = errno;
    if (mt_is_file(path)) return MT_OK; /* another process moved it */
    return mt_fail(err, MT_ERR_IO, "%s: cannot create: %s", path, mt_reason(cause).text);
}

static bool is_offline(void)
{
    static const char *const yes[] = {"1", "true", "yes", "on"};
    const char *value = mt_setting("HF_HUB_OFFLINE");
    for (size_t i = 0; value && i < MT_COUNT(yes); i++)
        if (strcasecmp(value, yes[i]) == 0) return true;
    return false;
}

static mt_status add_to_cache(const char *url, const char *model, const char *folder,
                              const mt_log *log, mt_stop stop, char path[MT_PATH_MAX],
                              mt_error *err)
{
    if (is_offline())
        return mt_fail(err, MT_ERR_INPUT, "it is not in %s, and HF_HUB_OFFLINE is set", folder);
    char blobs[MT_PATH_MAX], ref[MT_PATH_MAX];
    mt_hub_file file;
    MT_TRY(mt_path(blobs, err, "%s/blobs", folder));
    MT_TRY(mt_hub_download(url, model, blobs, log, stop, &file, err));
    MT_TRY(mt_path(path, err, "%s/snapshots/%s/" FILE_NAME, folder, file.commit));
    MT_TRY(link_snapshot(folder, &file, path, err));
    MT_TRY(mt_path(ref, err, "%s/refs/main", folder));
    MT_TRY(make_parent(ref, err));
    return mt_write_file(ref, file.commit, MT_COMMIT_DIGITS, err);
}

static mt_status file_url(const char *model, char url[MT_PATH_MAX], mt_error *err)
{
    const char *endpoint = mt_setting("HF_ENDPOINT");
    if (!endpoint) endpoint = "https://huggingface.co";
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    return mt_path(url, err, "%.*s/%s/resolve/main/" FILE_NAME, (int)length, endpoint, model);
}

mt_status mt_hub_fetch(const char *model, const mt_log *log, mt_stop stop, char path[MT_PATH_MAX],
                       mt_error *err)
{
    char folder[MT_PATH_MAX], url[MT_PATH_MAX];
    MT_TRY(model_folder(model, folder, err));
    if (find_cached(folder, path)) return MT_OK;

    MT_TRY(file_url(model, url, err));
    const mt_status status = add_to_cache(url, model, folder, log, stop, path, err);
    if (status == MT_ERR_INPUT || status == MT_ERR_IO)
        mt_error_set(err, status, "hf:%s: %s. You can fetch %s and pass the file with --weights",
                     model, err->message, url);
    return status;
}
