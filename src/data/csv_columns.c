#include "data/csv_columns.h"

#include "data/csv_number.h"
#include "data/finder.h"

#include <string.h>

/* Lists of names are in lower case without punctuation, parted by spaces, the surest first. */
#define LEFT "xmin x1 xtl left minx topleftx xleft startx"
#define TOP "ymin y1 ytl top miny toplefty ytop starty"
#define RIGHT "xmax x2 xbr right maxx bottomrightx xright endx"
#define BOTTOM "ymax y2 ybr bottom maxy bottomrighty ybottom endy"
#define CENTRE_X "xcenter centerx xcentre centrex cx xc"
#define CENTRE_Y "ycenter centery ycentre centrey cy yc"

static const struct {
    mt_csv_form form;
    bool assumed;
    const char *names[8];
} forms[] = {
    {MT_CSV_FOUR_POINTS, false, {"x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"}},
    {MT_CSV_FOUR_POINTS, false, {"x0", "y0", "x1", "y1", "x2", "y2", "x3", "y3"}},
    {MT_CSV_CORNERS, false, {"x0", "y0", "x1", "y1"}},
    {MT_CSV_CORNERS, false, {LEFT, TOP, RIGHT, BOTTOM}},
    {MT_CSV_CORNER_AND_SIZE, false, {LEFT " x0", TOP " y0", "w width", "h height"}},
    {MT_CSV_CENTRE_AND_SIZE, false, {CENTRE_X, CENTRE_Y, "w width", "h height"}},
    {MT_CSV_CORNER_AND_SIZE, true, {"x", "y", "w width", "h height"}},
    {MT_CSV_CORNERS, false, {"xyxy"}},
    {MT_CSV_CORNER_AND_SIZE, false, {"xywh"}},
    {MT_CSV_CENTRE_AND_SIZE, false, {"cxcywh"}},
    {MT_CSV_CORNER_AND_SIZE, true, {"bbox boundingbox bndbox"}},
};

mt_status mt_csv_header_add(mt_csv_header *header, const char *name, size_t length, mt_error *err)
{
    char key[40];
    size_t used = 0;
    for (size_t i = 0; i < length && used < sizeof key - 1; i++) {
        const char letter = name[i] >= 'A' && name[i] <= 'Z' ? name[i] - 'A' + 'a' : name[i];
        if ((letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9') || letter == '%')
            key[used++] = letter;
    }
    key[used] = '\0';
    if (mt_ends_with(key, "px")) used -= strlen("px");
    if (mt_ends_with(key, "pixels")) used -= strlen("pixels");
    MT_TRY(mt_names_add(&header->keys, key, used, err));
    return mt_names_add(&header->names, name, length, err);
}

void mt_csv_header_free(mt_csv_header *header)
{
    mt_names_free(&header->names);
    mt_names_free(&header->keys);
}

typedef struct {
    const mt_names *keys;
    int taken[16], taken_count;
    int twins[2]; /* two columns with a name that is wanted, or equal */
} chooser;

static bool is_taken(const chooser *c, int column)
{
    for (int i = 0; i < c->taken_count; i++)
        if (c->taken[i] == column) return true;
    return false;
}

static int take_with_prefix(chooser *c, const char *prefix, const char *words)
{
    const size_t start = strlen(prefix);
    int found = MT_CSV_NO_COLUMN;
    while (*words && found < 0) {
        const size_t length = strcspn(words, " ");
        for (int column = 0; column < (int)c->keys->count; column++) {
            const char *key = c->keys->items[column];
            if (*key != (start ? *prefix : *words) || strncmp(key, prefix, start) != 0 ||
                strncmp(key + start, words, length) != 0 || key[start + length] ||
                is_taken(c, column))
                continue;
            if (found >= 0) {
                c->twins[0] = found;
                c->twins[1] = column;
            }
            found = column;
        }
        words += length + (words[length] == ' ');
    }
    if (found >= 0) c->taken[c->taken_count++] = found;
    return found;
}

static int take(chooser *c, const char *words)
{
    return take_with_prefix(c, "", words);
}

static int take_for_box(chooser *c, const char *words)
{
    static const char *const prefixes[] = {"bbox", "box", "bndbox", ""};
    int found = MT_CSV_NO_COLUMN;
    for (size_t i = 0; i < MT_COUNT(prefixes) && found < 0; i++)
        found = take_with_prefix(c, prefixes[i], words);
    return found;
}

static bool take_box(chooser *c, mt_csv_columns *columns)
{
    for (size_t f = 0; f < MT_COUNT(forms); f++) {
        *c = (chooser){.keys = c->keys};
        *columns = (mt_csv_columns){.form = forms[f].form, .form_is_assumed = forms[f].assumed};
        for (int i = 0; i < 8 && forms[f].names[i] && c->taken_count == i; i++)
            columns->box[columns->box_count++] = take_for_box(c, forms[f].names[i]);
        if (c->taken_count == columns->box_count) return true;
    }
    *c = (chooser){.keys = c->keys};
    *columns = (mt_csv_columns){.form = MT_CSV_REGIONS};
    return take(c, "annotationid") >= 0 && take(c, "annotator") >= 0;
}

bool mt_csv_is_header(const mt_csv_header *row)
{
    chooser c = {.keys = &row->keys};
    mt_csv_columns columns;
    if (take_box(&c, &columns)) return true;
    c = (chooser){.keys = &row->keys};
    return take_for_box(&c, LEFT " " RIGHT " " CENTRE_X " x") >= 0 &&
           take_for_box(&c, TOP " " BOTTOM " " CENTRE_Y " y") >= 0;
}

mt_status mt_csv_assign(const mt_csv_header *header, mt_csv_columns *columns, mt_error *err)
{
    chooser c = {.keys = &header->keys};
    if (!take_box(&c, columns))
        return mt_fail(err, MT_ERR_INPUT,
                       "the header names only part of a box; name four columns xmin, ymin, xmax, "
                       "ymax, or xmin, ymin, w, h, or x_center, y_center, w, h");
    /* Paths come first, since two folders may hold the same file name. */
    columns->image = take(&c, "imagepath filepath imgpath path filename imagename imagefilename "
                              "imagefile imgname imgfile fname file image img imageurl imageuri "
                              "imageid imgid frame url name id");
    if (columns->image < 0)
        return mt_fail(err, MT_ERR_INPUT, "no column names the image; call that one filename");
    columns->class_name =
        take(&c, "classname labelname categoryname class label category classes labels objectclass "
                 "objectname tag species celltype type object name classid categoryid labelid cls");
    if (columns->form == MT_CSV_REGIONS) columns->class_name = MT_CSV_NO_COLUMN;
    columns->split = take(&c, "split subset set mluse partition datasplit phase dataset");
    columns->crowd = take(&c, "iscrowd crowd isgroupof difficult ignore");
    columns->angle = take(&c, "rotation angle theta");
    columns->size[0] = take(&c, "imagewidth imgwidth imagew imgw framewidth originalwidth width w");
    columns->size[1] =
        take(&c, "imageheight imgheight imageh imgh frameheight originalheight height h");
    if (columns->size[0] < 0 || columns->size[1] < 0)
        columns->size[0] = columns->size[1] = MT_CSV_NO_COLUMN;
    else
        columns->may_be_percent = columns->form_is_assumed &&
                                  mt_starts_with(header->names.items[columns->size[0]], "original");
    if (c.twins[0] == c.twins[1]) return MT_OK;
    return mt_fail(err, MT_ERR_INPUT,
                   "columns %d and %d are both called \"%.60s\"; rename one, for example to "
                   "image_width or box_width",
                   c.twins[0] + 1, c.twins[1] + 1, header->names.items[c.twins[0]]);
}

static bool cell_is(char kind, const char *cell)
{
    switch (kind) {
    case 'i': return mt_is_image_name(cell);
    case 'n': return mt_csv_is_number(cell);
    case '-': return !*cell || mt_csv_is_number(cell);
    case 'w': return *cell && !mt_csv_is_number(cell);
    default: return true;
    }
}

const char *mt_csv_implied_header(const mt_csv *row)
{
    /* A letter a cell: an image, a number, a number or nothing, a word, anything. */
    static const struct {
        const char *cells, *header;
    } tools[] = {
        {"innnn*", "image,xmin,ymin,xmax,ymax,class"},                /* keras-retinanet */
        {"*nnnninn", "class,xmin,ymin,w,h,image,width,height"},       /* makesense.ai */
        {"innwnnnn", "image,width,height,class,xmin,ymin,xmax,ymax"}, /* TensorFlow */
        {"innnnwnn", "image,xmin,ymin,xmax,ymax,class,width,height"}, /* SKU-110K */
        {"*i*nn--nn--", "split,image,class,x1,y1,x2,y2,x3,y3,x4,y4"}, /* AutoML */
        {"i*nn--nn--", "image,class,x1,y1,x2,y2,x3,y3,x4,y4"},
    };
    for (size_t t = 0; t < MT_COUNT(tools); t++) {
        const char *cells = tools[t].cells;
        int column = 0;
        while (cells[column] && cell_is(cells[column], mt_csv_cell(row, column)))
            column++;
        if (!cells[column] && row->filled <= column) return tools[t].header;
    }
    return NULL;
}
