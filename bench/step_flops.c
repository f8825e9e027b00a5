/* Prints the arithmetic of training on one image of the first micro-batch, without doing it.
 * usage: step_flops CONFIG [section.key=value]... */
#include "first_batch.h"

#include <stdio.h>

static mt_status count(first_batch *f, mt_error *err)
{
    const mt_program *program;
    MT_TRY(mt_replica_program(&f->replica, true, f->batch->shape, &program, err));
    double flops = 0;
    for (size_t n = 0; n < program->graph->node_count; n++)
        flops += mt_op_flops(&program->graph->nodes[n].op);
    printf("{\"flops_per_image\": %.0f}\n", flops / f->batch->shape.images);
    return MT_OK;
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        fprintf(stderr, "usage: step_flops CONFIG [section.key=value]...\n");
        return 2;
    }
    mt_error err;
    first_batch f;
    mt_status status = first_batch_open(&f, argv + 1, true, &err);
    if (status == MT_OK) status = count(&f, &err);
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    first_batch_close(&f);
    return status != MT_OK;
}
