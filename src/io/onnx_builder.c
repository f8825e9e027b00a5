#include "io/onnx_builder.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum { IR_VERSION = 8, OPSET = 17 };

/* The fields of onnx.proto. */
enum {
    MODEL_IR_VERSION = 1,
    MODEL_PRODUCER = 2,
    MODEL_PRODUCER_VERSION = 3,
    MODEL_GRAPH = 7,
    MODEL_OPSET = 8,
    MODEL_PROPERTY = 14
};
enum { OPSET_DOMAIN = 1, OPSET_VERSION = 2 };
enum { PROPERTY_KEY = 1, PROPERTY_VALUE = 2 };
enum { GRAPH_NODE = 1, GRAPH_NAME = 2, GRAPH_CONSTANT = 5, GRAPH_INPUT = 11, GRAPH_OUTPUT = 12 };
enum { NODE_INPUT = 1, NODE_OUTPUT = 2, NODE_NAME = 3, NODE_TYPE = 4, NODE_ATTRIBUTE = 5 };
enum {
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_REAL = 2,
    ATTRIBUTE_INTEGER = 3,
    ATTRIBUTE_TEXT = 4,
    ATTRIBUTE_INTEGERS = 8,
    ATTRIBUTE_KIND = 20
};
enum { KIND_REAL = 1, KIND_INTEGER = 2, KIND_TEXT = 3, KIND_INTEGERS = 7 };
enum { TENSOR_SIDE = 1, TENSOR_TYPE = 2, TENSOR_NAME = 8, TENSOR_BYTES = 9 };
enum { PORT_NAME = 1, PORT_TYPE = 2, PORT_DESCRIPTION = 3 };
enum { TYPE_TENSOR = 1, TYPE_ELEMENT = 1, TYPE_SHAPE = 2 };
enum { SHAPE_SIDE = 1, SIDE_SIZE = 1, SIDE_NAME = 2 };

void mt_onnx_begin(mt_onnx_builder *b, const char *producer_version)
{
    mt_text *out = &b->bytes;
    mt_proto_int(out, MODEL_IR_VERSION, IR_VERSION);
    mt_proto_string(out, MODEL_PRODUCER, "mtrain");
    mt_proto_string(out, MODEL_PRODUCER_VERSION, producer_version);
    const mt_proto_mark opset = mt_proto_begin(out, MODEL_OPSET);
    mt_proto_string(out, OPSET_DOMAIN, "");
    mt_proto_int(out, OPSET_VERSION, OPSET);
    mt_proto_end(out, opset);
    b->graph = mt_proto_begin(out, MODEL_GRAPH);
    mt_proto_string(out, GRAPH_NAME, "detector");
}

void mt_onnx_end(mt_onnx_builder *b)
{
    mt_proto_end(&b->bytes, b->graph);
}

void mt_onnx_property(mt_onnx_builder *b, const char *key, const char *value)
{
    const mt_proto_mark property = mt_proto_begin(&b->bytes, MODEL_PROPERTY);
    mt_proto_string(&b->bytes, PROPERTY_KEY, key);
    mt_proto_string(&b->bytes, PROPERTY_VALUE, value);
    mt_proto_end(&b->bytes, property);
}

mt_status mt_onnx_check(const mt_onnx_builder *b, mt_error *err)
{
    if (b->error.status == MT_OK) return mt_text_check(&b->bytes, err);
    *err = b->error;
    return err->status;
}

void mt_onnx_free(mt_onnx_builder *b)
{
    mt_text_free(&b->bytes);
    free(b->names);
}

void mt_onnx_scope(mt_onnx_builder *b, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(b->scope.text, sizeof b->scope.text, format, args);
    va_end(args);
}

static mt_onnx_value value_called(mt_onnx_builder *b, const char *name)
{
    if (b->error.status != MT_OK || mt_reserve(&b->names, &b->name_capacity, b->name_count + 1,
                                               sizeof *b->names, &b->error) != MT_OK)
        return 0;
    snprintf(b->names[b->name_count].text, sizeof b->names->text, "%s", name);
    return (mt_onnx_value)++b->name_count;
}

/* Its number makes the name unique. */
static mt_onnx_value new_value(mt_onnx_builder *b, const char *label)
{
    mt_onnx_name name;
    snprintf(name.text, sizeof name.text, "%.80s/%.24s_%zu", b->scope.text, label, b->name_count);
    return value_called(b, name.text);
}

static void put_name(mt_onnx_builder *b, int field, mt_onnx_value value)
{
    mt_proto_string(&b->bytes, field, value ? b->names[value - 1].text : "");
}

mt_onnx_value mt_onnx_constant(mt_onnx_builder *b, const char *label, mt_onnx_type type,
                               mt_onnx_shape shape, const void *data)
{
    const mt_onnx_value value = new_value(b, label);
    if (!value) return 0;
    const mt_proto_mark tensor = mt_proto_begin(&b->bytes, GRAPH_CONSTANT);
    size_t size = type == MT_ONNX_U8 ? 1 : type == MT_ONNX_F32 || type == MT_ONNX_I32 ? 4 : 8;
    for (int axis = 0; axis < MT_ONNX_MAX_RANK && shape.sides[axis]; axis++) {
        mt_proto_int(&b->bytes, TENSOR_SIDE, shape.sides[axis]);
        size *= (size_t)shape.sides[axis];
    }
    mt_proto_int(&b->bytes, TENSOR_TYPE, type);
    put_name(b, TENSOR_NAME, value);
    mt_proto_bytes(&b->bytes, TENSOR_BYTES, data, size);
    mt_proto_end(&b->bytes, tensor);
    return value;
}

static mt_onnx_value scalar(mt_onnx_builder *b, mt_onnx_type type, const void *data)
{
    return mt_onnx_constant(b, "constant", type, (mt_onnx_shape){{0}}, data);
}

mt_onnx_value mt_onnx_i32(mt_onnx_builder *b, int32_t value)
{
    return scalar(b, MT_ONNX_I32, &value);
}

mt_onnx_value mt_onnx_i64(mt_onnx_builder *b, int64_t value)
{
    return scalar(b, MT_ONNX_I64, &value);
}

mt_onnx_value mt_onnx_f32(mt_onnx_builder *b, float value)
{
    return scalar(b, MT_ONNX_F32, &value);
}

mt_onnx_value mt_onnx_f64(mt_onnx_builder *b, double value)
{
    return scalar(b, MT_ONNX_F64, &value);
}

static void put_attribute(mt_text *out, const mt_onnx_attribute *attribute)
{
    const mt_proto_mark mark = mt_proto_begin(out, NODE_ATTRIBUTE);
    mt_proto_string(out, ATTRIBUTE_NAME, attribute->name);
    if (attribute->text) {
        mt_proto_string(out, ATTRIBUTE_TEXT, attribute->text);
        mt_proto_int(out, ATTRIBUTE_KIND, KIND_TEXT);
    } else if (attribute->count) {
        for (int i = 0; i < attribute->count; i++)
            mt_proto_int(out, ATTRIBUTE_INTEGERS, attribute->integers[i]);
        mt_proto_int(out, ATTRIBUTE_KIND, KIND_INTEGERS);
    } else if (attribute->real != 0) {
        mt_proto_float(out, ATTRIBUTE_REAL, attribute->real);
        mt_proto_int(out, ATTRIBUTE_KIND, KIND_REAL);
    } else {
        mt_proto_int(out, ATTRIBUTE_INTEGER, attribute->integer);
        mt_proto_int(out, ATTRIBUTE_KIND, KIND_INTEGER);
    }
    mt_proto_end(out, mark);
}

/* A node has the name of its first output. */
static mt_onnx_pair put_node(mt_onnx_builder *b, const mt_onnx_node *node, mt_onnx_pair outputs)
{
    const mt_proto_mark mark = mt_proto_begin(&b->bytes, GRAPH_NODE);
    int inputs = MT_ONNX_MAX_INPUTS;
    while (inputs > 0 && !node->in[inputs - 1])
        inputs--;
    for (int i = 0; i < inputs; i++)
        put_name(b, NODE_INPUT, node->in[i]);
    put_name(b, NODE_OUTPUT, outputs.first);
    if (outputs.second) put_name(b, NODE_OUTPUT, outputs.second);
    put_name(b, NODE_NAME, outputs.first);
    mt_proto_string(&b->bytes, NODE_TYPE, node->type);
    for (int i = 0; i < MT_ONNX_MAX_ATTRIBUTES && node->attributes[i].name; i++)
        put_attribute(&b->bytes, &node->attributes[i]);
    mt_proto_end(&b->bytes, mark);
    return outputs;
}

mt_onnx_value mt_onnx_add(mt_onnx_builder *b, const mt_onnx_node *node)
{
    return put_node(b, node, (mt_onnx_pair){new_value(b, node->type), 0}).first;
}

mt_onnx_pair mt_onnx_add_pair(mt_onnx_builder *b, const mt_onnx_node *node)
{
    const mt_onnx_value first = new_value(b, node->type);
    return put_node(b, node, (mt_onnx_pair){first, new_value(b, node->type)});
}

static mt_onnx_value put_port(mt_onnx_builder *b, int field, const mt_onnx_port *port)
{
    mt_text *out = &b->bytes;
    const mt_proto_mark mark = mt_proto_begin(out, field);
    mt_proto_string(out, PORT_NAME, port->name);
    const mt_proto_mark type = mt_proto_begin(out, PORT_TYPE);
    const mt_proto_mark tensor = mt_proto_begin(out, TYPE_TENSOR);
    mt_proto_int(out, TYPE_ELEMENT, port->type);
    const mt_proto_mark shape = mt_proto_begin(out, TYPE_SHAPE);
    for (int i = 0; i < MT_ONNX_MAX_RANK && (port->sides[i].size || port->sides[i].name); i++) {
        const mt_proto_mark side = mt_proto_begin(out, SHAPE_SIDE);
        if (port->sides[i].name)
            mt_proto_string(out, SIDE_NAME, port->sides[i].name);
        else
            mt_proto_int(out, SIDE_SIZE, port->sides[i].size);
        mt_proto_end(out, side);
    }
    mt_proto_end(out, shape);
    mt_proto_end(out, tensor);
    mt_proto_end(out, type);
    mt_proto_string(out, PORT_DESCRIPTION, port->description);
    mt_proto_end(out, mark);
    return value_called(b, port->name);
}

mt_onnx_value mt_onnx_input(mt_onnx_builder *b, const mt_onnx_port *port)
{
    return put_port(b, GRAPH_INPUT, port);
}

void mt_onnx_output(mt_onnx_builder *b, const mt_onnx_port *port, mt_onnx_value value)
{
    put_node(b, &(mt_onnx_node){.type = "Identity", .in = {value}},
             (mt_onnx_pair){put_port(b, GRAPH_OUTPUT, port), 0});
}

mt_onnx_value mt_onnx_cast(mt_onnx_builder *b, mt_onnx_value x, mt_onnx_type type)
{
    return mt_onnx_add(b, &(mt_onnx_node){"Cast", {x}, {{"to", .integer = (int)type}}});
}

mt_onnx_value mt_onnx_transpose(mt_onnx_builder *b, mt_onnx_value x, const char *order)
{
    mt_onnx_attribute axes = {.name = "perm"};
    for (; *order; order++)
        axes.integers[axes.count++] = *order - '0';
    return mt_onnx_add(b, &(mt_onnx_node){"Transpose", {x}, {axes}});
}

mt_onnx_value mt_onnx_unsqueeze(mt_onnx_builder *b, mt_onnx_value x, int axis)
{
    return MT_ONNX(b, "Unsqueeze", x, MT_ONNX_I64S(b, axis));
}

mt_onnx_value mt_onnx_slice(mt_onnx_builder *b, mt_onnx_value x, int axis, int begin, int end)
{
    return MT_ONNX(b, "Slice", x, MT_ONNX_I64S(b, begin), MT_ONNX_I64S(b, end),
                   MT_ONNX_I64S(b, axis));
}

mt_onnx_value mt_onnx_item(mt_onnx_builder *b, mt_onnx_value x, int axis, int index)
{
    return MT_ONNX_ALONG(b, "Gather", axis, x, mt_onnx_i64(b, index));
}

mt_onnx_value mt_onnx_sides(mt_onnx_builder *b, mt_onnx_value x, int begin, int end)
{
    return mt_onnx_add(
        b, &(mt_onnx_node){"Shape", {x}, {{"start", .integer = begin}, {"end", .integer = end}}});
}
