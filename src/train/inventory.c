/* mt_inventory: the devices, their free memory and the links between them. */
#include "base/memory.h"
#include "comm/links.h"
#include "cpu/cpu.h"
#include "device/gpu.h"
#include "models/model.h"
#include "mtrain/machine.h"
#include "train/devices.h"

#include <stdio.h>
#include <stdlib.h>

static void keep_message(char note[MT_NOTE_MAX], const mt_error *err)
{
    snprintf(note, MT_NOTE_MAX, "%.*s", MT_NOTE_MAX - 1, err->message);
}

static mt_status examine(const mt_backend *backend, mt_card *card, mt_error *err)
{
    mt_device_info info = {0};
    mt_status status = backend->describe(card->index, &info, err);
    memcpy(card->model, info.model, sizeof card->model);
    memcpy(card->details, info.details, sizeof card->details);
    card->memory = info.memory;
    MT_TRY(status);

    const char **name = card->precisions;
    for (mt_precision p = MT_PRECISION_FP32; p <= MT_PRECISION_FP16; p++)
        if (backend->supports(card->index, mt_precision_dtype(p))) *name++ = mt_precision_name(p);

    mt_device *device;
    MT_TRY(backend->open(&(mt_device_options){.index = card->index, .threads = 1}, &device, err));
    status = backend->free_memory(device, &card->free_memory, err);
    backend->close(device);
    return status;
}

static mt_status list_gpus(const char *gpus, mt_config *config, mt_devices *devices,
                           mt_inventory *inventory, mt_error *err)
{
    if (gpus) return mt_devices_choose(devices, &(mt_job){.gpus = gpus}, config, 1, err);
    int found = 0;
    const mt_backend *backend = mt_gpu_backend();
    const mt_status status =
        backend ? backend->count(&found, err) : mt_fail(err, MT_ERR_INPUT, MT_NO_GPU_BACKEND);
    if (status != MT_OK) keep_message(inventory->absence, err);
    devices->count = status == MT_OK ? mt_min_int(found, MT_MAX_DEVICES) : 0;
    for (int i = 0; i < devices->count; i++)
        devices->options[i].index = i;
    return MT_OK;
}

mt_status mt_inventory_take(const char *gpus, mt_inventory *inventory, mt_error *err)
{
    mt_config config;
    mt_devices devices;
    *inventory = (mt_inventory){0};
    mt_config_defaults(&config);
    MT_TRY(list_gpus(gpus, &config, &devices, inventory, err));
    MT_TRY(examine(mt_cpu_backend(), &inventory->cpu, err));
    snprintf(inventory->cpu.model, sizeof inventory->cpu.model, "%d core%s", mt_core_count(),
             mt_core_count() == 1 ? "" : "s");
    /* The back end counts swap as free. */
    if (inventory->cpu.free_memory > inventory->cpu.memory)
        inventory->cpu.free_memory = inventory->cpu.memory;

    const size_t count = (size_t)devices.count;
    inventory->gpus = mt_alloc(count, sizeof *inventory->gpus, err);
    inventory->peers = mt_alloc(count * count, sizeof *inventory->peers, err);
    if (!inventory->gpus || !inventory->peers) return MT_ERR_MEMORY;
    inventory->gpu_count = devices.count;
    for (int i = 0; i < devices.count; i++) {
        mt_card *card = &inventory->gpus[i];
        card->index = devices.options[i].index;
        if (examine(mt_gpu_backend(), card, err) != MT_OK) keep_message(card->problem, err);
    }
    return MT_OK;
}

void mt_inventory_free(mt_inventory *inventory)
{
    free(inventory->gpus);
    free(inventory->peers);
    *inventory = (mt_inventory){0};
}

typedef struct {
    const mt_card *gpus;
    int places[MT_MAX_DEVICES]; /* in `gpus`, by rank */
    mt_links links;
} peer_test;

static mt_status test_member(mt_team *team, int rank, void *context, mt_error *err)
{
    peer_test *test = context;
    const mt_backend *backend = mt_gpu_backend();
    const mt_device_options options = {.index = test->gpus[test->places[rank]].index};
    mt_device *device = NULL;
    mt_status status = backend->open(&options, &device, err);
    if (status == MT_OK) status = mt_links_test(&test->links, team, rank, device, err);
    mt_team_leave(team, status, err);
    if (test->links.stalled || !device) return status;
    mt_links_quit(&test->links, rank);
    backend->close(device);
    return status;
}

mt_status mt_inventory_test_peers(mt_inventory *inventory, mt_error *err)
{
    enum { TIMEOUT_SECONDS = 10 };
    static const mt_peer_state meanings[] = {[MT_LINK_DIRECT] = MT_PEER_DIRECT,
                                             [MT_LINK_ABSENT] = MT_PEER_NO_ACCESS,
                                             [MT_LINK_WRONG] = MT_PEER_WRONG};
    peer_test test = {inventory->gpus, .links = {.allow_direct = true, .timeout = TIMEOUT_SECONDS}};
    int members = 0;
    for (int i = 0; i < inventory->gpu_count; i++)
        if (!inventory->gpus[i].problem[0]) test.places[members++] = i;
    if (members < 2) return MT_OK;

    test.links.members = test.links.sources = members;
    mt_status status = mt_links_create(&test.links, err);
    if (status == MT_OK) status = mt_team_run(members, test_member, &test, err);
    for (int link = 0; status == MT_OK && link < members * members; link++)
        inventory->peers[test.places[link / members] * inventory->gpu_count +
                         test.places[link % members]] = meanings[test.links.states[link]];
    mt_links_free(&test.links);
    return status;
}
