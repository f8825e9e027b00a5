/* pth_write.h: writes a state dict as torch.save does, for torch.load(weights_only=True).
 * Threads: no shared state. */
#ifndef MT_IO_PTH_WRITE_H
#define MT_IO_PTH_WRITE_H

#include "io/safetensors.h"

/* The tensors are F32 or I64, and come from the contents' source. The metadata goes in an entry
 * that PyTorch ignores. The bytes depend on the contents alone. */
mt_status mt_pth_write(mt_writer *writer, const mt_safetensors_contents *contents, mt_error *err);

#endif
