/* export.h: write a trained model for other software. It needs no GPU and no data.
 * Zero an options struct and set what you need: a zero or NULL field means its default.
 * Ownership: options are borrowed for the call. Free the summary with mt_export_summary_free.
 * Threads: the call blocks. Calls share no state. */
#ifndef MTRAIN_EXPORT_H
#define MTRAIN_EXPORT_H

#include "mtrain/predict.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    /* Needs `weights`; its devices and ranks are not used. `data` names the classes of weights that
     * do not. */
    mt_job job;
    /* Ends in .onnx, .pth, .safetensors or .weights, in any letter case. The last is Darknet's, for
     * YOLO, and gets a .cfg and a .names file beside it. */
    const char *out;
    /* For ONNX: the lowest score that the model gives, or MT_KEEP_ALL. By default it gives all that
     * evaluation does. */
    double threshold;
} mt_export_options;

typedef struct {
    const char *format; /* "onnx", "pth", "safetensors" or "weights"; static */
    size_t classes;
    double threshold; /* the one asked for, else prediction's; NaN but for ONNX */
    char *python;     /* lines that load a state dict into torchvision; else NULL */
} mt_export_summary;

/* The file appears whole or not at all. A failed call leaves the summary zeroed. */
mt_status mt_export(const mt_export_options *options, mt_export_summary *summary, mt_error *err);
void mt_export_summary_free(mt_export_summary *summary);

#ifdef __cplusplus
}
#endif

#endif
