/* scenes.h: what the ranks of a test job do. Each rank writes how it ended to the file "rank-N", as
 * "status S, reports|silent: message", and the supervisor its own failure to "supervisor". */
#ifndef MT_TESTS_SCENES_H
#define MT_TESTS_SCENES_H

#include "comm/ranks.h"

/* Joins the job and plays the scene, in which rank `culprit` has the special part. Gives the exit
 * status. */
int play_scene(const char *name, int culprit);

/* Every call against plain loops. */
mt_status scene_calls(mt_ranks *ranks, int culprit, mt_error *err);
/* Calls on more than 2^31 bytes. */
mt_status scene_huge(mt_ranks *ranks, int culprit, mt_error *err);

#endif
