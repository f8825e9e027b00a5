/* device.h: the interface that every back end implements.
 * Work goes to a stream and may run later; events are the only order between streams. Waiting for
 * an event that has not been recorded yet does nothing, so threads hand events over on the host.
 * Ownership: a device owns its streams and library handles. Memory, events and kernels are the
 *   caller's to release, before closing the device.
 * Threads: a device belongs to the thread that opened it. Others may only name it as a peer, with
 *   its memory and events. */
#ifndef MT_DEVICE_DEVICE_H
#define MT_DEVICE_DEVICE_H

#include "base/activity.h"
#include "ops/op.h"

typedef struct mt_device mt_device;
typedef struct mt_event mt_event;
typedef struct mt_kernel mt_kernel;
typedef struct mt_probe mt_probe;

typedef enum {
    MT_STREAM_COMPUTE,
    MT_STREAM_UPLOAD, /* batches, beside compute */
    MT_STREAM_REDUCE, /* gradients from peers, beside compute */
    MT_STREAM_COUNT
} mt_stream;

static inline const char *mt_stream_name(mt_stream stream)
{
    static const char *const names[MT_STREAM_COUNT] = {"compute", "upload", "reduce"};
    return names[stream];
}

/* Device addresses for one launch; NULL for an absent operand. */
typedef struct {
    const void *in[MT_MAX_INPUTS];
    void *out[MT_MAX_OUTPUTS];
    void *workspace; /* its contents are unspecified before and after */
} mt_operands;

typedef struct {
    int index;   /* which of the back end's devices */
    int threads; /* for a CPU replica */
    bool tf32;   /* lets fp32 convolutions and linear layers round their inputs to 10 bits */
    size_t workspace_limit; /* bytes that one library call may use; 0 for 1 GiB */
} mt_device_options;

typedef struct {
    char model[128];   /* "NVIDIA H100 80GB HBM3" */
    char details[160]; /* architecture, driver and library versions */
    char id[48];       /* the same for one card in every process; empty for the CPU */
    size_t memory;
} mt_device_info;

/* How copies from a peer travel. */
typedef enum { MT_ROUTE_DIRECT, MT_ROUTE_HOST } mt_route;

typedef struct {
    int image_channels; /* what the first convolution wants its input padded to */
    size_t copy_bytes;  /* the best size for one copy from a peer */
    bool is_host;       /* its memory is the host's, and work is complete when its call returns */

    /* These three are for any thread and start nothing on a device. `count` fails with
     * MT_ERR_INPUT, the cause and the way out, when the driver or a library is missing or too old;
     * `describe` likewise for a device that this build cannot use. */
    mt_status (*count)(int *count, mt_error *err);
    mt_status (*describe)(int index, mt_device_info *info, mt_error *err);
    bool (*supports)(int index, mt_dtype dtype);

    /* Zeroed host memory that all devices can use; only copies with it can run beside the host.
     * For any thread. `index` names a device that the job uses, as pinning needs one. */
    mt_status (*allocate_host)(int index, size_t bytes, void **out, mt_error *err);
    void (*release_host)(int index, void *memory);

    mt_status (*open)(const mt_device_options *options, mt_device **out, mt_error *err);
    void (*close)(mt_device *device);

    /* Zeroed, and aligned to MT_ALIGNMENT. Releasing waits for the device; NULL is fine. */
    mt_status (*allocate)(mt_device *device, size_t bytes, void **out, mt_error *err);
    void (*release)(mt_device *device, void *memory);
    mt_status (*free_memory)(mt_device *device, size_t *bytes, mt_error *err);

    mt_status (*upload)(mt_device *device, mt_stream stream, void *to, const void *host,
                        size_t bytes, mt_error *err);
    mt_status (*download)(mt_device *device, mt_stream stream, void *host, const void *from,
                          size_t bytes, mt_error *err);
    /* Precedes the first copy from `peer`, and may be repeated while the device is idle. `*route`
     * says what is wanted, and then what can be had. The peer may be on the same physical device.
     */
    mt_status (*connect)(mt_device *device, const mt_device *peer, mt_route *route, mt_error *err);
    mt_status (*copy_from_peer)(mt_device *device, mt_stream stream, void *to,
                                const mt_device *peer, const void *from, size_t bytes,
                                mt_error *err);

    mt_status (*create_event)(mt_device *device, mt_event **out, mt_error *err);
    void (*destroy_event)(mt_device *device, mt_event *event); /* accepts NULL */
    mt_status (*record)(mt_device *device, mt_stream stream, mt_event *event, mt_error *err);
    /* Holds back later work of `stream`; the event may be a peer's. */
    mt_status (*wait)(mt_device *device, mt_stream stream, const mt_event *event, mt_error *err);
    /* Blocks the host until a recorded event is reached. For any thread. */
    mt_status (*await)(const mt_device *device, const mt_event *event, mt_error *err);
    /* Blocks the host until the stream is idle. */
    mt_status (*synchronize)(mt_device *device, mt_stream stream, mt_error *err);

    /* The same with a time limit. If `*stalled` comes back true, the work cannot be cancelled and
     * the device is abandoned: it is never waited for again, and releasing its things leaks them.
     */
    mt_status (*synchronize_within)(mt_device *device, mt_stream stream, double seconds,
                                    bool *stalled, mt_error *err);

    /* Starts or stops, in the compute stream, a clock that adds up the device's busy time. Between
     * a stop and the next start, and before reading it, the caller synchronizes that stream. */
    mt_status (*set_busy)(mt_device *device, bool busy, mt_error *err);
    double (*busy_seconds)(mt_device *device);

    /* For profiling; a back end that `is_host` has none of the three. */
    mt_status (*create_timed_event)(mt_device *device, mt_event **out, mt_error *err);
    /* Never blocks: `*seconds` is NaN until both events are reached. */
    mt_status (*seconds_between)(mt_device *device, const mt_event *from, const mt_event *to,
                                 double *seconds, mt_error *err);
    /* Opens a range that the vendor's profiler shows, or with NULL closes the last. May be NULL. */
    mt_annotate_fn annotate;

    /* Does all that can be done ahead for an inferred op, which is copied. */
    mt_status (*prepare)(mt_device *device, const mt_op *op, mt_kernel **out,
                         size_t *workspace_bytes, mt_error *err);
    mt_status (*launch)(mt_device *device, mt_stream stream, mt_kernel *kernel,
                        const mt_operands *operands, mt_error *err);
    /* Accepts NULL. */
    void (*discard)(mt_device *device, mt_kernel *kernel);
} mt_backend;

/* The first member of each back end's own device struct. */
struct mt_device {
    const mt_backend *backend;
    int index;
    char name[32];         /* "cpu 0", "gpu 3" */
    char description[160]; /* the hardware and library behind it */
    mt_probe *probe;       /* while it is attached to a profile */
};

/* Launches `op`'s kernel on the compute stream, in sight of the watchdog and of profilers. */
mt_status mt_launch(mt_device *device, const mt_op *op, mt_kernel *kernel,
                    const mt_operands *operands, mt_error *err);

/* Infers and prepares an op that runs outside any graph, and so has no workspace. */
mt_status mt_prepare_alone(mt_device *device, mt_op *op, mt_kernel **out, mt_error *err);
/* Launches it, likewise in sight; a failure names the device and the op. */
mt_status mt_launch_alone(mt_device *device, mt_stream stream, mt_op_kind kind, mt_kernel *kernel,
                          const mt_operands *operands, mt_error *err);

#endif
