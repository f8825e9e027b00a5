#include "fuzz.h"

#include "base/encoding.h"
#include "data/store_masks.h"

#include <fcntl.h>
#include <ftw.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

void fuzz_fail(const char *file, int line, const char *what, const char *detail)
{
    fprintf(stderr, "%s:%d: expected %s %s\n", file, line, what, detail);
    abort();
}

bool fuzz_accepted(mt_status status, const mt_error *err, const char *name)
{
    if (status == MT_OK) return true;
    if (status != MT_ERR_INPUT || err->status != status || !strstr(err->message, name))
        fuzz_fail(__FILE__, __LINE__, "an input error that names the file, not:", err->message);
    return false;
}

static char scratch_folder[MT_PATH_MAX];

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static void remove_scratch_folder(void)
{
    nftw(scratch_folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

fuzz_path fuzz_scratch(const char *name)
{
    mt_error err;
    if (!*scratch_folder) {
        const char *base = getenv("TMPDIR");
        expect_ok(mt_path(scratch_folder, &err, "%s/fuzz-XXXXXX", base ? base : "/tmp"));
        expect(mkdtemp(scratch_folder));
        atexit(remove_scratch_folder);
    }
    fuzz_path path;
    expect_ok(mt_path(path.text, &err, "%s/%s", scratch_folder, name));
    return path;
}

fuzz_path fuzz_write(const char *name, const void *data, size_t size)
{
    mt_error err;
    const fuzz_path path = fuzz_scratch(name);
    /* O_TRUNC would make ext4 write the file out when it is closed. */
    const int fd = open(path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    expect(fd >= 0);
    expect_ok(mt_write_all(fd, path.text, data, size, &err));
    expect(ftruncate(fd, (off_t)size) == 0 && close(fd) == 0);
    return path;
}

static void check_message(void *user, mt_log_level level, const char *line)
{
    (void)user, (void)level;
    expect(mt_is_utf8(line));
    for (; *line; line++)
        expect((unsigned char)*line >= ' ' && *line != 0x7f);
}

const mt_log *fuzz_log(void)
{
    static const mt_log log = {.message = check_message};
    return &log;
}

static void check_masks(const mt_store *store, size_t index)
{
    enum { WIDEST = 4096 }; /* wider masks are slow to draw, and no different */
    const mt_image_record *image = &store->images[index];
    mt_rle mask = {0};
    for (uint32_t k = 0; image->width <= WIDEST && k < image->object_count; k++) {
        mt_error err;
        const size_t object = image->first_object + k;
        if (!fuzz_accepted(mt_store_mask(store, index, object, &mask, &err), &err, "image"))
            continue;
        int64_t pixels = 0;
        for (size_t i = 0; i < mask.count; i++) {
            expect(mask.runs[i] || !i);
            pixels += mask.runs[i];
        }
        expect(pixels == (int64_t)image->width * image->height);
        expect(mask.count <= mt_store_mask_run_bound(store, index, object));
    }
    mt_rle_free(&mask);
}

void fuzz_check_store(const mt_store *store)
{
    for (size_t i = 0; i < store->class_count; i++)
        expect(*store->classes[i].name && (!i || store->classes[i - 1].id < store->classes[i].id));
    size_t objects = 0;
    for (size_t i = 0; i < store->image_count; i++) {
        const mt_image_record *image = &store->images[i];
        expect(!i || image[-1].id < image->id);
        expect(image->width >= 0 && image->height >= 0 && image->first_object == objects);
        expect(image->file_name + strlen(store->strings + image->file_name) < store->string_bytes);
        objects += image->object_count;
        if (mt_store_has_masks(store)) check_masks(store, i);
    }
    expect(objects == store->object_count);
    for (const mt_object *object = store->objects; objects--; object++) {
        expect(object->class_index >= 0 && (size_t)object->class_index < store->class_count);
        for (int i = 0; i < 4; i++)
            expect(isfinite(object->box[i]));
    }
}
