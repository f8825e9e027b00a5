#include "io/mapped_file.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

mt_status mt_map_file(const char *path, bool writable, mt_mapped_file *file, mt_error *err)
{
    int fd;
    uint64_t size;
    *file = (mt_mapped_file){0};
    MT_TRY(mt_open_input(path, &fd, &size, err));
    void *data = mmap(NULL, size, writable ? PROT_READ | PROT_WRITE : PROT_READ,
                      MAP_PRIVATE | MAP_NORESERVE, fd, 0);
    const int cause = errno;
    close(fd);
    if (data != MAP_FAILED) {
        *file = (mt_mapped_file){data, size};
        return MT_OK;
    }
    if (size == 0) return mt_fail(err, MT_ERR_INPUT, "%s: the file is empty", path);
    return mt_fail(err, cause == ENOMEM ? MT_ERR_MEMORY : MT_ERR_INPUT,
                   "%s: cannot map it into memory: %s", path, mt_reason(cause).text);
}

void mt_unmap_file(mt_mapped_file *file)
{
    if (file->data) munmap(file->data, file->size);
    *file = (mt_mapped_file){0};
}
