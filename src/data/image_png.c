#include "data/image_codec.h"

#include <png.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* libpng's own limit is below the metadata that some editors write. */
enum { MAX_CHUNK_BYTES = 256 << 20 };

typedef struct {
    png_structp png;
    png_infop info;
    mt_image_source source; /* what is left of it */
    bool cut_short, out_of_memory;
    mt_error *err;
} decoder;

static void expect_bytes(decoder *self, size_t size)
{
    if (size <= self->source.file.size) return;
    self->cut_short = true;
    png_error(self->png, "cut short");
}

static void read_bytes(png_structp png, png_bytep out, size_t size)
{
    decoder *self = png_get_io_ptr(png);
    mt_encoded *rest = &self->source.file;
    expect_bytes(self, size);
    rest->size -= size;
    if (self->source.stream) {
        if (fread(out, 1, size, self->source.stream) != size) png_error(png, "the read failed");
    } else if (size > 0) {
        memcpy(out, rest->bytes, size);
        rest->bytes += size;
    }
    /* libpng allocates what an eXIf chunk claims, whatever its limit. */
    if (png_get_io_state(png) & PNG_IO_CHUNK_HDR) expect_bytes(self, png_get_uint_32(out));
}

/* libpng's errors have no codes, and a lack of memory must not pass for a damaged file. */
static png_voidp allocate(png_structp png, png_alloc_size_t size)
{
    decoder *self = png_get_mem_ptr(png);
    void *memory = malloc(size);
    if (!memory) self->out_of_memory = true;
    return memory;
}

static void on_error(png_structp png, png_const_charp cause)
{
    const decoder *self = png_get_error_ptr(png);
    if (self->cut_short)
        mt_error_set(self->err, MT_ERR_INPUT, "the PNG file is cut short");
    else
        mt_error_set(self->err, MT_ERR_INPUT, "cannot decode the PNG file: %s", cause);
    png_longjmp(png, 1);
}

/* libpng's warnings are about metadata, never about lost pixels. */
static void on_warning(png_structp png, png_const_charp cause)
{
    (void)png;
    (void)cause;
}

static mt_status read_header(const decoder *self, mt_image_header *header)
{
    png_structp png = self->png;
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* ours has a clearer message */
    png_set_chunk_malloc_max(png, MAX_CHUNK_BYTES);
    /* Skip text, profiles and all other metadata but the orientation. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(png, self->info);

    png_bytep exif = NULL;
    png_uint_32 exif_size = 0;
    png_get_eXIf_1(png, self->info, &exif_size, &exif);
    *header = (mt_image_header){
        .width = (int)png_get_image_width(png, self->info),
        .height = (int)png_get_image_height(png, self->info),
        .orientation = mt_exif_orientation(exif, exif_size),
        .bit_depth = png_get_bit_depth(png, self->info),
    };
    return mt_image_check_size(header, self->err);
}

static mt_status read_pixels(const decoder *self, const mt_image_header *header, mt_image *image)
{
    png_structp png = self->png;
    MT_TRY(mt_image_reshape(image, header->width, header->height, self->err));
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, self->info);

    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < image->height; y++)
            png_read_row(png, image->pixels + (size_t)y * (size_t)image->width * 3, NULL);
    return MT_OK;
}

static mt_status read_guarded(decoder *self, mt_image_header *header, mt_image *image)
{
    if (setjmp(png_jmpbuf(self->png))) return self->err->status;
    png_set_read_fn(self->png, self, read_bytes);
    MT_TRY(read_header(self, header));
    return image ? read_pixels(self, header, image) : MT_OK;
}

mt_status mt_png_read(mt_image_source source, mt_image_header *header, mt_image *image,
                      mt_error *err)
{
    decoder self = {.source = source, .err = err};
    self.png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &self, on_error, on_warning, &self,
                                        allocate, NULL);
    self.info = png_create_info_struct(self.png);
    mt_status status = self.info ? read_guarded(&self, header, image) : MT_ERR_MEMORY;
    if (!self.info || self.out_of_memory)
        status = mt_fail(err, MT_ERR_MEMORY, "out of host memory for the PNG decoder");
    png_destroy_read_struct(&self.png, &self.info, NULL);
    return status;
}
