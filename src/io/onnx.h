/* onnx.h: a detector as one ONNX file, from an image of any size to its detections.
 * docs/export.md describes the file.
 * Ownership: everything is borrowed. Threads: no shared state. */
#ifndef MT_IO_ONNX_H
#define MT_IO_ONNX_H

#include "base/config.h"
#include "base/stop.h"
#include "data/store.h"
#include "graph/graph.h"

enum { MT_ONNX_FORMAT_VERSION = 1 };

typedef struct {
    const mt_config *config; /* with eval.min_size resolved */
    const mt_graph *graph;   /* for inference, at any shape */
    const float *weights;    /* laid out by the graph's parameter table */
    const mt_class *classes;
    size_t class_count;
    double threshold; /* the one to recommend */
    const char *producer_version;
} mt_onnx_model;

/* Writes atomically. The bytes depend on the contents alone. An op that has no ONNX form is an
 * input error. */
mt_status mt_onnx_write(const char *path, const mt_onnx_model *model, mt_stop stop, mt_error *err);

#endif
