#include "manuals.h"

#include "base/config_keys.h"

#include <string.h>

typedef enum { NO_VALUE, FREE_TEXT, A_FILE, A_FOLDER, A_CONFIG, A_KEY, VALUE_KINDS } value_kind;

static value_kind value_of(const cli_option *option)
{
    if (option->kind == CLI_OPERANDS) return A_FILE;
    if (!option->value_name) return NO_VALUE;
    if (option->field == CLI_FIELD(config)) return A_CONFIG;
    if (option->field == CLI_FIELD(overrides)) return A_KEY;
    if (option->field == CLI_FIELD(weights)) return A_FILE;
    if (strcmp(option->value_name, "DIR") == 0) return A_FOLDER;
    const bool path = !strcmp(option->value_name, "FILE") || !strcmp(option->value_name, "PATH");
    return path ? A_FILE : FREE_TEXT;
}

static void list_configs(mt_text *out, const char *before, const char *after)
{
    mt_text_printf(out, "%s", before);
    for (const mt_shipped_config *config = mt_shipped_configs; config->name; config++)
        mt_text_printf(out, "%s%s", config->name, config[1].name ? " " : after);
}

static void list_keys(mt_text *out, const char *before, const char *after)
{
    mt_text_printf(out, "%s", before);
    for (size_t i = 0; i < mt_config_key_count; i++)
        mt_text_printf(out, "%s=%s", mt_config_keys[i].name,
                       i + 1 < mt_config_key_count ? " " : after);
}

static void list_commands(mt_text *out, const char *before, const char *after)
{
    mt_text_printf(out, "%s", before);
    for (size_t i = 0; cli_commands[i]; i++)
        mt_text_printf(out, "%s%s", cli_commands[i]->name, cli_commands[i + 1] ? " " : after);
}

/* What the command's own branch has set decides what is offered. */
static const char bash_offer[] =
    "    esac\n"
    "    local IFS=$' \\n'\n"
    "    case ${values[$previous]-$operands} in\n"
    "    text) COMPREPLY=() ;;\n"
    "    file) compopt -o default 2>/dev/null; COMPREPLY=() ;;\n"
    "    folder) compopt -o dirnames 2>/dev/null; COMPREPLY=() ;;\n"
    "    config)\n"
    "        compopt -o filenames 2>/dev/null\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"$configs\" -f -- \"$word\") ;;\n"
    "    key)\n"
    "        compopt -o nospace 2>/dev/null\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"$keys\" -- \"$word\") ;;\n"
    "    *)\n"
    "        ((COMP_CWORD == 1)) || commands=\n"
    "        mapfile -t COMPREPLY < <(compgen -W \"$commands ${!values[*]} $switches --help\" -- "
    "\"$word\") ;;\n"
    "    esac\n"
    "}\n"
    "complete -F _mtrain mtrain\n";

static void write_bash_branch(const cli_command *command, const char *pattern, mt_text *out)
{
    static const char *const names[VALUE_KINDS] = {"", "text", "file", "folder", "config", "key"};
    mt_text_printf(out, "    %s)\n", pattern);
    for (option_cursor at = {.tables = command->options}; next_option(&at);) {
        const value_kind kind = value_of(at.option);
        if (at.option->kind == CLI_OPERANDS)
            mt_text_printf(out, "        [[ $word == -* ]] || operands=file\n");
        else if (kind == NO_VALUE)
            mt_text_printf(out, "        switches+=' %s'\n", at.option->flag);
        else
            mt_text_printf(out, "        values[%s]=%s\n", at.option->flag, names[kind]);
    }
    mt_text_printf(out, "        ;;\n");
}

void write_bash_completion(mt_text *out)
{
    mt_text_printf(out, "# bash completion for mtrain\n_mtrain() {\n"
                        "    local word=$2 previous=$3 switches= operands=\n"
                        "    local -A values=()\n");
    list_commands(out, "    local commands='", " --version'\n");
    list_configs(out, "    local configs='", "'\n");
    list_keys(out, "    local keys='", "'\n");
    /* bash splits --flag=value and key=value at the sign. */
    mt_text_printf(out, "    [[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}\n"
                        "    [[ \" $keys\" != *\" $previous=\"* ]] || operands=file\n"
                        "    case ${COMP_WORDS[1]} in\n");
    for (size_t i = 1; cli_commands[i]; i++)
        write_bash_branch(cli_commands[i], cli_commands[i]->name, out);
    write_bash_branch(cli_commands[0], "*", out);
    mt_text_printf(out, "%s", bash_offer);
}

static void write_zsh_branch(const cli_command *command, const char *pattern, mt_text *out)
{
    static const char *const actions[VALUE_KINDS] = {"",
                                                     ":value: ",
                                                     ":file:_files",
                                                     ":folder:_files -/",
                                                     ":config:{compadd -a configs; _files}",
                                                     ":key:{compadd -S '' -a keys}"};
    mt_text_printf(out, "%s)\n    _arguments '--help[show the options]'", pattern);
    for (option_cursor at = {.tables = command->options}; next_option(&at);) {
        const cli_option *option = at.option;
        const bool repeats = option->kind == CLI_TEXT_LIST || option->kind == CLI_REQUIRED_LIST;
        if (option->kind == CLI_OPERANDS) {
            mt_text_printf(out, " \\\n        \"*");
        } else {
            mt_text_printf(out, " \\\n        \"%s%s%s[", repeats ? "*" : "", option->flag,
                           option->value_name ? "=" : "");
            append_escaped(out, option->help, "[]\"$`\\", "\\");
            mt_text_printf(out, "]");
        }
        mt_text_printf(out, "%s\"", actions[value_of(option)]);
    }
    mt_text_printf(out, " ;;\n");
}

void write_zsh_completion(mt_text *out)
{
    mt_text_printf(out, "#compdef mtrain\nlocal -a configs keys subcommands\n");
    list_configs(out, "configs=(", ")\n");
    list_keys(out, "keys=(", ")\n");
    for (size_t i = 0; cli_commands[i]; i++) {
        mt_text_printf(out, "subcommands+=(\"%s:", cli_commands[i]->name);
        append_escaped(out, cli_commands[i]->summary, "\"$`\\", "\\");
        mt_text_printf(out, "\")\n");
    }
    mt_text_printf(out, "local subcommand=$words[2]\n"
                        "if [[ $subcommand != -* ]]; then\n"
                        "    ((CURRENT > 2)) || { _describe command subcommands; return }\n"
                        "    shift words\n"
                        "    ((CURRENT--))\n"
                        "fi\n"
                        "case $subcommand in\n");
    for (size_t i = 1; cli_commands[i]; i++)
        write_zsh_branch(cli_commands[i], cli_commands[i]->name, out);
    write_zsh_branch(cli_commands[0], "*", out);
    mt_text_printf(out, "esac\n");
}

static void end_fish_line(mt_text *out, const char *description)
{
    mt_text_printf(out, " -d '");
    append_escaped(out, description, "'\\", "\\");
    mt_text_printf(out, "'\n");
}

void write_fish_completion(mt_text *out)
{
    static const char *const values[VALUE_KINDS] = {
        "", " -x", " -rF", " -xa '(__fish_complete_directories)'", " -rFa $configs", " -xa $keys"};
    list_commands(out, "set -l commands ", "\n");
    list_configs(out, "set -l configs '", "'\n");
    list_keys(out, "set -l keys '", "'\n");
    mt_text_printf(out, "complete -c mtrain -f -l help -d 'show the options'\n"
                        "complete -c mtrain -f\n");
    for (size_t i = 0; cli_commands[i]; i++) {
        const cli_command *command = cli_commands[i];
        mt_text_printf(out, "complete -c mtrain -n 'test (count (commandline -opc)) = 1' -a %s",
                       command->name);
        end_fish_line(out, command->summary);
        for (option_cursor at = {.tables = command->options}; next_option(&at);) {
            mt_text_printf(out, "complete -c mtrain -n \"%s__fish_seen_subcommand_from %s\"",
                           i ? "" : "not ", i ? command->name : "$commands[2..-1]");
            if (at.option->kind == CLI_OPERANDS)
                mt_text_printf(out, " -F");
            else
                mt_text_printf(out, " -l %s%s", at.option->flag + 2, values[value_of(at.option)]);
            end_fish_line(out, at.option->help);
        }
    }
}
