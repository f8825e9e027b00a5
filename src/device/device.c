#include "device/device.h"

#include "device/profile_store.h"

mt_status mt_prepare_alone(mt_device *device, mt_op *op, mt_kernel **out, mt_error *err)
{
    size_t workspace;
    MT_TRY(mt_op_infer(op, err));
    MT_TRY(device->backend->prepare(device, op, out, &workspace, err));
    if (workspace == 0) return MT_OK;
    return mt_fail(err, MT_ERR_INTERNAL, "%s: %s wants a workspace outside a graph", device->name,
                   mt_op_name(op->kind));
}

static mt_status launch(mt_device *device, mt_stream stream, mt_op_kind kind, const mt_op *op,
                        mt_kernel *kernel, const mt_operands *operands, mt_error *err)
{
    const mt_backend *backend = device->backend;
    mt_activity_item(mt_op_name(kind));
    if (backend->annotate) backend->annotate(mt_op_name(kind));
    const mt_status status = device->probe
                                 ? mt_probe_launch(device, stream, kind, op, kernel, operands, err)
                                 : backend->launch(device, stream, kernel, operands, err);
    if (backend->annotate) backend->annotate(NULL);
    mt_activity_item(NULL);
    return status;
}

mt_status mt_launch(mt_device *device, const mt_op *op, mt_kernel *kernel,
                    const mt_operands *operands, mt_error *err)
{
    return launch(device, MT_STREAM_COMPUTE, op->kind, op, kernel, operands, err);
}

mt_status mt_launch_alone(mt_device *device, mt_stream stream, mt_op_kind kind, mt_kernel *kernel,
                          const mt_operands *operands, mt_error *err)
{
    const mt_status status = launch(device, stream, kind, NULL, kernel, operands, err);
    if (status != MT_OK) mt_error_prefix(err, "%s: %s", device->name, mt_op_name(kind));
    return status;
}
