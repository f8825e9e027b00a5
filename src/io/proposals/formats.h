/* formats.h: the reader of each format of proposals.
 * Threads: the caller's. */
#ifndef MT_IO_PROPOSALS_FORMATS_H
#define MT_IO_PROPOSALS_FORMATS_H

#include "io/proposals/intake.h"

/* Files for many images. One that turns out to hold one image's goes to mt_read_image_file. */

enum { MT_PROPOSAL_MAGIC_BYTES = 8 };
bool mt_is_own_proposals(const char start[MT_PROPOSAL_MAGIC_BYTES]);
mt_status mt_read_own_proposals(mt_intake *intake, const char *path, mt_error *err);
mt_status mt_read_pickled_proposals(mt_intake *intake, const char *path, mt_error *err);
mt_status mt_read_npy_proposals(mt_intake *intake, const char *path, mt_error *err);
mt_status mt_read_npz_proposals(mt_intake *intake, const char *path, mt_error *err);
mt_status mt_read_mat_proposals(mt_intake *intake, const char *path, mt_error *err);
mt_status mt_read_json_proposals(mt_intake *intake, const char *path, mt_error *err);

/* Files that are named after their image. */

enum { MT_MAX_PROPOSAL_TEXT_BYTES = 100000000 };
bool mt_is_image_file_of_proposals(const char *name);
mt_status mt_read_image_files(mt_intake *intake, const char *folder, mt_error *err);
mt_status mt_read_image_file(mt_intake *intake, const char *path, mt_error *err);

mt_status mt_rows_of_npy(const char *path, mt_stop stop, mt_rows *rows, mt_error *err);
mt_status mt_rows_of_npz(const char *path, mt_stop stop, mt_rows *rows, mt_error *err);
mt_status mt_rows_of_mat(const char *path, mt_stop stop, mt_rows *rows, mt_error *err);
mt_status mt_rows_of_text(const char *path, mt_stop stop, mt_rows *rows, mt_error *err);

#endif
