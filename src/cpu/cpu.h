/* cpu.h: the CPU back end. A device is a replica that computes on the thread that opened it, with
 * `threads` - 1 OpenMP helpers; work is done when the call that enqueues it returns. */
#ifndef MT_CPU_CPU_H
#define MT_CPU_CPU_H

#include "device/device.h"

const mt_backend *mt_cpu_backend(void);

#endif
