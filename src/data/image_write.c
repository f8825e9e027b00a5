#include "data/image_write.h"

#include <png.h>
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

static uint8_t *row_of(const mt_image *image, size_t y)
{
    return image->pixels + y * (size_t)image->width * 3;
}

typedef struct {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_destination_mgr destination;
    JOCTET buffer[1 << 14];
    jmp_buf escape;
    mt_text *file;
    mt_error *err;
} jpeg_encoder;

static void on_jpeg_error(j_common_ptr jpeg)
{
    jpeg_encoder *self = jpeg->client_data;
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    mt_error_set(self->err,
                 jpeg->err->msg_code == JERR_OUT_OF_MEMORY ? MT_ERR_MEMORY : MT_ERR_INPUT,
                 "cannot encode a JPEG file: %s", cause);
    longjmp(self->escape, 1);
}

static void rewind_buffer(j_compress_ptr jpeg)
{
    jpeg_encoder *self = jpeg->client_data;
    self->destination.next_output_byte = self->buffer;
    self->destination.free_in_buffer = sizeof self->buffer;
}

static boolean append_full_buffer(j_compress_ptr jpeg)
{
    jpeg_encoder *self = jpeg->client_data;
    mt_text_append(self->file, (const char *)self->buffer, sizeof self->buffer);
    rewind_buffer(jpeg);
    return TRUE;
}

static void append_rest(j_compress_ptr jpeg)
{
    jpeg_encoder *self = jpeg->client_data;
    mt_text_append(self->file, (const char *)self->buffer,
                   sizeof self->buffer - self->destination.free_in_buffer);
}

static mt_status compress_jpeg(jpeg_encoder *self, const mt_image *image, int quality)
{
    if (setjmp(self->escape)) return self->err->status;
    j_compress_ptr jpeg = &self->jpeg;
    jpeg_create_compress(jpeg);
    jpeg->dest = &self->destination;
    jpeg->image_width = (JDIMENSION)image->width;
    jpeg->image_height = (JDIMENSION)image->height;
    jpeg->input_components = 3;
    jpeg->in_color_space = JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, quality, TRUE);
    jpeg->comp_info[0].h_samp_factor = jpeg->comp_info[0].v_samp_factor = 1;

    jpeg_start_compress(jpeg, TRUE);
    while (jpeg->next_scanline < jpeg->image_height)
        jpeg_write_scanlines(jpeg, &(JSAMPROW){row_of(image, jpeg->next_scanline)}, 1);
    jpeg_finish_compress(jpeg);
    return mt_text_check(self->file, self->err);
}

mt_status mt_image_encode_jpeg(const mt_image *image, int quality, mt_text *file, mt_error *err)
{
    jpeg_encoder self = {.destination = {.init_destination = rewind_buffer,
                                         .empty_output_buffer = append_full_buffer,
                                         .term_destination = append_rest},
                         .file = file,
                         .err = err};
    self.jpeg.client_data = &self;
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_jpeg_error;
    const mt_status status = compress_jpeg(&self, image, quality);
    jpeg_destroy_compress(&self.jpeg);
    return status;
}

static void on_png_error(png_structp png, png_const_charp cause)
{
    (void)cause;
    png_longjmp(png, 1);
}

static void append_png_bytes(png_structp png, png_bytep bytes, size_t size)
{
    mt_text_append(png_get_io_ptr(png), (const char *)bytes, size);
}

static bool compress_png(png_structp png, png_infop info, const mt_image *image, mt_text *file)
{
    if (setjmp(png_jmpbuf(png))) return false;
    png_set_write_fn(png, file, append_png_bytes, NULL);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_IHDR(png, info, (png_uint_32)image->width, (png_uint_32)image->height, 8,
                 PNG_COLOR_TYPE_RGB, PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT,
                 PNG_FILTER_TYPE_DEFAULT);
    /* At libpng's defaults, writing a photograph takes longer than detecting in it. */
    png_set_filter(png, PNG_FILTER_TYPE_BASE, PNG_FILTER_SUB);
    png_set_compression_level(png, 1);
    png_write_info(png, info);
    for (size_t y = 0; y < (size_t)image->height; y++)
        png_write_row(png, row_of(image, y));
    png_write_end(png, NULL);
    return true;
}

mt_status mt_image_encode_png(const mt_image *image, mt_text *file, mt_error *err)
{
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, on_png_error, NULL);
    png_infop info = png_create_info_struct(png);
    const bool encoded = info && compress_png(png, info, image, file);
    png_destroy_write_struct(&png, &info);
    return encoded ? mt_text_check(file, err)
                   : mt_fail(err, MT_ERR_MEMORY, "out of host memory for the PNG encoder");
}
