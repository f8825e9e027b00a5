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

mt_status mt_launch_alone(mt_device *device, mt_stream stream, mt_op_kind kind, mt_kernel *kernel,
                          const mt_operands *operands, mt_error *err)
{
    const mt_status status = device->backend->launch(device, stream, kernel, operands, err);
    if (status != MT_OK) mt_error_prefix(err, "%s: %s", device->name, mt_op_name(kind));
    return status;
}
