#include "base/clock.h"
#include "cli/command.h"

#include <math.h>
#include <stdio.h>
#include <sys/utsname.h>

#ifdef __clang__
#define COMPILER __VERSION__
#else
#define COMPILER "gcc " __VERSION__
#endif
#ifdef __OPTIMIZE__
#define BUILD COMPILER ", optimised"
#else
#define BUILD COMPILER ", not optimised"
#endif

static const cli_option options[] = {
    {"--gpus", "LIST", CLI_TEXT, CLI_FIELD(gpus), .help = "test these GPUs (default: all)"},
    {"--quick", NULL, CLI_SWITCH, CLI_FIELD(quick),
     .help = "small models only, and training in one precision"},
    {0},
};

typedef struct {
    mt_selftest_report report;
    char system[256];
    bool quick;
    double seconds;
} findings;

static void as_text(const findings *f, mt_text *out)
{
    const mt_selftest_report *report = &f->report;
    mt_text_printf(out, "mtrain %s self-test%s\nbuild    %s\nsystem   %s\n", mt_version(),
                   f->quick ? " (quick)" : "", BUILD, f->system);
    cli_report_inventory(&report->inventory, false, out);
    mt_text_printf(out, "\n%-38s %5s %8s %8s\n", "check", "cases", "error", "limit");
    for (const mt_check *check = report->checks; check < report->checks + report->count; check++) {
        mt_short_text error = {"-"};
        if (isfinite(check->error)) snprintf(error.text, sizeof error.text, "%.2g", check->error);
        mt_text_printf(out, "%-14s %-23s %5d %8s %8.2g  %s%s", check->group, check->name,
                       check->cases, error.text, check->limit, check->passed ? "ok" : "FAILED",
                       check->note[0] ? "  " : "");
        mt_text_printable(out, check->note);
        mt_text_printf(out, "\n");
    }
    mt_text_printf(out, "\n%s: %zu of %zu checks passed, in %s\n",
                   report->failed ? "FAILED" : "PASSED", report->count - report->failed,
                   report->count, mt_duration(f->seconds).text);
}

static void as_json(const findings *f, mt_text *out)
{
    const mt_selftest_report *report = &f->report;
    mt_text_printf(out, "{\"passed\":%s,\"quick\":%s,\"seconds\":%.3f",
                   report->failed ? "false" : "true", f->quick ? "true" : "false", f->seconds);
    cli_json_text(out, ",\"version\":", mt_version());
    cli_json_text(out, ",\"build\":", BUILD);
    cli_json_text(out, ",\"system\":", f->system);
    mt_text_printf(out, ",");
    cli_report_inventory(&report->inventory, true, out);
    mt_text_printf(out, ",\"checks\":[");
    for (const mt_check *check = report->checks; check < report->checks + report->count; check++) {
        cli_json_text(out, check > report->checks ? ",{\"group\":" : "{\"group\":", check->group);
        cli_json_text(out, ",\"name\":", check->name);
        mt_text_printf(out, ",\"cases\":%d,\"passed\":%s,\"error\":", check->cases,
                       check->passed ? "true" : "false");
        mt_text_json_number(out, check->error);
        mt_text_printf(out, ",\"limit\":");
        mt_text_json_number(out, check->limit);
        cli_json_text(out, ",\"note\":", check->note);
        mt_text_printf(out, "}");
    }
    mt_text_printf(out, "]}\n");
}

static mt_status run(const cli_arguments *arguments, cli_session *session, mt_error *err)
{
    const mt_job job = cli_job(arguments, session);
    const mt_selftest_options selftest = {job.gpus, arguments->quick, job.log, job.should_stop};
    findings f = {.quick = arguments->quick};
    struct utsname system;
    if (uname(&system) == 0)
        snprintf(f.system, sizeof f.system, "%s %s %s", system.sysname, system.release,
                 system.machine);

    const double start = mt_seconds();
    mt_status status = mt_selftest(&selftest, &f.report, err);
    f.seconds = mt_seconds() - start;
    if (status == MT_OK) (arguments->json ? as_json : as_text)(&f, &session->output);
    if (status == MT_OK && f.report.failed)
        status = mt_fail(err, MT_ERR_DEVICE, "%zu of %zu checks failed", f.report.failed,
                         f.report.count);
    mt_selftest_report_free(&f.report);
    return status;
}

const cli_command cli_selftest_command = {
    .name = "selftest",
    .summary = "Check each GPU's ops, links and training against the CPU",
    .usage = "selftest [OPTION]...",
    .example = "selftest --gpus 0,1",
    .options = (const cli_option *const[]){options, cli_output_options, NULL},
    .stops_itself = true,
    .run = run,
};
