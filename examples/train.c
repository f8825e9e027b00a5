/* Trains a detector, and shows its progress. Ctrl-C saves and stops.
 *     train-example demo.ini runs/first [train.steps=200 data.path=my-data ...] */
#include <mtrain/mtrain.h>

#include <locale.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

static atomic_bool interrupted;

static void on_interrupt(int number)
{
    (void)number;
    interrupted = true;
}

static bool should_stop(void *user)
{
    (void)user;
    return interrupted;
}

static void on_message(void *user, mt_log_level level, const char *line)
{
    (void)user;
    if (level == MT_LOG_WARNING) fprintf(stderr, "warning: %s\n", line);
}

static void on_step(void *user, const mt_step *step)
{
    fprintf(user, "step %lld of %lld: loss %.4f\n", (long long)step->step, (long long)step->steps,
            step->loss);
}

static void on_validation(void *user, int64_t step, const mt_metrics *metrics)
{
    fprintf(user, "after step %lld: AP50 %.4f\n", (long long)step, metrics->stats[MT_STAT_AP50]);
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "Usage: %s CONFIG FOLDER [KEY=VALUE]...\n", argv[0]);
        return 2;
    }
    setlocale(LC_ALL, "");
    signal(SIGINT, on_interrupt);

    const mt_train_options options = {.job = {.config = argv[1],
                                              .overrides = (const char *const *)argv + 3,
                                              .log = {.message = on_message, .user = stdout},
                                              .should_stop = should_stop},
                                      .out = argv[2],
                                      .on_step = on_step,
                                      .on_validation = on_validation};
    mt_metrics metrics;
    mt_error err;
    if (mt_train(&options, &metrics, &err) != MT_OK) {
        fprintf(stderr, "%s\n", err.message);
        return 1;
    }
    mt_metrics_free(&metrics);
    return 0;
}
