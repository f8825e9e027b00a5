/* Takes the place of ../hub_download.c in a build without libcurl or libcrypto. */
#include "io/hub_download.h"

mt_status mt_hub_download(const char *url, const char *model, const char *blobs, const mt_log *log,
                          mt_stop stop, mt_hub_file *file, mt_error *err)
{
    (void)url, (void)model, (void)blobs, (void)log, (void)stop, (void)file;
    return mt_fail(err, MT_ERR_INPUT,
                   "not cached, and this mtrain was built without downloads, which need libcurl "
                   "and libcrypto");
}
