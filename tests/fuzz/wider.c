/* The input as a WIDER FACE list. */
#include "format_target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_format(&mt_wider_format, "wider_face_train_bbx_gt.txt", data, size);
    return 0;
}
