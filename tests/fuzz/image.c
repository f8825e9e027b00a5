/* The input as an image file, and as EXIF data. */
#include "fuzz.h"

#include "data/image_codec.h"

#include <zlib.h>

enum { MOST_PIXELS_DECODED = 1 << 14 };

/* libpng would refuse nearly every changed chunk for its checksum. */
static void mend_png_checksums(uint8_t *data, size_t size)
{
    if (size < 4 || memcmp(data, "\x89PNG", 4) != 0) return;
    for (size_t at = 8, length; at + 12 <= size; at += length + 12) {
        length = 0;
        for (size_t i = 0; i < 4; i++)
            length = length << 8 | data[at + i];
        if (length > size - at - 12) return;
        const uLong checksum = crc32(0, data + at + 4, (uInt)length + 4);
        for (size_t i = 0; i < 4; i++)
            data[at + 8 + length + i] = (uint8_t)(checksum >> (24 - 8 * i));
    }
}

/* At its full size and at the smallest, turned upright. */
static void check_decoding(const char *path, mt_encoded file, const mt_image_header *header)
{
    mt_error err;
    mt_image_header checked;
    const bool passed = fuzz_accepted(mt_image_check(path, &checked, &err), &err, path);
    expect(!passed || memcmp(&checked, header, sizeof checked) == 0);

    const mt_size full = mt_image_upright_size(header);
    mt_image image = {0}, spare = {0};
    if (fuzz_accepted(mt_image_load(path, file, full, full, &image, &spare, &err), &err, path))
        expect(passed && image.width == full.width && image.height == full.height);
    const mt_size least = {1, 1};
    if (fuzz_accepted(mt_image_load(path, file, full, least, &image, &spare, &err), &err, path))
        expect(image.width >= 1 && image.width <= full.width && image.height >= 1 &&
               image.height <= full.height);
    mt_image_free(&image);
    mt_image_free(&spare);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const int orientation = mt_exif_orientation(data, size);
    expect(orientation >= 1 && orientation <= 8);

    uint8_t *mended = malloc(size);
    expect(mended);
    mend_png_checksums(memcpy(mended, data, size), size);
    const fuzz_path path = fuzz_write("input", mended, size);
    mt_error err;
    mt_image_header header;
    if (fuzz_accepted(mt_image_probe(path.text, &header, &err), &err, path.text)) {
        const int64_t pixels = (int64_t)header.width * header.height;
        expect(header.width > 0 && header.height > 0 && pixels <= MT_IMAGE_MAX_PIXELS);
        expect(header.orientation >= 1 && header.orientation <= 8);
        if (pixels <= MOST_PIXELS_DECODED)
            check_decoding(path.text, (mt_encoded){mended, size}, &header);
    }
    free(mended);
    return 0;
}
