/* For LD_PRELOAD: once a checkpoint exists, the save that would replace it never ends. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
int rename(const char *from, const char *to)
{
    while (strstr(to, "/last.safetensors") && access(to, F_OK) == 0)
        pause();
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}
