#include "data/image.h"

#include "base/file.h"
#include "base/memory.h"
#include "data/image_codec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

mt_status mt_image_reshape(mt_image *image, int width, int height, mt_error *err)
{
    const size_t bytes = (size_t)width * (size_t)height * 3 + 1;
    MT_TRY(mt_reserve(&image->pixels, &image->capacity, bytes, 1, err));
    *image = (mt_image){
        .width = width, .height = height, .pixels = image->pixels, .capacity = image->capacity};
    return MT_OK;
}

void mt_image_free(mt_image *image)
{
    free(image->pixels);
    *image = (mt_image){0};
}

mt_status mt_image_check_size(const mt_image_header *header, mt_error *err)
{
    if ((int64_t)header->width * header->height <= MT_IMAGE_MAX_PIXELS) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT, "the image is %dx%d; the limit is %d pixels", header->width,
                   header->height, MT_IMAGE_MAX_PIXELS);
}

static size_t tiff_number(const uint8_t *tiff, size_t at, size_t bytes)
{
    const bool big_endian = tiff[0] == 'M';
    size_t value = 0;
    for (size_t i = 0; i < bytes; i++)
        value = value << 8 | tiff[at + (big_endian ? i : bytes - 1 - i)];
    return value;
}

int mt_exif_orientation(const uint8_t *tiff, size_t size)
{
    enum { ORIENTATION_TAG = 0x112, TYPE_LONG = 4, ENTRY_BYTES = 12 };
    if (size < 8 || (memcmp(tiff, "II", 2) != 0 && memcmp(tiff, "MM", 2) != 0)) return 1;
    const size_t directory = tiff_number(tiff, 4, 4);
    if (directory > size - 2) return 1;

    size_t entries = tiff_number(tiff, directory, 2);
    for (size_t at = directory + 2; entries > 0 && at + ENTRY_BYTES <= size;
         entries--, at += ENTRY_BYTES) {
        if (tiff_number(tiff, at, 2) != ORIENTATION_TAG) continue;
        const size_t bytes = tiff_number(tiff, at + 2, 2) == TYPE_LONG ? 4 : 2;
        const size_t value = tiff_number(tiff, at + 8, bytes);
        return value >= 1 && value <= 8 ? (int)value : 1;
    }
    return 1;
}

mt_status mt_image_parse(mt_image_source source, mt_image_header *header, mt_image *image,
                         mt_error *err)
{
    *header = (mt_image_header){0};
    char start[MT_SIGNATURE_BYTES] = {0};
    ssize_t got = (ssize_t)(source.file.size < sizeof start ? source.file.size : sizeof start);
    if (source.stream)
        got = pread(fileno(source.stream), start, sizeof start, 0);
    else if (got > 0)
        memcpy(start, source.file.bytes, (size_t)got);
    if (got < 0) return mt_fail(err, MT_ERR_INPUT, "cannot read: %s", mt_reason(errno).text);
    if (got == 0) return mt_fail(err, MT_ERR_INPUT, "the file is empty");

    if (memcmp(start, "\xFF\xD8", 2) == 0) return mt_jpeg_read(source, header, image, err);
    if (memcmp(start, "\x89PNG", 4) == 0) return mt_png_read(source, header, image, err);
    return mt_image_refuse_foreign(start, err);
}

static mt_status parse_named(const char *path, mt_image_source source, mt_image_header *header,
                             mt_image *image, mt_error *err)
{
    const mt_status status = mt_image_parse(source, header, image, err);
    if (status != MT_OK) mt_error_prefix(err, "%s", path);
    return status;
}

static mt_status open_image(const char *path, int *fd, uint64_t *size, mt_error *err)
{
    MT_TRY(mt_open_input(path, fd, size, err));
    if (*size <= MT_IMAGE_MAX_FILE_BYTES) return MT_OK;
    close(*fd);
    return mt_fail(err, MT_ERR_INPUT, "%s: the file has %llu bytes; the limit for an image is %d",
                   path, (unsigned long long)*size, MT_IMAGE_MAX_FILE_BYTES);
}

static mt_status read_from_start(int fd, const char *path, size_t size, mt_file_buffer *buffer,
                                 mt_encoded *file, mt_error *err)
{
    MT_TRY(mt_reserve(&buffer->bytes, &buffer->capacity, size, 1, err));
    *file = (mt_encoded){buffer->bytes, 0};
    return mt_read_some(fd, path, buffer->bytes, size, &file->size, err);
}

mt_status mt_image_read(const char *path, mt_file_buffer *buffer, mt_encoded *file, mt_error *err)
{
    int fd;
    uint64_t size;
    MT_TRY(open_image(path, &fd, &size, err));
    const mt_status status = read_from_start(fd, path, size, buffer, file, err);
    close(fd);
    return status;
}

static mt_status decode_open_file(int fd, const char *path, size_t size, mt_image_header *header,
                                  mt_image *image, mt_error *err)
{
    mt_file_buffer buffer = {0};
    mt_image_source source = {0};
    mt_status status = read_from_start(fd, path, size, &buffer, &source.file, err);
    if (status == MT_OK) status = parse_named(path, source, header, image, err);
    free(buffer.bytes);
    return status;
}

mt_status mt_image_decode(const char *path, mt_image_header *header, mt_image *image, mt_error *err)
{
    int fd;
    uint64_t size;
    MT_TRY(open_image(path, &fd, &size, err));
    const mt_status status = decode_open_file(fd, path, size, header, image, err);
    close(fd);
    return status;
}

static mt_status check_end(int fd, const char *path, size_t size, mt_image_header *header,
                           mt_error *err)
{
    static const char png_end[8] = "IEND\xAE\x42\x60\x82";
    char tail[sizeof png_end] = {0};
    if (pread(fd, tail, sizeof tail, (off_t)size - (off_t)sizeof tail) > 0 &&
        (memcmp(tail, png_end, sizeof tail) == 0 || memcmp(tail + 6, "\xFF\xD9", 2) == 0))
        return MT_OK;
    if (lseek(fd, 0, SEEK_SET) != 0)
        return mt_fail(err, MT_ERR_INPUT, "%s: cannot read: %s", path, mt_reason(errno).text);
    mt_image image = {0};
    const mt_status status = decode_open_file(fd, path, size, header, &image, err);
    mt_image_free(&image);
    return status;
}

static mt_status inspect(const char *path, bool end_too, mt_image_header *header, mt_error *err)
{
    int fd;
    uint64_t size;
    MT_TRY(open_image(path, &fd, &size, err));
    FILE *stream = fdopen(fd, "rb");
    if (!stream) {
        close(fd);
        return mt_fail(err, MT_ERR_MEMORY, "%s: out of host memory", path);
    }
    mt_status status = parse_named(path, (mt_image_source){.stream = stream, .file.size = size},
                                   header, NULL, err);
    if (status == MT_OK && end_too) status = check_end(fd, path, size, header, err);
    fclose(stream);
    return status;
}

mt_status mt_image_probe(const char *path, mt_image_header *header, mt_error *err)
{
    return inspect(path, false, header, err);
}

mt_status mt_image_check(const char *path, mt_image_header *header, mt_error *err)
{
    return inspect(path, true, header, err);
}

static bool swaps_axes(int orientation)
{
    return orientation >= 5;
}

mt_size mt_image_upright_size(const mt_image_header *header)
{
    return swaps_axes(header->orientation) ? (mt_size){header->height, header->width}
                                           : (mt_size){header->width, header->height};
}

int mt_image_orientation_for(const mt_image_header *header, int width, int height)
{
    const mt_size upright = mt_image_upright_size(header);
    if (upright.width == width && upright.height == height) return header->orientation;
    return header->width == width && header->height == height ? 1 : 0;
}

/* `to` already has the upright size. */
static void turn(const mt_image *from, int orientation, mt_image *to)
{
    /* Which corner of the stored image is the upright image's top left. */
    const bool right = orientation == 2 || orientation == 3 || orientation >= 7;
    const bool bottom =
        orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    const ptrdiff_t row = (ptrdiff_t)from->width * 3;
    const uint8_t *corner =
        from->pixels + (right ? row - 3 : 0) + (bottom ? row * (from->height - 1) : 0);
    const ptrdiff_t across = right ? -3 : 3, down = bottom ? -row : row;
    const ptrdiff_t step_x = swaps_axes(orientation) ? down : across;
    const ptrdiff_t step_y = swaps_axes(orientation) ? across : down;

    const bool reversed[2] = {right, bottom};
    for (int axis = 0; axis < 2; axis++) {
        float *ends = reversed[axis] ? to->before : to->after;
        ends[swaps_axes(orientation) ? 1 - axis : axis] = from->after[axis];
    }

    uint8_t *out = to->pixels;
    for (int y = 0; y < to->height; y++)
        for (int x = 0; x < to->width; x++, out += 3)
            memcpy(out, corner + y * step_y + x * step_x, 3);
}

int mt_image_largest_shrink(mt_size annotated, mt_size at_least)
{
    int shrink = 8;
    while (shrink > 1 && (annotated.width / shrink < at_least.width ||
                          annotated.height / shrink < at_least.height))
        shrink /= 2;
    return shrink;
}

mt_status mt_image_load(const char *path, mt_encoded file, mt_size annotated, mt_size at_least,
                        mt_image *image, mt_image *spare, mt_error *err)
{
    const mt_image_source source = {.file = file,
                                    .shrink = mt_image_largest_shrink(annotated, at_least)};
    mt_image_header header;
    MT_TRY(parse_named(path, source, &header, NULL, err));
    const int orientation = mt_image_orientation_for(&header, annotated.width, annotated.height);
    if (orientation == 0)
        return mt_fail(err, MT_ERR_INPUT, "%s: the image is %dx%d, but its annotations say %dx%d",
                       path, header.width, header.height, annotated.width, annotated.height);
    MT_TRY(parse_named(path, source, &header, image, err));
    if (orientation == 1) return MT_OK;

    const bool swapped = swaps_axes(orientation);
    MT_TRY(mt_image_reshape(spare, swapped ? image->height : image->width,
                            swapped ? image->width : image->height, err));
    turn(image, orientation, spare);
    const mt_image stored = *image;
    *image = *spare;
    *spare = stored;
    return MT_OK;
}
