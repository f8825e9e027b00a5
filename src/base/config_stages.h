/* config_stages.h: the [stage.NAME] sections of a config. docs/stages.md explains them.
 * Threads: as for the config. */
#ifndef MT_BASE_CONFIG_STAGES_H
#define MT_BASE_CONFIG_STAGES_H

#include "base/config.h"

/* The number of the stage of that name, from 0; or -1. */
int mt_config_find_stage(const mt_config *config, const char *name);

/* The config that one stage trains with, which has no stages and a seed of its own. For a config
 * without stages, stage 0 is the config itself. */
mt_status mt_config_of_stage(const mt_config *config, int stage, mt_config *out, mt_error *err);

/* What a stage may take from an earlier one. */
typedef enum {
    MT_LINK_WEIGHTS, /* of all parts */
    MT_LINK_BACKBONE,
    MT_LINK_RPN,
    MT_LINK_HEAD,
    MT_LINK_PROPOSALS,
    MT_LINK_KINDS
} mt_link_kind;

/* In place of a stage's number. Outside the run are its initial weights and its proposal files. */
enum { MT_FROM_AUTO = -2, MT_FROM_OUTSIDE = -1 };

typedef struct {
    const char *key; /* as it is written in a stage */
    int from;
    char origin[MT_ORIGIN_MAX]; /* empty if the stage does not say */
} mt_stage_link;

mt_stage_link mt_config_stage_link(const mt_config *config, int stage, mt_link_kind kind);

/* Appends the sections to the text of mt_config_write. */
void mt_config_write_stages(const mt_config *config, mt_config_scope scope, mt_text *out);
/* Appends their lines to those of mt_config_list_shared. */
void mt_config_list_shared_stages(const mt_config *config, mt_text *out);

#endif
