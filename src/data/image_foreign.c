/* Says what a file is when it is neither JPEG nor PNG. */
#include "data/image_codec.h"

#include <string.h>

#define AT(offset, magic) (offset), (magic), sizeof(magic) - 1

static const char *foreign_format(const char *start)
{
    /* The first match counts: a DICOM file may begin as a TIFF does. */
    static const struct {
        const char *name;
        size_t offset;
        const char *magic;
        size_t length;
    } formats[] = {
        {"a DICOM file", AT(128, "DICM")},
        {"a WebP image", AT(8, "WEBP")},
        {"a BMP image", AT(0, "BM")},
        {"a TIFF image", AT(0, "II*\0")},
        {"a TIFF image", AT(0, "MM\0*")},
        {"a TIFF image", AT(0, "II+\0")},
        {"a TIFF image", AT(0, "MM\0+")},
        {"a GIF image", AT(0, "GIF8")},
        {"an AVIF image", AT(4, "ftypavi")},
        {"a HEIC image", AT(4, "ftyphe")},
        {"a HEIF image", AT(4, "ftypmif")},
        {"a video", AT(4, "ftypisom")},
        {"a video", AT(4, "ftypmp4")},
        {"a video", AT(4, "ftypqt")},
        {"a JPEG 2000 image", AT(4, "jP  ")},
        {"a JPEG 2000 image", AT(0, "\xFF\x4F\xFF\x51")},
        {"a JPEG XL image", AT(4, "JXL ")},
        {"a JPEG XL image", AT(0, "\xFF\x0A")},
        {"an OpenEXR image", AT(0, "v/1\x01")},
        {"a Photoshop document", AT(0, "8BPS")},
        {"a PDF document", AT(0, "%PDF")},
        {"a file of macOS metadata", AT(0, "\0\x05\x16\x07")},
    };
    for (size_t i = 0; i < MT_COUNT(formats); i++)
        if (memcmp(start + formats[i].offset, formats[i].magic, formats[i].length) == 0)
            return formats[i].name;
    if (start[0] == 'P' && start[1] >= '1' && start[1] <= '7' &&
        (start[2] == '\n' || start[2] == ' '))
        return "a Netpbm image";
    return NULL;
}

mt_status mt_image_refuse_foreign(const char start[MT_SIGNATURE_BYTES], mt_error *err)
{
    char text[MT_SIGNATURE_BYTES + 1] = {0};
    memcpy(text, start, MT_SIGNATURE_BYTES);
    if (strstr(text, "version https://git-lfs") == text)
        return mt_fail(err, MT_ERR_INPUT, "is a Git LFS pointer; get the image with git lfs pull");
    const char *format = foreign_format(start);
    if (!format && text[strspn(text, "\xEF\xBB\xBF \t\r\n")] == '<') {
        if (!strcasestr(text, "svg"))
            return mt_fail(err, MT_ERR_INPUT, "is %s, not an image; perhaps its download failed",
                           strcasestr(text, "html") ? "a web page (HTML)" : "XML text");
        format = "an SVG drawing";
    }
    if (!format) return mt_fail(err, MT_ERR_INPUT, "is not a JPEG or PNG image");
    return mt_fail(err, MT_ERR_INPUT, "is %s; mtrain decodes only JPEG and PNG", format);
}
