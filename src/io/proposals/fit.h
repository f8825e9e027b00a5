/* fit.h: whether boxes look right for their images, judged from a sample.
 * Ownership: a zeroed mt_fit has seen nothing. Threads: one thread per mt_fit. */
#ifndef MT_IO_PROPOSALS_FIT_H
#define MT_IO_PROPOSALS_FIT_H

#include "base/config.h"
#include "data/problems.h"
#include "data/proposals.h"
#include "math/boxes.h"

/* How much better one set of boxes covers objects than another does, in IoU. */
typedef struct {
    size_t objects;
    double covered, gain, squared_gain; /* sums */
} mt_comparison;

/* What the boxes would be like in one order. */
typedef struct {
    size_t inverted, overhanging, astray; /* the last are wholly outside, and overhang too */
    mt_comparison cover;                  /* against the order in use */
} mt_reading;

typedef struct {
    size_t boxes, compared_images;
    float largest;
    mt_reading readings[MT_ORDER_YXYX + 1]; /* that of MT_ORDER_AUTO is the one in use */
} mt_fit;

/* The box that four numbers, in the fields of `raw`, stand for. */
mt_box mt_box_in_order(mt_box raw, mt_box_order order);

/* Adds an image's boxes as the file has them. True if most of them reach outside the image. */
bool mt_fit_add(mt_fit *fit, const mt_store *store, size_t image, const mt_box *raw, size_t count,
                mt_box_order order);
/* An input error if the file's boxes cannot be right. If they merely look better in another order
 * than the one that the user has `stated`, that is a warning. */
mt_status mt_fit_judge(const mt_fit *fit, const char *path, mt_box_order order, bool stated,
                       mt_problems *problems, mt_error *err);

/* Warns if images' own proposals cover their objects no better than other images' do. */
mt_status mt_fit_check_owners(const mt_proposals *proposals, const char *path,
                              mt_problems *problems, mt_error *err);

#endif
