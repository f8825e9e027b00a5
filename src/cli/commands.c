#include "cli/commands.h"

const cli_command *const cli_commands[] = {&cli_train_command,
                                           &cli_check_command,
                                           &cli_convert_command,
                                           &cli_eval_command,
                                           &cli_score_command,
                                           &cli_predict_command,
                                           &cli_propose_command,
                                           &cli_extract_command,
                                           &cli_export_command,
                                           &cli_replay_command,
                                           &cli_devices_command,
                                           &cli_selftest_command,
                                           NULL};
