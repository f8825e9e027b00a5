/* Reading a data set can be stopped at any point, asks often enough, and says where it is. */
#include "base/board.h"
#include "data/dataset.h"
#include "support/support.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

enum { IMAGES = 40 }; /* enough for two threads to check them */

typedef struct {
    atomic_int polls;
    int patience;
} asker;

static bool out_of_patience(void *user)
{
    asker *a = user;
    return a->polls++ >= a->patience;
}

/* Stops the reading at each poll in turn, and gives their number. */
static int stop_everywhere(const char *path)
{
    mt_error err;
    mt_data_config data = {0};
    assert_ok(mt_path(data.path, &err, "%s", path));
    for (int patience = 0;; patience++) {
        asker a = {.patience = patience};
        mt_store *store;
        const mt_status status = mt_dataset_read(&data, MT_SPLIT_TRAIN, "", NULL,
                                                 (mt_stop){out_of_patience, &a}, &store, &err);
        if (a.polls <= patience) {
            assert_ok(status);
            assert_int_equal(store->image_count, IMAGES);
            mt_store_free(store);
            return patience;
        }
        assert_fails(status, MT_STOPPED, "stopped");
        assert_null(store);
        assert_in_range(a.polls - patience, 1, 2); /* no thread goes on */
    }
}

static void add_picture(const char *path)
{
    assert_int_equal(symlink(MT_SOURCE_DIR "/tests/fuzz/image/palette.png", path), 0);
}

static void write_coco(const char *path, int padding_before, int padding_after)
{
    mt_text json = {0};
    mt_text_printf(&json, "{%*s\"images\":[", padding_before, "");
    for (int i = 0; i < IMAGES; i++)
        mt_text_printf(&json, "%s{\"id\":%d,\"file_name\":\"a.png\"}", i ? "," : "", i);
    mt_text_printf(&json,
                   "],\"categories\":[{\"id\":1}],\"annotations\":[{\"image_id\":1,"
                   "\"category_id\":1,\"bbox\":[1,1,2,2]}]%*s}",
                   padding_after, "");
    write_text(path, json.data);
    mt_text_free(&json);
}

static void coco_stops_within_a_part_of_the_file_or_one_image(void **state)
{
    (void)state;
    /* The search for images polls per entry of two outer folders, so both must be ours. */
    write_coco("home/set/x.json", 0, 0);
    add_picture("home/set/a.png");
    const int polls = stop_everywhere("home/set");
    assert_true(polls > IMAGES);
    write_coco("home/set/x.json", 0, 1 << 19);
    assert_int_equal(stop_everywhere("home/set"), polls + 2);
    /* Telling the file from other JSON, and from VQA's, each reads this far too. */
    write_coco("home/set/x.json", 1 << 19, 0);
    assert_int_equal(stop_everywhere("home/set"), polls + 6);
}

static void voc_stops_within_one_file(void **state)
{
    (void)state;
    mt_text list = {0};
    for (int i = 0; i < IMAGES; i++) {
        char path[32];
        snprintf(path, sizeof path, "set/%d.xml", i);
        write_text(path, "<annotation><object><name>a</name><bndbox><xmin>1</xmin><ymin>1</ymin>"
                         "<xmax>3</xmax><ymax>3</ymax></bndbox></object></annotation>");
        snprintf(path, sizeof path, "set/%d.png", i);
        add_picture(path);
        mt_text_printf(&list, "%d\n", i);
    }
    write_text("set/ImageSets/train.txt", list.data);
    mt_text_free(&list);
    /* Listing the folder twice, then each line, XML file and image. */
    assert_true(stop_everywhere("set") > 7 * IMAGES);
}

typedef struct {
    const char *phase, *item;
    atomic_bool seen;
} lookout;

static bool look_at_board(void *user)
{
    lookout *l = user;
    const mt_thread_state now = mt_board_read(mt_activity_board(), mt_board_own_place());
    if (now.phase && strcmp(now.phase, l->phase) == 0 && strcmp(now.item, l->item) == 0)
        l->seen = true;
    return false;
}

static void the_watchdog_can_name_the_file_at_hand(void **state)
{
    (void)state;
    write_coco("coco/x.json", 0, 0);
    add_picture("coco/a.png");
    write_text("voc/a.xml", "<annotation/>");
    add_picture("voc/a.png");
    write_text("voc/b.xml", "<annotation><filename>a.png</filename></annotation>");
    lookout places[] = {{.phase = "reading annotations", .item = "coco/x.json"},
                        {.phase = "checking images", .item = "coco/a.png"},
                        {.phase = "reading annotations", .item = "voc/a.xml"}};
    mt_error err;
    mt_board *board;
    assert_ok(mt_board_create(&board, &err));
    mt_activity_join(board, "reader");
    for (lookout *l = places; l < places + MT_COUNT(places); l++) {
        mt_data_config data = {0};
        mt_store *store;
        mt_path_parent(data.path, l->item);
        assert_ok(mt_dataset_read(&data, MT_SPLIT_EVAL, "", NULL, (mt_stop){look_at_board, l},
                                  &store, &err));
        assert_true(l->seen);
        mt_store_free(store);
    }
    mt_activity_leave();
    mt_board_free(board);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        scratch_test(coco_stops_within_a_part_of_the_file_or_one_image),
        scratch_test(voc_stops_within_one_file),
        scratch_test(the_watchdog_can_name_the_file_at_hand),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
