/* descriptors.h: a set of cuDNN descriptors that are made and destroyed together.
 * A set keeps its first error, and later calls do nothing, so builders check once at the end.
 * Ownership: the set owns every descriptor made through it, and borrows the table.
 * Threads: one per set. */
#ifndef MT_CUDA_DESCRIPTORS_H
#define MT_CUDA_DESCRIPTORS_H

#include "libraries.h"

enum { MT_MAX_DESCRIPTORS = 64 };

typedef cudnnBackendDescriptor_t mt_descriptor;

typedef struct {
    const mt_cuda_libraries *call;
    cudnnStatus_t status;
    int count;
    mt_descriptor items[MT_MAX_DESCRIPTORS];
} mt_descriptors;

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count; /* 0 leaves the attribute unset */
    const void *values;
} mt_attribute;

/* An empty descriptor, for cuDNN to fill. */
mt_descriptor mt_descriptor_create(mt_descriptors *set, cudnnBackendDescriptorType_t type);
/* A finalized one. */
mt_descriptor mt_descriptor_make(mt_descriptors *set, cudnnBackendDescriptorType_t type,
                                 const mt_attribute *attributes, size_t count);
/* Reads up to `capacity` values and returns their number. */
int64_t mt_descriptor_get(mt_descriptors *set, mt_descriptor from, cudnnBackendAttributeName_t name,
                          cudnnBackendAttributeType_t type, int64_t capacity, void *values);
/* Destroys all but the first `kept` descriptors, the newest first. */
void mt_descriptors_trim(mt_descriptors *set, int kept);

/* The same, with cuDNN's names shortened. */
#define MT_SET(name, type, count, values)                                                          \
    {                                                                                              \
        CUDNN_ATTR_##name, CUDNN_TYPE_##type, (count), (values)                                    \
    }
#define MT_LINK(name, descriptor) MT_SET(name, BACKEND_DESCRIPTOR, 1, &(descriptor))
#define MT_MAKE(set, type, attributes)                                                             \
    mt_descriptor_make((set), CUDNN_BACKEND_##type##_DESCRIPTOR, (attributes), MT_COUNT(attributes))
#define MT_GET(set, from, name, type, capacity, values)                                            \
    mt_descriptor_get((set), (from), CUDNN_ATTR_##name, CUDNN_TYPE_##type, (capacity), (values))

#endif
