/* Finding files, extending them, and the paths in them. */
#include "support/support.h"

#include "base/config_keys.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static mt_status load(mt_config *config, const char *name, mt_error *err)
{
    mt_config_defaults(config);
    return mt_config_load(config, name, err);
}

static void later_files_override_and_keep_their_own_folder(void **state)
{
    (void)state;
    mt_error err;
    mt_config c;
    write_text("a/base/base.ini", "[data]\npath = set\n[train]\nlr = 1\nbatch = 2\nsteps = 9");
    write_text("a/run.ini", "extends = base/base.ini\n[train]\nlr = 3\nepochs = 2\n"
                            "[model]\nweights = w.safetensors");
    assert_ok(load(&c, "a/run.ini", &err));
    assert_true(c.train.lr == 3 && c.train.batch == 2 && c.train.epochs == 2 && c.train.steps == 0);
    assert_string_equal(c.data.path, "a/base/set");
    assert_string_equal(c.model.weights, "a/w.safetensors");
    assert_string_equal(mt_config_origin(&c, "train.batch"), "a/base/base.ini:5");

    assert_int_equal(setenv("HOME", "/home/user", 1), 0);
    write_text("a/home.ini", "[data]\npath = ~/set\n[model]\nweights = hf:a/b");
    assert_ok(load(&c, "a/home.ini", &err));
    assert_string_equal(c.data.path, "/home/user/set");
    assert_string_equal(c.model.weights, "hf:a/b");
}

static void written_paths_work_from_another_folder(void **state)
{
    (void)state;
    mt_error err;
    mt_config c;
    mt_text text = {0};
    write_text("my \"set\" #1/x", "");
    write_text("none", "");
    mt_config_defaults(&c);
    assert_ok(mt_config_set(&c, "data.path", "my \"set\" #1", "--data", &err));
    assert_ok(mt_config_set(&c, "model.weights", "./none", "--weights", &err));
    assert_string_equal(c.data.path, "my \"set\" #1");
    mt_config_write(&c, MT_CONFIG_ALL, &text);
    write_text("run/config.ini", mt_text_string(&text));
    mt_text_free(&text);

    assert_int_equal(chdir("run"), 0);
    assert_ok(load(&c, "config.ini", &err));
    assert_true(mt_is_folder(c.data.path) && mt_is_file(c.model.weights));
}

static void broken_chains_are_errors(void **state)
{
    (void)state;
    mt_error err;
    mt_config c;
    write_text("a.ini", "extends = sub/b.ini");
    write_text("sub/b.ini", "\nextends = ../a.ini");
    assert_fails(load(&c, "a.ini", &err), MT_ERR_INPUT, "a.ini:1: sub/b.ini:2", "cycle");
    write_text("self.ini", "extends = self.ini");
    assert_fails(load(&c, "self.ini", &err), MT_ERR_INPUT, "self.ini:1", "cycle");
    write_text("a.ini", "extends = gone.ini");
    assert_fails(load(&c, "a.ini", &err), MT_ERR_INPUT, "a.ini:1: gone.ini: no such config");
    assert_fails(load(&c, "sub", &err), MT_ERR_INPUT, "sub: is a folder");

    write_text("16.ini", "\n");
    assert_fails(load(&c, "16.ini", &err), MT_ERR_INPUT, "16.ini: the config is empty");
    write_text("16.ini", "version = 1");
    for (int i = 0; i < 16; i++) {
        char name[32], text[32];
        snprintf(name, sizeof name, "%d.ini", i);
        snprintf(text, sizeof text, "extends = %d.ini", i + 1);
        write_text(name, text);
    }
    assert_ok(load(&c, "1.ini", &err));
    assert_fails(load(&c, "0.ini", &err), MT_ERR_INPUT, "limit of 16 files");
}

static void encodings_are_read_or_named(void **state)
{
    (void)state;
    mt_error err;
    mt_config c;
    static const uint_least16_t wide[] = u"\ufeff[data]\r\npath = /\u732b\U0001F600\r\n";
    const size_t size = sizeof wide - sizeof wide[0];
    char swapped[sizeof wide];
    swab(wide, swapped, (ssize_t)size);
    for (size_t i = 0; i < 4; i++) {
        const size_t mark = i / 2 * sizeof wide[0];
        write_bytes("a.ini", (i % 2 ? swapped : (const char *)wide) + mark, size - mark);
        assert_ok(load(&c, "a.ini", &err));
        assert_string_equal(c.data.path, u8"/\u732b\U0001F600");
    }
    write_bytes("a.ini", wide, size - 1);
    assert_fails(load(&c, "a.ini", &err), MT_ERR_INPUT, "a.ini", "UTF-16");
    write_bytes("a.ini", "[train]\n\0lr = 1", 15);
    assert_fails(load(&c, "a.ini", &err), MT_ERR_INPUT, "a.ini: not a text file");
    assert_int_equal(truncate("a.ini", 1 << 30), 0);
    assert_fails(load(&c, "a.ini", &err), MT_ERR_INPUT, "a.ini", "the limit is 1.0 MB");
}

static void assert_same_file(const char *path, const char *text)
{
    mt_error err;
    char *stored;
    size_t size;
    assert_ok(mt_read_file(path, 1 << 20, &stored, &size, &err));
    assert_string_equal(stored, text);
    free(stored);
}

static void shipped_configs_work_anywhere(void **state)
{
    (void)state;
    mt_error err;
    mt_config c;
    char path[MT_PATH_MAX], text[MT_PATH_MAX];
    glob_t found;
    if (glob(MT_SOURCE_DIR "/data/*.ini", 0, NULL, &found) == GLOB_NOMATCH) skip();
    size_t unseen = found.gl_pathc;
    globfree(&found);
    for (const mt_shipped_config *shipped = mt_shipped_configs; shipped->name; shipped++) {
        const char *name = shipped->name;
        assert_ok(mt_path(path, &err, MT_SOURCE_DIR "/data/%s", name));
        assert_same_file(path, shipped->text);
        assert_fails(load(&c, "gone.ini", &err), MT_ERR_INPUT, "gone.ini", name);
        assert_ok(mt_path(path, &err, "%.*s", (int)(strlen(name) - strlen(".ini")), name));
        assert_ok(load(&c, path, &err));
        assert_ok(load(&c, name, &err));
        assert_ok(mt_config_check(&c, &err));
        const mt_config original = c;

        /* A file of the same name comes first, and can extend the shipped one. */
        assert_ok(mt_path(text, &err, "extends = %s\n[train]\nseed = 77", name));
        write_text(name, text);
        assert_ok(load(&c, name, &err));
        assert_int_equal(c.train.seed, 77);
        assert_string_equal(mt_config_origin(&c, "train.lr"),
                            mt_config_origin(&original, "train.lr"));
        assert_int_equal(unlink(name), 0);
        unseen--;
    }
    assert_int_equal(unseen, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(later_files_override_and_keep_their_own_folder),
        scratch_test(written_paths_work_from_another_folder),
        scratch_test(broken_chains_are_errors),
        scratch_test(encodings_are_read_or_named),
        scratch_test(shipped_configs_work_anywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
