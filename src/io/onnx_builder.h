/* onnx_builder.h: writes an ONNX model of opset 17, node by node.
 * A builder keeps its first error, and later calls do nothing, so callers check once at the end.
 * Ownership: a zeroed builder is empty; mt_onnx_free releases it.
 * Threads: one thread per builder. */
#ifndef MT_IO_ONNX_BUILDER_H
#define MT_IO_ONNX_BUILDER_H

#include "io/protobuf.h"

/* A tensor of the model, or 0 for an input that is left out. */
typedef int mt_onnx_value;

/* ONNX's own numbers. */
typedef enum {
    MT_ONNX_F32 = 1,
    MT_ONNX_U8 = 2,
    MT_ONNX_I32 = 6,
    MT_ONNX_I64 = 7,
    MT_ONNX_F64 = 11
} mt_onnx_type;

enum { MT_ONNX_MAX_RANK = 4, MT_ONNX_MAX_INPUTS = 8, MT_ONNX_MAX_ATTRIBUTES = 5 };

typedef struct {
    char text[128];
} mt_onnx_name;

typedef struct {
    mt_text bytes;
    mt_proto_mark graph;
    mt_onnx_name scope;  /* begins the name of whatever is added next */
    mt_onnx_name *names; /* of the values, from 1 */
    size_t name_count, name_capacity;
    mt_error error;
} mt_onnx_builder;

/* Of the model's inputs and outputs. A side is a number, or a name if it varies. */
typedef struct {
    const char *name, *description;
    mt_onnx_type type;
    struct {
        int size;
        const char *name;
    } sides[MT_ONNX_MAX_RANK];
} mt_onnx_port;

/* The graph is what is added between these two; properties come after it. */
void mt_onnx_begin(mt_onnx_builder *b, const char *producer_version);
void mt_onnx_end(mt_onnx_builder *b);
void mt_onnx_property(mt_onnx_builder *b, const char *key, const char *value);
mt_status mt_onnx_check(const mt_onnx_builder *b, mt_error *err);
void mt_onnx_free(mt_onnx_builder *b);

void mt_onnx_scope(mt_onnx_builder *b, const char *format, ...) MT_PRINTF(2);
mt_onnx_value mt_onnx_input(mt_onnx_builder *b, const mt_onnx_port *port);
void mt_onnx_output(mt_onnx_builder *b, const mt_onnx_port *port, mt_onnx_value value);

/* A constant. Its shape ends at the first 0, so that of a scalar is {0}. */
typedef struct {
    int sides[MT_ONNX_MAX_RANK];
} mt_onnx_shape;
mt_onnx_value mt_onnx_constant(mt_onnx_builder *b, const char *label, mt_onnx_type type,
                               mt_onnx_shape shape, const void *data);
mt_onnx_value mt_onnx_i32(mt_onnx_builder *b, int32_t value);
mt_onnx_value mt_onnx_i64(mt_onnx_builder *b, int64_t value);
mt_onnx_value mt_onnx_f32(mt_onnx_builder *b, float value);
mt_onnx_value mt_onnx_f64(mt_onnx_builder *b, double value);
/* A constant vector of the given numbers. */
#define MT_ONNX_I64S(b, ...)                                                                       \
    mt_onnx_constant(b, "constant", MT_ONNX_I64,                                                   \
                     (mt_onnx_shape){{MT_COUNT(((int64_t[]){__VA_ARGS__}))}},                      \
                     (int64_t[]){__VA_ARGS__})

/* Is the text, if there is one; else `count` integers; else the real, unless 0; else `integer`. */
typedef struct {
    const char *name;
    int integer;
    int count, integers[MT_ONNX_MAX_RANK];
    float real;
    const char *text;
} mt_onnx_attribute;

typedef struct {
    const char *type;
    mt_onnx_value in[MT_ONNX_MAX_INPUTS];
    mt_onnx_attribute attributes[MT_ONNX_MAX_ATTRIBUTES];
} mt_onnx_node;

typedef struct {
    mt_onnx_value first, second;
} mt_onnx_pair;

/* Adds a node with one output, or with two. */
mt_onnx_value mt_onnx_add(mt_onnx_builder *b, const mt_onnx_node *node);
mt_onnx_pair mt_onnx_add_pair(mt_onnx_builder *b, const mt_onnx_node *node);

/* A node of the given inputs: without attributes, and with only `axis`. */
#define MT_ONNX(b, op, ...) mt_onnx_add(b, &(mt_onnx_node){.type = (op), .in = {__VA_ARGS__}})
#define MT_ONNX_ALONG(b, op, axis, ...)                                                            \
    mt_onnx_add(b, &(mt_onnx_node){op, {__VA_ARGS__}, {{.name = "axis", .integer = (axis)}}})

mt_onnx_value mt_onnx_cast(mt_onnx_builder *b, mt_onnx_value x, mt_onnx_type type);
/* `order` has a digit per axis, as in "0231". */
mt_onnx_value mt_onnx_transpose(mt_onnx_builder *b, mt_onnx_value x, const char *order);
mt_onnx_value mt_onnx_unsqueeze(mt_onnx_builder *b, mt_onnx_value x, int axis);
/* Items `begin` to `end` along an axis; and one item, without that axis. */
mt_onnx_value mt_onnx_slice(mt_onnx_builder *b, mt_onnx_value x, int axis, int begin, int end);
mt_onnx_value mt_onnx_item(mt_onnx_builder *b, mt_onnx_value x, int axis, int index);
/* The sizes of axes `begin` to `end`, as a vector. */
mt_onnx_value mt_onnx_sides(mt_onnx_builder *b, mt_onnx_value x, int begin, int end);

#endif
