/* The input as a Pascal VOC XML file if it holds a '<', and otherwise as a list of images. */
#include "fuzz.h"

#include "base/encoding.h"
#include "data/dataset.h"
#include "data/voc_reader.h"

static void read_xml(const uint8_t *data, size_t size)
{
    mt_error err;
    mt_builder builder = {0};
    mt_voc_image image;
    mt_store *store = NULL;
    const fuzz_path path = fuzz_write("input.xml", data, size);
    if (fuzz_accepted(mt_voc_parse(path.text, 1, &builder, &image, &err), &err, path.text)) {
        expect_ok(
            mt_builder_add_image(&builder, 1, image.file_name, image.width, image.height, &err));
        expect_ok(mt_builder_finish(&builder, "all", NULL, &store, &err));
        fuzz_check_store(store);
    }
    mt_store_free(store);
    mt_builder_free(&builder);
}

/* a has labels and pixels, b labels alone and c pixels alone. */
static void make_data_set(void)
{
    static const char xml[] = "<annotation><object><name>cat</name><bndbox><xmin>1</xmin><ymin>1"
                              "</ymin><xmax>9</xmax><ymax>9</ymax></bndbox></object></annotation>";
    static const char *const files[] = {"voc/Annotations/a.xml", "voc/Annotations/b.XML",
                                        "voc/JPEGImages/a.jpg", "voc/JPEGImages/c.png",
                                        "voc/ImageSets/train.txt"};
    static bool made;
    for (size_t i = 0; i < MT_COUNT(files) && !made; i++) {
        mt_error err;
        char folder[MT_PATH_MAX];
        mt_path_parent(folder, fuzz_scratch(files[i]).text);
        expect_ok(mt_make_folders(folder, &err));
        fuzz_write(files[i], xml, strlen(xml));
    }
    made = true;
}

static bool may_leave_the_folder(const char *list)
{
    mt_error err;
    char *text;
    size_t length;
    const bool leaves =
        mt_read_text(list, SIZE_MAX, &text, &length, &err) == MT_OK && strstr(text, "..");
    free(text);
    return leaves;
}

static void read_list(const uint8_t *data, size_t size)
{
    make_data_set();
    /* With this name it may also be taken for the list of one class. */
    if (may_leave_the_folder(fuzz_write("voc/ImageSets/my_train.txt", data, size).text)) return;
    mt_error err;
    mt_store *store;
    const fuzz_path folder = fuzz_scratch("voc");
    if (fuzz_accepted(mt_dataset_read_truth(folder.text, "my_train", fuzz_log(), &store, &err),
                      &err, folder.text))
        fuzz_check_store(store);
    mt_store_free(store);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (memchr(data, '<', size))
        read_xml(data, size);
    else
        read_list(data, size);
    return 0;
}
