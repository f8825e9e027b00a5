/* The input as CVAT's XML. */
#include "format_target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_format(&mt_cvat_format, "annotations.xml", data, size);
    return 0;
}
