#include "data/image_codec.h"

#include <setjmp.h>
#include <stdbool.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

/* Encoders write about ten. Each costs a pass over the image, however few bytes it has. */
enum { MAX_SCANS = 500 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    mt_error *err;
    bool may_lack_end_marker, hit_end_of_file;
} decoder;

/* Names the valid kinds of JPEG that libjpeg refuses with a code. */
static const char *rare_kind(const struct jpeg_error_mgr *error)
{
    const int detail = error->msg_parm.i[0];
    switch (error->msg_code) {
    case JERR_BAD_PRECISION: return detail == 12 ? "a 12-bit JPEG" : NULL;
    case JERR_SOF_UNSUPPORTED: return detail % 4 == 3 ? "a lossless JPEG" : "a hierarchical JPEG";
    case JERR_UNKNOWN_MARKER: return detail == 0xF7 ? "a JPEG-LS" : NULL;
    default: return NULL;
    }
}

static mt_status refuse_kind(const char *kind, mt_error *err)
{
    return mt_fail(err, MT_ERR_INPUT,
                   "is %s image, which mtrain does not decode; convert it to ordinary JPEG or PNG",
                   kind);
}

static void on_error(j_common_ptr jpeg)
{
    decoder *self = jpeg->client_data;
    const char *kind = rare_kind(jpeg->err);
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY)
        mt_error_set(self->err, MT_ERR_MEMORY, "out of host memory for the JPEG decoder");
    else if (self->hit_end_of_file)
        mt_error_set(self->err, MT_ERR_INPUT, "the JPEG file is cut short");
    else if (kind)
        refuse_kind(kind, self->err);
    else
        mt_error_set(self->err, MT_ERR_INPUT, "cannot decode the JPEG file: %s", cause);
    longjmp(self->escape, 1);
}

/* libjpeg only warns when it makes up pixels; those warnings are errors here. */
static void on_message(j_common_ptr jpeg, int level)
{
    decoder *self = jpeg->client_data;
    if (level >= 0) return;
    switch (jpeg->err->msg_code) {
    case JWRN_JPEG_EOF:
        self->hit_end_of_file = true;
        if (!self->may_lack_end_marker) on_error(jpeg);
        break;
    case JWRN_ADOBE_XFORM:
    case JWRN_BOGUS_PROGRESSION:
    case JWRN_EXTRANEOUS_DATA:
    case JWRN_JFIF_MAJOR:
    case JWRN_NOT_SEQUENTIAL: break;
    default: on_error(jpeg);
    }
}

static void on_progress(j_common_ptr jpeg)
{
    decoder *self = jpeg->client_data;
    if (self->jpeg.input_scan_number <= MAX_SCANS) return;
    mt_error_set(self->err, MT_ERR_INPUT, "the JPEG file has more than %d scans", MAX_SCANS);
    longjmp(self->escape, 1);
}

static int orientation_of(j_decompress_ptr jpeg)
{
    static const char prefix[6] = "Exif\0";
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length >= sizeof prefix &&
            memcmp(marker->data, prefix, sizeof prefix) == 0)
            return mt_exif_orientation(marker->data + sizeof prefix,
                                       marker->data_length - sizeof prefix);
    return 1;
}

static mt_status read_header(j_decompress_ptr jpeg, mt_image_header *header, mt_error *err)
{
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(jpeg, TRUE);
    *header = (mt_image_header){(int)jpeg->image_width, (int)jpeg->image_height,
                                orientation_of(jpeg), jpeg->data_precision};
    if (jpeg->data_precision == 12) return refuse_kind("a 12-bit JPEG", err); /* libjpeg-turbo 3 */
    if (jpeg->data_precision != 8 || jpeg->jpeg_color_space == JCS_UNKNOWN)
        return mt_fail(err, MT_ERR_INPUT, "cannot decode a JPEG file with %d channels of %d bits",
                       jpeg->num_components, jpeg->data_precision);
    return mt_image_check_size(header, err);
}

/* Like Pillow, takes the inks to be stored inverted, as Adobe's programs write them. */
static void cmyk_to_rgb(const uint8_t *cmyk, int width, uint8_t *rgb)
{
    for (int x = 0; x < width; x++, cmyk += 4)
        for (int channel = 0; channel < 3; channel++)
            *rgb++ = (uint8_t)((cmyk[channel] * cmyk[3] + 127) / 255);
}

static mt_status read_pixels(decoder *self, int shrink, mt_image *image)
{
    j_decompress_ptr jpeg = &self->jpeg;
    if (shrink > 1) jpeg->scale_denom = jpeg->scale_num * (unsigned)shrink;
    jpeg_calc_output_dimensions(jpeg);
    MT_TRY(mt_image_reshape(image, (int)jpeg->output_width, (int)jpeg->output_height, self->err));
    if (shrink > 1) {
        image->after[0] = (float)image->width - (float)jpeg->image_width / (float)shrink;
        image->after[1] = (float)image->height - (float)jpeg->image_height / (float)shrink;
    }
    /* A single Huffman scan gives a warning of its own if any of its data is missing. */
    self->may_lack_end_marker = !jpeg_has_multiple_scans(jpeg) && !jpeg->arith_code;

    JSAMPARRAY cmyk = NULL;
    if (jpeg->out_color_space == JCS_CMYK)
        cmyk = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->image_width * 4, 1);
    else
        jpeg->out_color_space = JCS_RGB;

    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = image->pixels + (size_t)jpeg->output_scanline * (size_t)image->width * 3;
        jpeg_read_scanlines(jpeg, cmyk ? cmyk : &row, 1);
        if (cmyk) cmyk_to_rgb(cmyk[0], image->width, row);
    }
    return MT_OK; /* what follows the last pixel does not matter */
}

static mt_status read_guarded(decoder *self, const mt_image_source *source, mt_image_header *header,
                              mt_image *image)
{
    if (setjmp(self->escape)) return self->err->status;
    jpeg_create_decompress(&self->jpeg);
    self->jpeg.progress = &self->progress;
    if (source->stream)
        jpeg_stdio_src(&self->jpeg, source->stream);
    else
        jpeg_mem_src(&self->jpeg, source->file.bytes, source->file.size);
    MT_TRY(read_header(&self->jpeg, header, self->err));
    return image ? read_pixels(self, source->shrink, image) : MT_OK;
}

mt_status mt_jpeg_read(mt_image_source source, mt_image_header *header, mt_image *image,
                       mt_error *err)
{
    decoder self = {.err = err, .progress.progress_monitor = on_progress};
    self.jpeg.client_data = &self;
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    const mt_status status = read_guarded(&self, &source, header, image);
    jpeg_destroy_decompress(&self.jpeg);
    return status;
}
