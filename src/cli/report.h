/* report.h: metrics as tables for people or as JSON for programs.
 * Threads: no shared state. */
#ifndef MT_CLI_REPORT_H
#define MT_CLI_REPORT_H

#include "base/text.h"
#include "mtrain/metrics.h"

void cli_report_metrics(const mt_metrics *metrics, bool json, mt_text *out);

#endif
