#include "support/support.h"

#include "io/draw.h"

#include <math.h>

static const mt_colour navy = {0, 0, 90}, yellow = {255, 230, 0}, ground = {1, 2, 3};

static mt_image blank(int width, int height)
{
    mt_error err;
    mt_image picture = {0};
    assert_ok(mt_image_reshape(&picture, width, height, &err));
    for (int i = 0; i < width * height; i++)
        memcpy(picture.pixels + (size_t)i * 3, &ground, 3);
    return picture;
}

/* How many pixels have that colour once the boxes are drawn on a blank picture. */
static int painted(mt_size size, const mt_drawn_box *boxes, size_t count, mt_font *font,
                   mt_colour colour)
{
    mt_error err;
    mt_image picture = blank(size.width, size.height);
    assert_ok(mt_draw_boxes(&picture, boxes, count, font, &err));
    int pixels = 0;
    for (int i = 0; i < size.width * size.height; i++)
        pixels += memcmp(picture.pixels + (size_t)i * 3, &colour, 3) == 0;
    mt_image_free(&picture);
    return pixels;
}

static int open_font(void **state)
{
    mt_error err;
    return mt_font_open(NULL, (mt_font **)state, &err) != MT_OK;
}

static int close_font(void **state)
{
    mt_font_close(*state);
    return 0;
}

static void lines_grow_with_the_picture_and_stay_inside_it(void **state)
{
    (void)state;
    mt_drawn_box box = {10, 20, 50, 50, navy, .label = "unseen without a font"};
    assert_int_equal(painted((mt_size){100, 100}, &box, 1, NULL, navy), 40 * 30 - 38 * 28);
    assert_int_equal(painted((mt_size){1000, 1000}, &box, 1, NULL, navy), 40 * 30 - 32 * 22);
    box.dashed = true;
    assert_in_range(painted((mt_size){100, 100}, &box, 1, NULL, navy), 85, 100);
    box = (mt_drawn_box){-1e30f, -5, INFINITY, 500, .colour = navy};
    assert_int_equal(painted((mt_size){100, 100}, &box, 1, NULL, navy), 100 * 100 - 98 * 98);
    box = (mt_drawn_box){NAN, 7, NAN, 3, .colour = navy};
    assert_int_equal(painted((mt_size){100, 100}, &box, 1, NULL, navy), 1);
}

static void a_label_is_whole_in_every_corner(void **state)
{
    if (!*state) skip();
    const mt_size size = {300, 200};
    const mt_drawn_box middle = {100, 100, 101, 101, navy, .label = "a label", .score = 0.5f};
    const int whole = painted(size, &middle, 1, *state, navy);
    assert_true(whole > 300);
    for (int corner = 0; corner < 4; corner++) {
        mt_drawn_box box = middle;
        box.x2 = (box.x1 = corner & 1 ? 299 : 0) + 1;
        box.y2 = (box.y1 = corner & 2 ? 199 : 0) + 1;
        assert_in_range(painted(size, &box, 1, *state, navy), whole - 1, whole);
    }
}

static void labels_of_one_box_avoid_each_other(void **state)
{
    if (!*state) skip();
    const mt_size size = {300, 200};
    const mt_drawn_box boxes[] = {{50, 50, 250, 150, navy, .label = "first"},
                                  {50, 50, 250, 150, navy, .label = "second"},
                                  {50, 50, 250, 150, yellow, .label = "third"}};
    const mt_drawn_box bare = {50, 50, 250, 150, .colour = yellow};
    const int label =
        painted(size, &boxes[2], 1, *state, yellow) - painted(size, &bare, 1, *state, yellow);
    assert_int_equal(painted(size, boxes, 3, *state, yellow), label);
}

static void text_contrasts_with_its_ground(void **state)
{
    if (!*state) skip();
    const mt_size size = {1200, 900};
    const mt_colour black = {0, 0, 0}, white = {255, 255, 255};
    mt_drawn_box box = {50, 50, 90, 90, navy, .label = "HILL"};
    assert_true(painted(size, &box, 1, *state, white) > 50);
    box.colour = yellow;
    assert_true(painted(size, &box, 1, *state, black) > 50);
}

static void any_text_fits_any_picture(void **state)
{
    if (!*state) skip();
    char longest[2000] = "";
    memset(longest, 'W', sizeof longest - 1);
    const char *const labels[] = {"", "\xFF\xE2\x82", "a\nb\t", "\xF4\x8F\xBF\xBD", longest};
    const mt_size sizes[] = {{1, 1}, {9, 400}, {400, 3}, {90, 90}};
    for (size_t i = 0; i < MT_COUNT(labels) * MT_COUNT(sizes); i++) {
        const mt_size size = sizes[i % MT_COUNT(sizes)];
        const mt_drawn_box box = {0, 0, 5, 5, navy, .label = labels[i / MT_COUNT(sizes)]};
        assert_true(painted(size, &box, 1, *state, ground) < size.width * size.height);
    }

    mt_error err;
    mt_typesetter *typesetter;
    mt_text_line line;
    assert_ok(mt_typesetter_open(*state, 12, &typesetter, &err));
    assert_ok(mt_typeset(typesetter, longest, 200, &line, &err));
    assert_in_range(line.width, 160, 200);
    mt_typesetter_close(typesetter);
}

static void classes_have_distinct_colours(void **state)
{
    (void)state;
    for (size_t i = 0; i < 80; i++)
        for (size_t k = 0; k < i; k++) {
            const mt_colour a = mt_class_colour(i), b = mt_class_colour(k);
            const double distance = hypot(hypot(a.red - b.red, a.green - b.green), a.blue - b.blue);
            assert_true(distance > (i < 10 || i == k + 1 ? 60 : 0));
        }
}

/* Pixels 20 to 59 across and 0 to 29 down, of 80 by 40. */
static void a_mask_is_tinted_within_its_edge_at_any_scale(void **state)
{
    (void)state;
    mt_error err;
    mt_rle mask = {0};
    assert_ok(mt_rle_begin(&mask, 80, 40, &err));
    for (uint32_t x = 20; x < 60; x++)
        assert_ok(mt_rle_add(&mask, x * 40, x * 40 + 30, &err));
    assert_ok(mt_rle_end(&mask, &err));
    const mt_colour tinted = {103, 93, 2}; /* two fifths of the way to yellow */
    for (int shrink = 1; shrink <= 10; shrink += shrink == 1 ? 1 : 8) {
        mt_image picture = blank(80 / shrink, 40 / shrink);
        assert_ok(mt_draw_mask(&picture, &mask, yellow, &err));
        const int left = 20 / shrink, right = 60 / shrink - 1, bottom = 30 / shrink - 1;
        const uint8_t *pixel = picture.pixels;
        for (int y = 0; y < picture.height; y++)
            for (int x = 0; x < picture.width; x++, pixel += 3) {
                const bool inside = x >= left && x <= right && y <= bottom;
                const bool edge = x == left || x == right || y == 0 || y == bottom;
                assert_memory_equal(pixel, !inside ? &ground : edge ? &yellow : &tinted, 3);
            }
        mt_image_free(&picture);
    }
    mt_rle_free(&mask);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lines_grow_with_the_picture_and_stay_inside_it),
        cmocka_unit_test(a_label_is_whole_in_every_corner),
        cmocka_unit_test(labels_of_one_box_avoid_each_other),
        cmocka_unit_test(text_contrasts_with_its_ground),
        cmocka_unit_test(any_text_fits_any_picture),
        cmocka_unit_test(classes_have_distinct_colours),
        cmocka_unit_test(a_mask_is_tinted_within_its_edge_at_any_scale),
    };
    return cmocka_run_group_tests(tests, open_font, close_font);
}
