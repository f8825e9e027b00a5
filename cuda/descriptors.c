#include "descriptors.h"

mt_descriptor mt_descriptor_create(mt_descriptors *set, cudnnBackendDescriptorType_t type)
{
    mt_descriptor made = NULL;
    if (!set->status && set->count == MT_MAX_DESCRIPTORS) set->status = CUDNN_STATUS_INTERNAL_ERROR;
    if (!set->status) set->status = set->call->cudnnBackendCreateDescriptor(type, &made);
    if (set->status) return NULL;
    return set->items[set->count++] = made;
}

mt_descriptor mt_descriptor_make(mt_descriptors *set, cudnnBackendDescriptorType_t type,
                                 const mt_attribute *attributes, size_t count)
{
    mt_descriptor made = mt_descriptor_create(set, type);
    for (const mt_attribute *a = attributes; a < attributes + count && !set->status; a++)
        if (a->count)
            set->status =
                set->call->cudnnBackendSetAttribute(made, a->name, a->type, a->count, a->values);
    if (!set->status) set->status = set->call->cudnnBackendFinalize(made);
    return made;
}

int64_t mt_descriptor_get(mt_descriptors *set, mt_descriptor from, cudnnBackendAttributeName_t name,
                          cudnnBackendAttributeType_t type, int64_t capacity, void *values)
{
    int64_t count = 0;
    if (!set->status)
        set->status =
            set->call->cudnnBackendGetAttribute(from, name, type, capacity, &count, values);
    return set->status ? 0 : count < capacity ? count : capacity;
}

void mt_descriptors_trim(mt_descriptors *set, int kept)
{
    while (set->count > kept)
        set->call->cudnnBackendDestroyDescriptor(set->items[--set->count]);
}
