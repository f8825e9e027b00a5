#include "base/activity.h"

#include <stddef.h>

mt_board *mt_activity_board(void)
{
    return NULL;
}
void mt_activity_join(mt_board *board, const char *name_format, ...)
{
    (void)board, (void)name_format;
}
void mt_activity_rename(const char *name_format, ...)
{
    (void)name_format;
}
void mt_activity_leave(void)
{
}
void mt_activity_phase(const char *phase)
{
    (void)phase;
}
void mt_activity_item(const char *item)
{
    (void)item;
}
void mt_activity_advance(void)
{
}
void mt_activity_wait(const char *whom_format, ...)
{
    (void)whom_format;
}
void mt_activity_woken(void)
{
}
