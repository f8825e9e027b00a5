/* oneDNN 2.6's table of reorders has no lock, so two threads must never describe primitives at
 * once. The linker sends one call of each kind of description here. */
#include "support/support.h"

#include "cpu/onednn.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { THREADS = 4, ROUNDS = 5 };

static atomic_int inside, overlaps, reorders, convolutions;

/* Stays long enough for another thread to come in, if nothing keeps it out. */
static void linger(atomic_int *calls)
{
    ++*calls;
    if (++inside > 1) overlaps++;
    usleep(2000);
    inside--;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
__typeof__(dnnl_reorder_primitive_desc_create) __real_dnnl_reorder_primitive_desc_create,
    __wrap_dnnl_reorder_primitive_desc_create;
__typeof__(dnnl_primitive_attr_create) __real_dnnl_primitive_attr_create,
    __wrap_dnnl_primitive_attr_create;

dnnl_status_t __wrap_dnnl_reorder_primitive_desc_create(dnnl_primitive_desc_t *out,
                                                        mt_const_layout from,
                                                        dnnl_engine_t from_engine,
                                                        mt_const_layout to, dnnl_engine_t to_engine,
                                                        const_dnnl_primitive_attr_t attributes)
{
    linger(&reorders);
    return __real_dnnl_reorder_primitive_desc_create(out, from, from_engine, to, to_engine,
                                                     attributes);
}

/* Unlike the call that describes a convolution, this step towards it is in every version. */
dnnl_status_t __wrap_dnnl_primitive_attr_create(dnnl_primitive_attr_t *out)
{
    linger(&convolutions);
    return __real_dnnl_primitive_attr_create(out);
}
/* NOLINTEND(bugprone-reserved-identifier) */

static mt_status plan_both(const mt_onednn *library, mt_error *err)
{
    const mt_tensor map = {MT_F32, 1, 5, 5, 8};
    const mt_conv_problem problem = {MT_PASS_FORWARD, map, {MT_F32, 8, 1, 1, 8}, map, .stride = 1};
    dnnl_primitive_t convolution, reorder;
    MT_TRY(mt_onednn_convolution(library, &problem, &convolution, err));
    const mt_status status =
        mt_onednn_reorder(library, mt_onednn_layout(convolution, DNNL_ARG_SRC),
                          mt_onednn_layout(convolution, DNNL_ARG_DST), &reorder, err);
    if (status == MT_OK) dnnl_primitive_destroy(reorder);
    dnnl_primitive_destroy(convolution);
    return status;
}

static void *plan_repeatedly(void *result)
{
    mt_error err;
    mt_onednn library = {0};
    mt_status status = mt_onednn_open(&library, &err);
    for (int round = 0; round < ROUNDS && status == MT_OK; round++)
        status = plan_both(&library, &err);
    mt_onednn_close(&library);
    *(mt_status *)result = status;
    return NULL;
}

static void descriptions_never_overlap(void **state)
{
    (void)state;
    pthread_t threads[THREADS];
    mt_status results[THREADS];
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, plan_repeatedly, &results[i]), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(results[i], MT_OK);
    assert_int_equal(reorders, THREADS * ROUNDS);
    assert_int_equal(convolutions, THREADS * ROUNDS);
    assert_int_equal(overlaps, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(descriptions_never_overlap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
