/* Keys that a weights file decides, unless the user has. */
#include "base/config_keys.h"

#include "base/log.h"
#include "base/memory.h"

#include <stdlib.h>

static mt_status adopt(mt_config *config, const mt_config_key *key, const mt_config *needed,
                       const char *file, const mt_log *log, mt_error *err)
{
    if (mt_key_same(key, config, needed)) return MT_OK;
    const size_t index = (size_t)(key - mt_config_keys);
    mt_text ours = {0}, theirs = {0};
    mt_key_format(key, config, &ours);
    mt_key_format(key, needed, &theirs);
    mt_status status = mt_text_check(&ours, err);
    if (status == MT_OK) status = mt_text_check(&theirs, err);
    if (status == MT_OK && config->chosen[index])
        mt_warn(log, "%s = %s (%s) is kept, though %s suggests %s", key->name,
                mt_text_string(&ours), config->origins[index], file, mt_text_string(&theirs));
    else if (status == MT_OK)
        status = mt_key_set(key, mt_text_string(&theirs), NULL, file, false, config, err);
    mt_text_free(&ours);
    mt_text_free(&theirs);
    return status;
}

mt_status mt_config_adopt(mt_config *config, const char *key, const char *value, const char *file,
                          const mt_log *log, mt_error *err)
{
    const mt_config_key *found;
    MT_TRY(mt_key_find(key, &found, err));
    mt_config *needed = mt_alloc(1, sizeof *needed, err);
    if (!needed) return MT_ERR_MEMORY;
    mt_status status = mt_config_set(needed, key, value, file, err);
    if (status == MT_OK) status = adopt(config, found, needed, file, log, err);
    free(needed);
    return status;
}

void mt_config_list_conventions(const mt_config *config, mt_text *out)
{
    mt_config torchvision;
    mt_config_defaults(&torchvision);
    const char *separator = "";
    for (const mt_config_key *key = mt_config_keys; key < mt_config_keys + mt_config_key_count;
         key++) {
        if (!key->convention || mt_key_same(key, config, &torchvision)) continue;
        mt_text_printf(out, "%s%s = ", separator, key->name);
        mt_key_format(key, config, out);
        separator = "; ";
    }
}
