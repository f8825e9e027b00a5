#include "cpu/onednn.h"

#include <oneapi/dnnl/dnnl_debug.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

/* oneDNN 2.6 adds to a global table of its own, with no lock, when it looks for a bf16 reorder.
 * Convolutions may hold reorders, so one thread at a time describes either. */
static pthread_mutex_t describing = PTHREAD_MUTEX_INITIALIZER;

static mt_status check(dnnl_status_t status, const char *what, mt_error *err)
{
    if (status == dnnl_success) return MT_OK;
    return mt_fail(err, status == dnnl_out_of_memory ? MT_ERR_MEMORY : MT_ERR_DEVICE,
                   "oneDNN cannot %s: %s", what, dnnl_status2str(status));
}

mt_status mt_onednn_open(mt_onednn *library, mt_error *err)
{
    MT_TRY(check(dnnl_engine_create(&library->engine, dnnl_cpu, 0), "start", err));
    return check(dnnl_stream_create(&library->stream, library->engine, dnnl_stream_in_order),
                 "start", err);
}

void mt_onednn_close(mt_onednn *library)
{
    if (library->stream) dnnl_stream_destroy(library->stream);
    if (library->engine) dnnl_engine_destroy(library->engine);
}

/* Each instruction set's value holds the bits of those that it includes. */
static bool has_instructions(dnnl_cpu_isa_t wanted)
{
    return (dnnl_get_effective_cpu_isa() & wanted) == wanted;
}

bool mt_onednn_has_bf16(void)
{
    return has_instructions(dnnl_cpu_isa_avx512_core_bf16);
}

bool mt_onednn_has_amx(void)
{
    return has_instructions(dnnl_cpu_isa_avx512_core_amx);
}

void mt_onednn_describe(char *text, size_t size)
{
    const dnnl_version_t *version = dnnl_version();
    const char *instructions = has_instructions(dnnl_cpu_isa_avx512_core_amx) ? ", AMX"
                               : mt_onednn_has_bf16()                       ? ", AVX-512 with bf16"
                               : has_instructions(dnnl_cpu_isa_avx512_core) ? ", AVX-512"
                               : has_instructions(dnnl_cpu_isa_avx2)        ? ", AVX2"
                                                                            : "";
    snprintf(text, size, "oneDNN %d.%d.%d%s", version->major, version->minor, version->patch,
             instructions);
}

static dnnl_status_t create_layout(mt_layout *out, int rank, const dnnl_dims_t sizes,
                                   mt_dtype dtype, dnnl_format_tag_t order)
{
    const dnnl_data_type_t type = dtype == MT_BF16 ? dnnl_bf16 : dnnl_f32;
#if DNNL_VERSION_MAJOR >= 3
    return dnnl_memory_desc_create_with_tag(out, rank, sizes, type, order);
#else
    *out = malloc(sizeof **out);
    return *out ? dnnl_memory_desc_init_by_tag(*out, rank, sizes, type, order) : dnnl_out_of_memory;
#endif
}

void mt_layout_destroy(mt_layout layout)
{
#if DNNL_VERSION_MAJOR >= 3
    if (layout) dnnl_memory_desc_destroy(layout);
#else
    free(layout);
#endif
}

static dnnl_status_t tensor_layout(mt_layout *out, mt_tensor tensor, dnnl_format_tag_t order)
{
    return create_layout(out, 4, (dnnl_dims_t){tensor.n, tensor.c, tensor.h, tensor.w},
                         tensor.dtype, order);
}

mt_status mt_layout_of(mt_tensor tensor, bool transposed, mt_layout *out, mt_error *err)
{
    *out = NULL;
    if (transposed) tensor = (mt_tensor){tensor.dtype, tensor.c, tensor.h, tensor.w, tensor.n};
    return check(tensor_layout(out, tensor, transposed ? dnnl_ihwo : dnnl_nhwc),
                 "describe a tensor", err);
}

typedef struct {
    mt_layout x, filter, bias, y;
    dnnl_dims_t strides, pads;
} conv_layouts;

#if DNNL_VERSION_MAJOR >= 3

static dnnl_status_t describe_convolution(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                          mt_conv_pass pass, const conv_layouts *l,
                                          const_dnnl_primitive_attr_t attributes,
                                          const_dnnl_primitive_desc_t forward)
{
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    if (pass == MT_PASS_FORWARD)
        return dnnl_convolution_forward_primitive_desc_create(
            out, engine, dnnl_forward_training, direct, l->x, l->filter, l->bias, l->y, l->strides,
            NULL, l->pads, l->pads, attributes);
    if (pass == MT_PASS_DATA)
        return dnnl_convolution_backward_data_primitive_desc_create(
            out, engine, direct, l->x, l->filter, l->y, l->strides, NULL, l->pads, l->pads, forward,
            attributes);
    return dnnl_convolution_backward_weights_primitive_desc_create(
        out, engine, direct, l->x, l->filter, l->bias, l->y, l->strides, NULL, l->pads, l->pads,
        forward, attributes);
}

static dnnl_status_t append_sum(dnnl_post_ops_t steps)
{
    return dnnl_post_ops_append_sum(steps, 1, 0, dnnl_data_type_undef);
}

static dnnl_status_t append_relu(dnnl_post_ops_t steps)
{
    return dnnl_post_ops_append_eltwise(steps, dnnl_eltwise_relu, 0, 0);
}

#else

static dnnl_status_t describe_convolution(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                          mt_conv_pass pass, const conv_layouts *l,
                                          const_dnnl_primitive_attr_t attributes,
                                          const_dnnl_primitive_desc_t forward)
{
    const dnnl_alg_kind_t direct = dnnl_convolution_direct;
    dnnl_convolution_desc_t op;
    dnnl_status_t status;
    if (pass == MT_PASS_FORWARD)
        status =
            dnnl_convolution_forward_desc_init(&op, dnnl_forward_training, direct, l->x, l->filter,
                                               l->bias, l->y, l->strides, l->pads, l->pads);
    else if (pass == MT_PASS_DATA)
        status = dnnl_convolution_backward_data_desc_init(&op, direct, l->x, l->filter, l->y,
                                                          l->strides, l->pads, l->pads);
    else
        status = dnnl_convolution_backward_weights_desc_init(&op, direct, l->x, l->filter, l->bias,
                                                             l->y, l->strides, l->pads, l->pads);
    return status ? status : dnnl_primitive_desc_create(out, &op, attributes, engine, forward);
}

static dnnl_status_t append_sum(dnnl_post_ops_t steps)
{
    return dnnl_post_ops_append_sum(steps, 1);
}

static dnnl_status_t append_relu(dnnl_post_ops_t steps)
{
    return dnnl_post_ops_append_eltwise(steps, 1, dnnl_eltwise_relu, 0, 0);
}

#endif

/* Scratch memory comes from our arena, where it is planned and shared between ops. */
static dnnl_status_t create_attributes(dnnl_primitive_attr_t *out, bool sum, bool relu)
{
    dnnl_post_ops_t steps = NULL;
    dnnl_status_t status = dnnl_primitive_attr_create(out);
    if (!status) status = dnnl_primitive_attr_set_scratchpad_mode(*out, dnnl_scratchpad_mode_user);
    if (!status) status = dnnl_post_ops_create(&steps);
    if (!status && sum) status = append_sum(steps);
    if (!status && relu) status = append_relu(steps);
    if (!status) status = dnnl_primitive_attr_set_post_ops(*out, steps);
    if (steps) dnnl_post_ops_destroy(steps);
    return status;
}

/* On AMX, oneDNN 2.6 gives wrong 3x3 filter gradients for maps from 384 wide, and writes before
 * them; 352 is right. That kernel declines a plain layout, which leaves them to a matrix product.
 */
static dnnl_format_tag_t filter_tag(const mt_conv_problem *p)
{
    const bool wide = p->filter.h > 1 && p->filter.h * p->x.w + p->y.w > 4 * 352;
    const bool at_risk = DNNL_VERSION_MAJOR < 3 && p->pass == MT_PASS_FILTER &&
                         p->x.dtype == MT_BF16 && mt_onednn_has_amx();
    return wide && at_risk ? dnnl_hwio : dnnl_format_tag_any;
}

/* A backward pass is described with a forward one as its hint, which needs like types. */
static dnnl_status_t describe_problem(dnnl_primitive_desc_t *out, dnnl_engine_t engine,
                                      const mt_conv_problem *p)
{
    dnnl_primitive_desc_t forward = NULL;
    dnnl_primitive_attr_t attributes = NULL;
    conv_layouts l = {.strides = {p->stride, p->stride}, .pads = {p->pad_y, p->pad_x}};
    dnnl_status_t status = dnnl_success;
    if (p->pass != MT_PASS_FORWARD) {
        mt_conv_problem hint = *p;
        hint.pass = MT_PASS_FORWARD;
        hint.filter.dtype = p->x.dtype;
        status = describe_problem(&forward, engine, &hint);
    }
    if (!status) status = tensor_layout(&l.x, p->x, dnnl_nhwc);
    if (!status) status = tensor_layout(&l.y, p->y, dnnl_nhwc);
    if (!status) status = tensor_layout(&l.filter, p->filter, filter_tag(p));
    if (!status && p->bias)
        status = create_layout(&l.bias, 1, (dnnl_dims_t){p->filter.n}, MT_F32, dnnl_x);
    if (!status) status = create_attributes(&attributes, p->add_to_output, p->relu);
    if (!status) status = describe_convolution(out, engine, p->pass, &l, attributes, forward);

    if (attributes) dnnl_primitive_attr_destroy(attributes);
    if (forward) dnnl_primitive_desc_destroy(forward);
    mt_layout_destroy(l.x);
    mt_layout_destroy(l.y);
    mt_layout_destroy(l.filter);
    mt_layout_destroy(l.bias);
    return status;
}

static dnnl_status_t create_primitive(dnnl_primitive_t *out, dnnl_primitive_desc_t description)
{
    const dnnl_status_t status = dnnl_primitive_create(out, description);
    dnnl_primitive_desc_destroy(description);
    return status;
}

mt_status mt_onednn_convolution(const mt_onednn *library, const mt_conv_problem *problem,
                                dnnl_primitive_t *out, mt_error *err)
{
    dnnl_primitive_desc_t description;
    pthread_mutex_lock(&describing);
    const dnnl_status_t status = describe_problem(&description, library->engine, problem);
    pthread_mutex_unlock(&describing);
    return check(status ? status : create_primitive(out, description), "plan a convolution", err);
}

mt_status mt_onednn_reorder(const mt_onednn *library, mt_const_layout from, mt_const_layout to,
                            dnnl_primitive_t *out, mt_error *err)
{
    dnnl_primitive_desc_t description;
    pthread_mutex_lock(&describing);
    const dnnl_status_t status = dnnl_reorder_primitive_desc_create(
        &description, from, library->engine, to, library->engine, NULL);
    pthread_mutex_unlock(&describing);
    return check(status ? status : create_primitive(out, description), "plan a reorder", err);
}

mt_const_layout mt_onednn_layout(const_dnnl_primitive_t primitive, int argument)
{
    const_dnnl_primitive_desc_t description = NULL;
    dnnl_primitive_get_primitive_desc(primitive, &description);
    return dnnl_primitive_desc_query_md(description, dnnl_query_exec_arg_md, argument);
}

size_t mt_onednn_bytes(const_dnnl_primitive_t primitive, int argument)
{
    return dnnl_memory_desc_get_size(mt_onednn_layout(primitive, argument));
}

mt_status mt_onednn_run(const mt_onednn *library, const_dnnl_primitive_t primitive,
                        const mt_onednn_argument arguments[MT_ONEDNN_MAX_ARGUMENTS], mt_error *err)
{
    dnnl_exec_arg_t bound[MT_ONEDNN_MAX_ARGUMENTS];
    int count = 0;
    dnnl_status_t status = dnnl_success;
    for (int i = 0; i < MT_ONEDNN_MAX_ARGUMENTS && !status; i++) {
        if (!arguments[i].address) continue;
        bound[count].arg = arguments[i].argument;
        status = dnnl_memory_create(&bound[count].memory,
                                    mt_onednn_layout(primitive, arguments[i].argument),
                                    library->engine, (void *)arguments[i].address);
        count += !status;
    }
    if (!status) status = dnnl_primitive_execute(primitive, library->stream, count, bound);
    if (!status) status = dnnl_stream_wait(library->stream);
    while (count > 0)
        dnnl_memory_destroy(bound[--count].memory);
    return check(status, "run", err);
}
