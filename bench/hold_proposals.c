/* Opens fixed proposals, puts every one into a batch as loaders do, and prints what that took.
 * usage: hold_proposals ANNOTATIONS PROPOSALS THREADS [OUT]
 * With OUT it then writes them as mtrain's own file. Without, it holds them until it is killed. */
#include "base/clock.h"
#include "base/memory.h"
#include "base/team.h"
#include "data/batch.h"
#include "data/dataset.h"
#include "io/proposals/proposals.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct {
    mt_config config;
    mt_store *store;
    mt_proposals *proposals;
    int threads;
    atomic_size_t batched;
} bench;

/* Resident, and not of any file. */
static long private_bytes(void)
{
    char line[256] = "", *at = line;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file) return 0;
    if (!fgets(line, sizeof line, file)) line[0] = '\0';
    fclose(file);
    long pages[3]; /* all, resident, shared */
    for (size_t i = 0; i < MT_COUNT(pages); i++)
        pages[i] = strtol(at, &at, 10);
    return (pages[1] - pages[2]) * sysconf(_SC_PAGESIZE);
}

static mt_status read_share(mt_team *team, int member, void *context, mt_error *err)
{
    (void)team;
    bench *b = context;
    const mt_batch_shape shape = {.images = 1,
                                  .proposal_capacity = mt_proposals_limit(b->proposals)};
    const mt_batch_layout at = mt_batch_layout_of(shape);
    char *block = mt_alloc(at.bytes, 1, err);
    if (!block) return MT_ERR_MEMORY;
    for (size_t i = (size_t)member; i < b->store->image_count; i += (size_t)b->threads) {
        const mt_image_record *image = &b->store->images[i];
        const mt_sample sample = {
            .image = (uint32_t)i,
            .transform = {.size = {2 * image->width, 2 * image->height}, .flip_x = i % 2}};
        mt_batch_write_proposals(b->proposals, &sample, shape, 0, block);
        b->batched += (size_t) * (const int32_t *)(block + at.proposal_counts);
    }
    free(block);
    return MT_OK;
}

static mt_status measure(bench *b, const char *annotations, const char *path, mt_error *err)
{
    mt_config_defaults(&b->config);
    MT_TRY(mt_config_set(&b->config, "data.proposals", path, "PROPOSALS", err));
    MT_TRY(mt_dataset_read_truth(annotations, "", NULL, &b->store, err));
    const long before = private_bytes();
    const mt_proposal_request request = {.store = b->store, .training = true};
    const double start = mt_seconds();
    const clock_t cpu_start = clock();
    MT_TRY(mt_proposals_read(&b->config.data, &request, &b->proposals, err));
    const double seconds = mt_seconds() - start;
    const double cpu_seconds = (double)(clock() - cpu_start) / CLOCKS_PER_SEC;
    MT_TRY(mt_team_run(b->threads, read_share, b, err));
    printf("{\"proposals\": %zu, \"seconds\": %f, \"cpu_seconds\": %f, \"bytes_before\": %ld}\n",
           (size_t)b->batched, seconds, cpu_seconds, before);
    fflush(stdout);
    return MT_OK;
}

int main(int argc, char **argv)
{
    static bench b;
    if (argc < 4 || (b.threads = (int)strtol(argv[3], NULL, 10)) < 1) {
        fprintf(stderr, "usage: hold_proposals ANNOTATIONS PROPOSALS THREADS [OUT]\n");
        return 2;
    }
    mt_error err;
    mt_status status = measure(&b, argv[1], argv[2], &err);
    if (status == MT_OK && argc > 4)
        status = mt_proposals_write(argv[4], &(const mt_proposals *){b.proposals}, 1, (mt_stop){0},
                                    &err);
    else if (status == MT_OK)
        pause();
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    mt_proposals_free(b.proposals);
    mt_store_free(b.store);
    return status != MT_OK;
}
