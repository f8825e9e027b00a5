/* What no model of today can show. tests/python/test_onnx.py runs the exported models. */
#include "io/onnx.h"
#include "support/support.h"

static bool always(void *user)
{
    (void)user;
    return true;
}

/* Writes a graph of one node, which must fail before it opens the file. */
static void expect_failure(mt_op_kind kind, size_t parameters, mt_stop stop, mt_status status,
                           const char *message)
{
    static mt_config config;
    mt_config_defaults(&config);
    const mt_graph graph = {.params = &(mt_params){.length = parameters},
                            .nodes = &(mt_node){.op = {.kind = kind}},
                            .node_count = 1,
                            .value_count = 1};
    const mt_onnx_model model = {.config = &config, .graph = &graph, .producer_version = "0"};
    mt_error err;
    assert_int_equal(mt_onnx_write("/absent/model.onnx", &model, stop, &err), status);
    assert_string_equal(err.message, message);
}

static void an_op_without_a_rule_is_named(void **state)
{
    (void)state;
    expect_failure(MT_OP_PATCHES, 0, (mt_stop){0}, MT_ERR_INPUT,
                   "/absent/model.onnx: this model's op patches has no ONNX form");
}

static void a_model_too_large_for_protobuf_is_refused(void **state)
{
    (void)state;
    expect_failure(
        MT_OP_RELU, 600000000, (mt_stop){0}, MT_ERR_INPUT,
        "/absent/model.onnx: the weights take 2.4 GB, and an ONNX file holds at most 2.0 GB");
}

static void it_stops_when_asked(void **state)
{
    (void)state;
    expect_failure(MT_OP_RELU, 0, (mt_stop){always, NULL}, MT_STOPPED, "stopped");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_op_without_a_rule_is_named),
                                       cmocka_unit_test(a_model_too_large_for_protobuf_is_refused),
                                       cmocka_unit_test(it_stops_when_asked)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
