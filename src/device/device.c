#include "device/device.h"

mt_status mt_prepare_alone(mt_device *device, mt_op *op, mt_kernel **out, mt_error *err)
{
    size_t workspace;
    MT_TRY(mt_op_infer(op, err));
    MT_TRY(device->backend->prepare(device, op, out, &workspace, err));
    if (workspace == 0) return MT_OK;
    return mt_fail(err, MT_ERR_INTERNAL, "%s: %s wants a workspace outside a graph", device->name,
                   mt_op_name(op->kind));
}
