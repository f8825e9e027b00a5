/* Shows that each check of the simulator and of the stand-in runtime can fail. A scenario runs in a
 * child process, once without its bug, when it must end quietly, and once with it. */
#include "support/support.h"

#include "planted.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = PLANTED_INTS * sizeof(int), GPUS = 2 };

#define REQUIRE(condition) ((condition) ? (void)0 : sim_die("line %d: %s", __LINE__, #condition))
#define CUDA(call) REQUIRE((call) == cudaSuccess)

/* A scenario starts and ends on device 0. */
typedef struct {
    struct {
        cudaStream_t stream, side_stream;
        cudaEvent_t event;
        int *data;
    } gpu[GPUS];
    int *pinned;
    const char *kernel;
    bool bug;
    atomic_bool handed_over;
} rig;

typedef void scenario_fn(rig *r);

static void set_up(rig *r)
{
    for (int g = GPUS - 1; g >= 0; g--) {
        CUDA(cudaSetDevice(g));
        CUDA(cudaStreamCreateWithFlags(&r->gpu[g].stream, cudaStreamNonBlocking));
        CUDA(cudaStreamCreateWithFlags(&r->gpu[g].side_stream, cudaStreamNonBlocking));
        CUDA(cudaEventCreateWithFlags(&r->gpu[g].event, cudaEventDisableTiming));
        CUDA(cudaMalloc((void **)&r->gpu[g].data, BYTES));
    }
    CUDA(cudaHostAlloc((void **)&r->pinned, BYTES, cudaHostAllocPortable));
}

static void tear_down(rig *r)
{
    for (int g = 0; g < GPUS; g++) {
        CUDA(cudaFree(r->gpu[g].data));
        CUDA(cudaEventDestroy(r->gpu[g].event));
        CUDA(cudaStreamDestroy(r->gpu[g].stream));
        CUDA(cudaStreamDestroy(r->gpu[g].side_stream));
    }
    CUDA(cudaFreeHost(r->pinned));
}

static void launch(const char *kernel, int *data, bool bug, cudaStream_t stream)
{
    launch_planted(kernel, data, bug, (dim3){PLANTED_BLOCKS, 1, 1}, (dim3){PLANTED_THREADS, 1, 1},
                   stream);
    CUDA(cudaGetLastError());
}

static void start_download(rig *r, cudaStream_t stream)
{
    CUDA(cudaMemcpyAsync(r->pinned, r->gpu[0].data, BYTES, cudaMemcpyDeviceToHost, stream));
}

static const int *download(rig *r)
{
    start_download(r, r->gpu[0].stream);
    CUDA(cudaStreamSynchronize(r->gpu[0].stream));
    return r->pinned;
}

static void copy_from_peer(rig *r)
{
    CUDA(cudaMemcpyPeerAsync(r->gpu[0].data, 0, r->gpu[1].data, 1, BYTES, r->gpu[0].stream));
}

typedef struct {
    scenario_fn *run;
    const char *kernel, *setting;
    bool bare; /* without a rig */
} scenario;

typedef struct {
    int status;
    char messages[16384];
} outcome;

__attribute__((noreturn)) static void be_the_child(scenario s, bool bug)
{
    static const char *const inherited[] = {"CUDA_VISIBLE_DEVICES", "MT_SIM_GPUS", "MT_SIM_PEERS",
                                            "MT_SIM_ORDER"};
    for (size_t i = 0; i < sizeof inherited / sizeof *inherited; i++)
        unsetenv(inherited[i]);
    if (s.setting) putenv((char *)s.setting);
    signal(SIGSEGV, SIG_DFL); /* cmocka's would go on to the next test */
    signal(SIGBUS, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    rig r = {.kernel = s.kernel, .bug = bug};
    if (!s.bare) set_up(&r);
    s.run(&r);
    if (!s.bare) tear_down(&r);
    exit(0);
}

static outcome run_in_child(scenario s, bool bug)
{
    outcome result = {0};
    FILE *messages = tmpfile();
    assert_non_null(messages);
    fflush(NULL);
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        dup2(fileno(messages), STDERR_FILENO);
        be_the_child(s, bug);
    }
    assert_int_equal(waitpid(child, &result.status, 0), child);
    assert_true(pread(fileno(messages), result.messages, sizeof result.messages - 1, 0) >= 0);
    fclose(messages);
    return result;
}

static void assert_passes(scenario s)
{
    const outcome result = run_in_child(s, false);
    if (result.status != 0 || *result.messages)
        fail_msg("without a bug: status %d: %s", result.status, result.messages);
}

static int assert_caught(scenario s, const char *message)
{
    assert_passes(s);
    const outcome result = run_in_child(s, true);
    if (result.status == 0) fail_msg("the bug was missed: %s", s.kernel ? s.kernel : message);
    assert_contains(result.messages, message);
    return result.status;
}

static void planted_kernel(rig *r)
{
    launch(r->kernel, r->gpu[0].data, r->bug, r->gpu[0].stream);
}

static void kernel_bugs_are_caught_in_both_orders(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"read_after_write", "race with"},
                                           {"write_after_reads", "race with"},
                                           {"lanes", "race with"},
                                           {"warps", "race with"},
                                           {"blocks", "of another block"},
                                           {"bytes", "write of 1 bytes in global memory"},
                                           {"counter", "race with"},
                                           {"overrun", "out of bounds"},
                                           {"underrun", "out of bounds"},
                                           {"shared_overrun", "index 64 of an array"},
                                           {"vector", "misaligned"},
                                           {"two_barriers", "divergent barrier"},
                                           {"early_exit", "thread 40 never reaches"},
                                           {"partial_mask", "bad warp mask"},
                                           {"absent_lane", "lane 7 never reaches"}};
    for (size_t i = 0; i < 2 * sizeof cases / sizeof *cases; i++)
        assert_caught((scenario){.run = planted_kernel,
                                 .kernel = cases[i / 2][0],
                                 .setting = i % 2 ? "MT_SIM_ORDER=reverse" : NULL},
                      cases[i / 2][1]);
}

static void kernel_results(rig *r)
{
    REQUIRE(download(r)[3] == -1); /* new memory is poisoned, */
    launch("collectives", r->gpu[0].data, false, r->gpu[0].stream);
    for (int i = 0; i < PLANTED_INTS; i++)
        REQUIRE(download(r)[i] == 0);
    launch("tickets", r->gpu[0].data, false, r->gpu[0].stream);
    for (int i = 1; i < PLANTED_INTS; i++)
        REQUIRE(download(r)[i] == (getenv("MT_SIM_ORDER") ? PLANTED_INTS - 1 - i : i));
    launch("stale_shared", r->gpu[0].data, false, r->gpu[0].stream);
    for (int i = 0; i < PLANTED_INTS; i++) /* and so is each block's shared memory */
        REQUIRE(download(r)[i] == -1);
}

static void launch_limits(rig *r)
{
    const dim3 one = {1, 1, 1};
    const dim3 shapes[][2] = {
        {{0, 1, 1}, one}, {{1, 65536, 1}, one}, {one, {33, 32, 1}}, {one, {1, 1, 65}}};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        launch_planted("early_exit", NULL, false, shapes[i][0], shapes[i][1], r->gpu[0].stream);
        REQUIRE(cudaGetLastError() == cudaErrorInvalidConfiguration);
    }
    launch_planted("early_exit", NULL, false, one, (dim3){32, 32, 1}, r->gpu[0].stream);
    CUDA(cudaGetLastError());
}

static void kernels_run_as_cuda_describes(void **state)
{
    (void)state;
    assert_passes((scenario){.run = kernel_results});
    assert_passes((scenario){.run = kernel_results, .setting = "MT_SIM_ORDER=reverse"});
    assert_passes((scenario){.run = launch_limits});
}

static void kernel_on_peer_memory(rig *r)
{
    launch("counter", r->gpu[r->bug].data, false, r->gpu[0].stream);
}

static void kernel_on_host_memory(rig *r)
{
    launch("counter", r->bug ? r->pinned : r->gpu[0].data, false, r->gpu[0].stream);
}

static void wrong_current_device(rig *r)
{
    if (!r->bug) CUDA(cudaSetDevice(1));
    launch("counter", r->gpu[1].data, false, r->gpu[1].stream);
}

static void event_of_a_peer(rig *r)
{
    CUDA(cudaEventRecord(r->gpu[r->bug].event, r->gpu[0].stream));
}

static void default_stream(rig *r)
{
    CUDA(cudaMemsetAsync(r->gpu[0].data, 0, BYTES, r->bug ? NULL : r->gpu[0].stream));
}

static void long_memset(rig *r)
{
    CUDA(cudaMemsetAsync(r->gpu[0].data + 1, 0, BYTES - 4 + r->bug, r->gpu[0].stream));
}

static void swapped_peers(rig *r)
{
    CUDA(cudaMemcpyPeerAsync(r->gpu[0].data, r->bug, r->gpu[1].data, !r->bug, 4, r->gpu[0].stream));
}

static void use_after_free(rig *r)
{
    if (r->bug) CUDA(cudaFree(r->gpu[0].data));
    download(r);
}

static void leak(rig *r)
{
    if (r->bug) r->gpu[0].data = NULL;
}

static void host_reads_device_memory(rig *r)
{
    REQUIRE(*(r->bug ? r->gpu[0].data : download(r)) == -1);
}

static void misuse_of_the_runtime_is_caught(void **state)
{
    (void)state;
    assert_caught((scenario){.run = kernel_on_peer_memory}, "another device's memory");
    assert_caught((scenario){.run = kernel_on_host_memory}, "host memory");
    assert_caught((scenario){.run = wrong_current_device}, "the thread's current device is 0");
    assert_caught((scenario){.run = event_of_a_peer}, "the event belongs to device 1");
    assert_caught((scenario){.run = default_stream}, "the default stream");
    assert_caught((scenario){.run = long_memset}, "out of bounds");
    assert_caught((scenario){.run = swapped_peers}, "device 0 is used as that of device 1");
    assert_caught((scenario){.run = use_after_free}, "in no live allocation");
    assert_caught((scenario){.run = leak}, "leaked at exit: 1 device allocations");
    assert_true(WIFSIGNALED(assert_caught((scenario){.run = host_reads_device_memory}, "")));
}

static void peers_give_zeros(rig *r)
{
    copy_from_peer(r);
    REQUIRE(download(r)[0] == -1);
    CUDA(cudaDeviceEnablePeerAccess(1, 0));
    copy_from_peer(r);
    REQUIRE(download(r)[0] == 0);
}

static void peers_stall(rig *r)
{
    if (r->bug) CUDA(cudaDeviceEnablePeerAccess(1, 0));
    copy_from_peer(r);
    CUDA(cudaEventRecord(r->gpu[0].event, r->gpu[0].stream));
    CUDA(cudaStreamWaitEvent(r->gpu[0].side_stream, r->gpu[0].event, 0));
    REQUIRE(cudaStreamQuery(r->gpu[0].side_stream) == (r->bug ? cudaErrorNotReady : cudaSuccess));
}

static void third_allocation_fails(rig *r)
{
    (void)r;
    void *memory;
    REQUIRE(cudaMalloc(&memory, 1) == cudaErrorMemoryAllocation);
    REQUIRE(cudaGetLastError() == cudaErrorMemoryAllocation);
    CUDA(cudaGetLastError());
}

static void no_driver(rig *r)
{
    (void)r;
    int count;
    REQUIRE(cudaGetDeviceCount(&count) == cudaErrorInsufficientDriver);
}

static void only_the_second_is_visible(rig *r)
{
    (void)r;
    struct cudaDeviceProp properties;
    CUDA(cudaGetDeviceProperties(&properties, 0));
    REQUIRE(strcmp(properties.name, "Simulated GPU 1") == 0);
    REQUIRE(cudaSetDevice(1) == cudaErrorInvalidDevice);
}

static void settings_shape_the_machine(void **state)
{
    (void)state;
    assert_passes((scenario){.run = peers_give_zeros, .setting = "MT_SIM_PEERS=zeros"});
    assert_caught((scenario){.run = peers_stall, .setting = "MT_SIM_PEERS=stall"}, "wait for ever");
    assert_passes((scenario){.run = third_allocation_fails, .setting = "MT_SIM_FAIL=cudaMalloc:3"});
    assert_passes((scenario){.run = third_allocation_fails, .setting = "MT_SIM_MEMORY=512"});
    assert_passes((scenario){no_driver, NULL, "MT_SIM_GPUS=0", true});
    assert_passes((scenario){only_the_second_is_visible, NULL, "CUDA_VISIBLE_DEVICES=1,7,0", true});
}

static void forgets_to_set_the_device(rig *r)
{
    (void)r;
    int count;
    CUDA(cudaGetDeviceCount(&count));
    CUDA(cudaFreeHost(NULL));
    CUDA(cudaSetDevice(1));
}

static void the_trace_shows_each_context(void **state)
{
    (void)state;
    assert_passes((scenario){forgets_to_set_the_device, NULL, "MT_SIM_TRACE=trace", true});
    char text[512] = {0};
    FILE *trace = fopen("trace", "r");
    assert_non_null(trace);
    assert_true(fread(text, 1, sizeof text - 1, trace) > 0);
    fclose(trace);
    assert_string_equal(text, "0\t0\t-\tcudaGetDeviceCount\t-\n"
                              "0\t0\t-\tcontext\t-\n"
                              "0\t0\t-\tcudaFreeHost\t-\n"
                              "0\t0\t-\tcudaSetDevice\t1\n"
                              "0\t1\t-\tcontext\t-\n");
}

static void kernels_on_two_streams(rig *r)
{
    launch("lanes", r->gpu[0].data, false, r->gpu[0].stream);
    CUDA(cudaEventRecord(r->gpu[0].event, r->gpu[0].stream));
    if (!r->bug) CUDA(cudaStreamWaitEvent(r->gpu[0].side_stream, r->gpu[0].event, 0));
    launch("lanes", r->gpu[0].data, false, r->gpu[0].side_stream);
}

static void wait_before_record(rig *r)
{
    launch("lanes", r->gpu[0].data, false, r->gpu[0].stream);
    if (!r->bug) CUDA(cudaEventRecord(r->gpu[0].event, r->gpu[0].stream));
    CUDA(cudaStreamWaitEvent(r->gpu[0].side_stream, r->gpu[0].event, 0));
    CUDA(cudaEventRecord(r->gpu[0].event, r->gpu[0].stream));
    start_download(r, r->gpu[0].side_stream);
}

static void host_reads_too_early(rig *r)
{
    start_download(r, r->gpu[0].stream);
    if (!r->bug) CUDA(cudaStreamSynchronize(r->gpu[0].stream));
    REQUIRE(r->pinned[0] == -1);
}

static void free_under_a_peer(rig *r)
{
    copy_from_peer(r);
    if (!r->bug) CUDA(cudaStreamSynchronize(r->gpu[0].stream));
    CUDA(cudaFree(r->gpu[1].data));
    r->gpu[1].data = NULL;
}

static void *produce(void *argument)
{
    rig *r = argument;
    CUDA(cudaSetDevice(1));
    launch("lanes", r->gpu[1].data, false, r->gpu[1].stream);
    CUDA(cudaEventRecord(r->gpu[1].event, r->gpu[1].stream));
    r->handed_over = true;
    return NULL;
}

/* The hosts' own hand-over must not count as order between their streams. */
static void copy_between_threads(rig *r)
{
    pthread_t producer;
    REQUIRE(pthread_create(&producer, NULL, produce, r) == 0);
    while (!r->handed_over)
        sched_yield();
    if (!r->bug) CUDA(cudaStreamWaitEvent(r->gpu[0].stream, r->gpu[1].event, 0));
    copy_from_peer(r);
    pthread_join(producer, NULL);
}

static void missing_waits_are_races(void **state)
{
    (void)state;
#ifndef __SANITIZE_THREAD__
    print_message("skipped: needs the ThreadSanitizer build\n");
    skip();
#endif
    scenario_fn *const scenarios[] = {kernels_on_two_streams, wait_before_record,
                                      host_reads_too_early, free_under_a_peer,
                                      copy_between_threads};
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++)
        assert_caught((scenario){.run = scenarios[i]}, "ThreadSanitizer: data race");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(kernel_bugs_are_caught_in_both_orders),
        cmocka_unit_test(kernels_run_as_cuda_describes),
        cmocka_unit_test(misuse_of_the_runtime_is_caught),
        cmocka_unit_test(settings_shape_the_machine),
        scratch_test(the_trace_shows_each_context),
        cmocka_unit_test(missing_waits_are_races),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
