#include "base/module.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <unistd.h>

mt_status mt_program_file(char path[MT_PATH_MAX], mt_error *err)
{
    const ssize_t length = readlink("/proc/self/exe", path, MT_PATH_MAX - 1);
    if (length < 0)
        return mt_fail(err, MT_ERR_IO, "cannot read /proc/self/exe: %s", mt_reason(errno).text);
    path[length] = '\0';
    return MT_OK;
}

const char *mt_library_file(void)
{
    static const char here = 1;
    Dl_info info;
    struct link_map *module = NULL;
    if (!dladdr1(&here, &info, (void **)&module, RTLD_DL_LINKMAP) || !module) return NULL;
    return module->l_name[0] ? module->l_name : NULL;
}
