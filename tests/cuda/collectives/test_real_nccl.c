/* The real NCCL, as far as it goes without a GPU. */
#include "device/collectives.h"
#include "support/support.h"

#include <dlfcn.h>

static void nccl_is_loaded_on_demand_with_every_function(void **state)
{
    (void)state;
    mt_error err;
    char text[64];
    const mt_collectives *collectives = mt_gpu_collectives();
    assert_null(dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD));
    assert_ok(collectives->describe(text, sizeof text, &err));
    assert_contains(text, "NCCL 2.");
    assert_non_null(dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nccl_is_loaded_on_demand_with_every_function),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
