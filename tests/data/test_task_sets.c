/* Reading tags, numbers and masks, and the masks' way through the batch op's formulas. */
#include "data/pictures.h"

#include <tiffio.h>

static wick_dataset set;

static wick_status load(const char *path, wick_data_options options)
{
    wick_dataset_free(&set);
    options.check = true;
    return wick_dataset_load(path, &options, &set);
}

static wick_status load_table(wick_task_kind task, const char *text)
{
    for (int i = 0; i < 3; i++)
        put_grey(wick_text_format("%d.png", i).text, i);
    put_file("labels.csv", text, strlen(text));
    return load("labels.csv", (wick_data_options){.task = task});
}

/* "a b: 1 0, 0 1" is the outputs' names, and then each training sample's values. */
static void assert_values(const char *expected)
{
    const wick_split *train = &set.splits[WICK_TRAIN];
    wick_text text = {""};
    for (int64_t c = 0; c < set.classes; c++)
        wick_text_append(&text, "%s%s", c ? " " : "", set.class_names[c]);
    for (int64_t i = 0; i < train->shape.n * set.classes; i++)
        wick_text_append(&text, "%s %g",
                         i == 0            ? ":"
                         : i % set.classes ? ""
                                           : ",",
                         (double)train->values[i]);
    assert_string_equal(text.text, expected);
}

static void assert_fault(wick_status status, const char *words)
{
    assert_int_equal(status, WICK_BAD_INPUT);
    assert_int_equal(set.skipped_count, 1);
    assert_contains(wick_text_format("%s: %s", set.skipped->path, set.skipped->reason).text, words);
}

static void tags_come_in_many_forms(void **state)
{
    static const char *const forms[] = {
        "path,tags\n0.png,\n1.png,b a\n2.png,b\n",
        "0.png,\n1.png,\"a, b\"\n2.png,b\n",
        "path;labels\n0.png;[]\n1.png;['a', 'b']\n2.png;['b']\n",
        "id,path,b,a\n7,0.png,,0\n8,1.png,1.0,true\n9,2.png,1,0\n",
        "path,tags\n0.png,\n1.png,a\u00a0b\n2.png,b\n",
        "path,tags\n0.png,()\n1.png,\"('a', 'b')\"\n2.png,\"('b',)\"\n",
        "path,tags\n0.png,[]\n1.png,['a' 'b']\n2.png,['b']\n",
        "path,tags,is_valid\n0.png,,no\n1.png,a b,no\n2.png,b,no\n2.png,a,yes\n",
        ("{\"path\": \"0.png\"}\n{\"path\": \"1.png\", \"b\": 1, \"a\": true}\n"
         "{\"path\": \"2.png\", \"b\": 1}\n"),
        "path,tag\n0.png,\n1.png,a\n2.png,b\n1.png,b\n",
        ("{\"path\": \"0.png\", \"tags\": []}\n{\"path\": \"1.png\", \"tags\": [\"a\", \"b\"]}\n"
         "{\"path\": \"2.png\", \"tags\": [\"b\"]}\n")};
    for (int i = 0; i < WICK_LENGTH(forms); i++) {
        assert_ok(load_table(WICK_MULTILABEL, forms[i]));
        assert_values("a b: 0 0, 1 1, 0 1");
    }
    assert_ok(load_table(WICK_MULTILABEL, "0.png,old car\n1.png,old car|sky\n"));
    assert_values("old car sky: 1 0, 1 1");
    assert_ok(load_table(WICK_MULTILABEL, "path,smiles\n0.png,0\n1.png,1\n"));
    assert_values("smiles: 0, 1");
    assert_fails(load_table(WICK_MULTILABEL, "path,a,b\n0.png,0,1\n1.png,2,1\n"), WICK_BAD_INPUT,
                 "labels.csv:3: \"2\" in the column \"a\"");
    assert_fault(load_table(WICK_CLASSIFY, "path,a,b\n0.png,0,1\n1.png,1,1\n"),
                 "--task multilabel");
    assert_fault(load_table(WICK_CLASSIFY, "path,tags\n0.png,a|b\n1.png,\n"), "--task multilabel");
}

static void a_tag_is_never_cut_up_or_dropped(void **state)
{
    static const char *const forms[] = {
        "path,tag\n0.png,old car\n1.png,sky\n1.png,old car\n",
        "path,tags\n0.png,['old car']\n1.png,['sky' 'old car']\n",
        ("{\"path\": \"0.png\", \"tags\": [\"old car\"]}\n"
         "{\"path\": \"1.png\", \"tags\": [\"sky\", \"old car\"]}\n")};
    for (int i = 0; i < WICK_LENGTH(forms); i++) {
        assert_ok(load_table(WICK_MULTILABEL, forms[i]));
        assert_values("old car sky: 1 0, 1 1");
    }
    assert_ok(load_table(WICK_MULTILABEL, "{\"path\": \"0.png\", \"tags\": [\"a b\"]}"));
    assert_int_equal(set.classes, 1);
    assert_ok(load_table(WICK_MULTILABEL, "{\"path\": \"0.png\", \"tags\": [\"a,b\", \"c\"]}"));
    assert_values("a,b c: 1 1");
    assert_ok(load_table(WICK_MULTILABEL, "0.png,[1 5]\n1.png,[5]\n"));
    assert_values("1 5: 1 1, 0 1");
    put_literal("val.csv", "0.png,old car\n");
    assert_ok(load("val.csv", (wick_data_options){.task = WICK_MULTILABEL,
                                                  .known_classes = (char *[]){"old car", "sky"},
                                                  .known_count = 2}));
    assert_values("old car sky: 1 0");

    static const char *const refused[][2] = {
        {"path,tags\n0.png,a,b\n1.png,a\n", ":2: the row has 3 cells"},
        {"{\"path\": \"0.png\", \"labels\": [0, 1, 1]}", "a column of its own"},
        {"{\"path\": \"0.png\", \"tags\": [{\"name\": \"a\"}]}", ":1: the column \"tags\""}};
    for (int i = 0; i < WICK_LENGTH(refused); i++)
        assert_fails(load_table(WICK_MULTILABEL, refused[i][0]), WICK_BAD_INPUT, refused[i][1]);
    assert_fault(load_table(WICK_MULTILABEL, "path,tags\n0.png,a\n1.png,NA\n"), "labels.csv:3");
    assert_ok(load_table(WICK_CLASSIFY, "0.png,old car\n1.png,old\u00a0car\n"));
    assert_contains(set.warnings.items[0], "spell it one way");
}

static void a_tag_is_not_mistaken_for_another(void **state)
{
    static const char *const read[][2] = {
        {"path,pen,class,desk\n0.png,0,1,1\n1.png,1,0,0\n", "class desk pen: 1 1 0, 0 0 1"},
        {"path,label,logo\n0.png,,1\n1.png,1,\n", "label logo: 0 1, 1 0"},
        {"path,class,hard\n0.png,a,0\n1.png,b,1\n", "a b: 1 0, 0 1"},
        {"path,class\n0.png,0\n1.png,1\n1.png,0\n", "0 1: 1 0, 1 1"},
        {"0.png,0\n1.png,1\n1.png,0\n", "0 1: 1 0, 1 1"},
        {"{\"path\": \"0.png\", \"tags\": [\"12\\\" pie\", \"a\\\\b\", \"c\\td\", \"e\\\\\"]}",
         "12\" pie a\\b c\td e\\: 1 1 1 1"},
        {"0.png;[\"caf\\u00e9\"]\n1.png;['caf\u00e9', 'a\\\\b']\n", "a\\b caf\u00e9: 0 1, 1 1"}};
    for (int i = 0; i < WICK_LENGTH(read); i++) {
        assert_ok(load_table(WICK_MULTILABEL, read[i][0]));
        assert_values(read[i][1]);
    }
    static const char *const refused[][2] = {
        {"path,smiles\n0.png,1\n1.png,-1\n", "1.png has \"-1\""},
        {"path,smiles\n0.png,0\n1.png,0.5\n", "0 for no and 1 for yes"},
        {"path,pen,class,site\n0.png,0,1,Oslo\n", "--label-column one of pen, class, site"},
        {"path,class,hard\n0.png,1,0\n1.png,2,0\n", ":3: \"2\" in the column \"class\""},
        {"0.png;['a\\xa0b']\n", "an escape that is not JSON's"}};
    for (int i = 0; i < WICK_LENGTH(refused); i++)
        assert_fails(load_table(WICK_MULTILABEL, refused[i][0]), WICK_BAD_INPUT, refused[i][1]);
}

static void a_doubtful_number_is_refused(void **state)
{
    static const char *const refused[][2] = {
        {"path,value\n0.png,1,5\n1.png,2,5\n", ":2: the row has 3 cells"},
        {"path;kg\n0.png;1,234\n1.png;2.75\n", ":3: \"2.75\""},
        {"{\"path\": \"0.png\", \"size\": [1, 5]}", ":1: \"[1,5]\""},
        {"{\"path\": \"0.png\", \"kg\": NaN}", ":1: the line is not one JSON object"},
        {"{\"path\": \"0.png\", \"kg\": 1}\n{\"path\": \"1.png\", \"kg\": 2, \"split\": \"val\"}",
         ":1: the split \"\""}};
    for (int i = 0; i < WICK_LENGTH(refused); i++)
        assert_fails(load_table(WICK_REGRESS, refused[i][0]), WICK_BAD_INPUT, refused[i][1]);
    assert_ok(load_table(WICK_REGRESS, "image_id,path,kg\n7,0.png,1.5\n8,1.png,2\n"));
    assert_values("kg: 1.5, 2");
    assert_ok(load_table(WICK_REGRESS, "path,value,\n0.png,1.5,a note\n"));
    assert_values("value: 1.5");
}

static void numbers_keep_their_columns(void **state)
{
    assert_ok(load_table(WICK_REGRESS, "path,y,x\n0.png,-1.5,2e3\n1.png,0.25,7\n"));
    assert_values("y x: -1.5 2000, 0.25 7");
    assert_ok(load_table(WICK_REGRESS, "0.png;1,500\n1.png;-2,5\n"));
    assert_values("value: 1.5, -2.5");
    assert_fails(load_table(WICK_REGRESS, "0.png,1\n1.png,\"1,500\"\n"), WICK_BAD_INPUT, ":2:");
    assert_fails(load_table(WICK_REGRESS, "path,kg\n0.png,1\n1.png,heavy\n"), WICK_BAD_INPUT,
                 "labels.csv:3: \"heavy\" in the column \"kg\"");
    assert_fault(load_table(WICK_REGRESS, "path,a,b\n0.png,,1\n1.png,2,3\n"), "labels.csv:2");
    assert_fails(load_table(WICK_CLASSIFY, "path,a,b\n0.png,2.5,1\n"), WICK_BAD_INPUT,
                 "--task regress");

    assert_fails(load_table(WICK_REGRESS, "path,a,a\n0.png,1,2\n"), WICK_BAD_INPUT, "two columns");

    assert_ok(
        load_table(WICK_REGRESS, "path,a,time\n0.png,1000,1700000000\n1.png,1001,1700000020\n"));
    assert_int_equal(set.warnings.count, 1);
    assert_contains(set.warnings.items[0], "\"time\" is always about 1.7e+09");

    /* A model's columns are found by name, among others. */
    assert_ok(load_table(WICK_REGRESS, "path,x,z,y\n0.png,1,2,3\n"));
    char *known[] = {"y", "x", "w"};
    wick_data_options options = {.task = WICK_REGRESS, .known_classes = known, .known_count = 2};
    assert_ok(load("labels.csv", options));
    assert_values("y x: 3 1");
    options.known_count = 3;
    assert_fails(load("labels.csv", options), WICK_BAD_INPUT, "no number for \"w\"");
}

/* Its upper half is 0, and its lower half that grey. */
static void put_mask(const char *path, int grey)
{
    uint8_t pixels[PIXELS] = {0};
    memset(pixels + PIXELS / 2, grey, PIXELS / 2);
    put_png(path, pixels, wick_shape_images(1, 1, SIDE, SIDE));
}

static wick_status load_masks(const char *path)
{
    return load(path, (wick_data_options){.task = WICK_SEGMENT, .image.fit = WICK_FIT_STRETCH});
}

static void images_find_their_masks(void **state)
{
    static const char *const layouts[][2] = {{"images/%d.png", "masks/%d.png"},
                                             {"train/%d.png", "train/%d_mask.png"},
                                             {"img/train/a/%d.png", "annotations/train/a/%d.png"},
                                             {"train_images/%d.png", "train_labels/%d.png"},
                                             {"mask-set/image_%d.png", "mask-set/mask_%d.png"}};
    for (int i = 0; i < WICK_LENGTH(layouts); i++) {
        for (int k = 1; k <= 2; k++) {
            put_grey(wick_text_format("%d/%s", i, wick_text_format(layouts[i][0], k).text).text, k);
            put_mask(wick_text_format("%d/%s", i, wick_text_format(layouts[i][1], k).text).text, k);
        }
        assert_ok(load_masks(wick_text_format("%d", i).text));
        assert_values("0 1 2: 0.5 0.5 0, 0.5 0 0.5");
    }
    put_literal("0/list.csv", "image,mask\nimages/2.png,masks/2.png\n");
    put_literal("0/_classes.csv", "Pixel Value, Class\r\n0, sky\r\n2, old car\r\n255, void\r\n");
    assert_ok(load_masks("0/list.csv"));
    assert_values("sky 1 old car: 0.5 0 0.5");
    put_literal("0/list.csv", "mask,image\nmasks/2.png,images/2.png\n");
    assert_ok(load_masks("0/list.csv"));
    assert_values("sky 1 old car: 0.5 0 0.5");
    assert_ok(load_masks("0"));
    assert_values("sky 1 old car: 0.5 0.5 0, 0.5 0 0.5");

    assert_ok(load("0", (wick_data_options){0}));
    assert_contains(set.warnings.items[0], "--task segment");
    assert_fails(load("1", (wick_data_options){0}), WICK_BAD_INPUT, "--task segment");
}

/* A quarter of the mask is not black. */
static wick_status load_with_list(const char *colour, const char *list)
{
    const wick_text mask = wick_text_format("P3 4 1 255 0 0 0 0 0 0 0 0 0 %s\n", colour);
    put_literal("s/a.pgm", "P5 4 1 255 abcd");
    put_file("s/a_mask.ppm", mask.text, strlen(mask.text));
    put_file("s/classes.txt", list, strlen(list));
    return load_masks("s");
}

static void a_list_names_the_right_classes(void **state)
{
    static const char *const cases[][3] = {
        {"1 1 1", "name\nsky\nroad\n", "sky road"},
        {"1 1 1", "Classes of my set\n\nid,name\n1,road\n0,sky\n", "sky road"},
        {"1 1 1", "id,name,r,g,b\n1,road,9,0,0\n0,sky,0,0,0\n", "sky road"},
        {"1 1 1", "0,\"sky, blue\"\n1,road\n", "sky, blue road"},
        {"1 1 1", "road=1\nsky=0\n", "sky road"},
        {"1 1 1", "sky\nlane 1\n", "sky lane 1"},
        {"1 1 1", "lane 5\nroad\n", "lane 5 road"},
        {"1 1 1", "Roads of 2020\n1,lane 2\n0,sky\n", "sky lane 2"},
        {"255 255 255", "name,r,g,b\nroad,255,255,255\nsky,0,0,0\n", "sky road"},
        {"255 255 255", "0,sky\n255,road\n", "sky road"},
        {"128 128 128", "0,sky\n128,road\n", "sky #000000 road #808080"},
        {"9 0 0", "0,sky,0,0,0\n1,road,9,0,0\n", "sky #000000 road #090000"},
        {"9 0 0", "name,b,g,r\nsky,0,0,0\nroad,0,0,9\n", "sky #000000 road #090000"},
        {"9 0 0", "0 0 0 sky\n9 0 0 road\n", "sky #000000 road #090000"},
        {"9 0 0", "# name:colour\nsky:0,0,0::\nroad:9,0,0::\n", "sky #000000 road #090000"},
        {"9 0 0", "sky,#000000\nroad,#090000\n", "sky #000000 road #090000"}};
    for (int i = 0; i < WICK_LENGTH(cases); i++) {
        assert_ok(load_with_list(cases[i][0], cases[i][1]));
        assert_values(wick_text_format("%s: 0.75 0.25", cases[i][2]).text);
        assert_int_equal(set.warnings.count, 0);
    }
    assert_fails(load_with_list("1 1 1", "0,sky\n0,road\n"), WICK_BAD_INPUT, "index 0 to both");
    assert_fails(load_with_list("1 1 1", "0,sky\nroad\n"), WICK_BAD_INPUT, "\"road\" has no index");
    assert_fails(load_with_list("1 1 1", "car 1\nsky 0\n"), WICK_BAD_INPUT, "number in \"car 1\"");
    assert_fails(load_with_list("1 1 1", "sky,road\n"), WICK_BAD_INPUT, "a line of its own");
    assert_fails(load_with_list("2 2 2", "sky\nroad\n"), WICK_BAD_INPUT, "or s/classes.txt");
    assert_ok(load_with_list("9 0 0", "sky\nroad\n"));
    assert_contains(set.warnings.items[0], "s/classes.txt is not used");
}

static void a_bad_mask_is_named(void **state)
{
    for (int i = 0; i < 4; i++) {
        put_grey(wick_text_format("s/images/%d.png", i).text, i);
        put_mask(wick_text_format("s/masks/%d.png", i).text, 1);
    }
    put_mask("s/masks/4.png", 200);
    assert_fault(load_masks("s"), "masks/4.png: a mask with no image");
    put_photo("s/images/4.jpg", SIDE, SIDE + 1, 0);
    assert_fault(load_masks("s"), "masks/4.png: it is 8 x 8, and the image 9 x 8");
    put_photo("s/images/4.jpg", SIDE, SIDE, 0);
    assert_fails(load_masks("s"), WICK_BAD_INPUT, "masks/4.png has the index 200");
    put_mask("s/masks/4.png", 2);
    assert_fails(load("s", (wick_data_options){.task = WICK_SEGMENT, .classes = 2}), WICK_BAD_INPUT,
                 "masks/4.png has the index 2");
    assert_int_equal(remove("s/masks/4.png"), 0);
    assert_fault(load_masks("s"), "images/4.jpg: an image with no mask");
}

/* A mask of 2 x 1 pixels, with the indices 0 and `index`. Its palette has three colours, of which
 * only the first is red. */
static void put_bmp_mask(const char *path, uint8_t index, uint8_t red)
{
    const uint8_t file[70] = {
        'B',      'M',      70,       [10] = 66,  [14] = 40,  [18] = 2, [22] = 1,
        [26] = 1, [28] = 8, [46] = 3, [56] = red, [58] = 200, [63] = 9, [67] = index};
    put_file(path, file, sizeof file);
}

static void put_tiff_mask(const char *path)
{
    uint16_t red[16] = {60000};
    uint16_t others[16] = {0, 0, 9000};
    TIFF *file = TIFFOpen(path, "w");
    assert_non_null(file);
    TIFFSetField(file, TIFFTAG_IMAGEWIDTH, 2);
    TIFFSetField(file, TIFFTAG_IMAGELENGTH, 1);
    TIFFSetField(file, TIFFTAG_BITSPERSAMPLE, 4);
    TIFFSetField(file, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_PALETTE);
    TIFFSetField(file, TIFFTAG_COLORMAP, red, others, others);
    assert_int_equal(TIFFWriteScanline(file, (uint8_t[]){0x02}, 0, 0), 1);
    TIFFClose(file);
}

static wick_status load_mask(const char *name)
{
    put_photo("a.jpg", 1, 2, 0);
    const wick_text list = wick_text_format("image,mask\na.jpg,%s\n", name);
    put_file("list.csv", list.text, strlen(list.text));
    return load_masks("list.csv");
}

static void no_format_gives_a_palettes_colours(void **state)
{
    put_bmp_mask("m.bmp", 2, 250);
    put_tiff_mask("m.tif");
    put_literal("m.pgm", "P2 2 1 2 0 2");
    static const char *const names[] = {"m.bmp", "m.tif", "m.pgm"};
    for (int i = 0; i < WICK_LENGTH(names); i++) {
        assert_ok(load_mask(names[i]));
        assert_values("0 1 2: 0.5 0 0.5");
    }

    /* The palette is black and a grey of 2, and the pixels are one of each. */
    char gif[] = "GIF89a\2\0\1\0\x80\0\0\0\0\0\2\2\2,\0\0\0\0\2\0\1\0\0\2\2\x44\x0a\0;";
    put_literal("m.gif", gif);
    assert_ok(load_mask("m.gif"));
    assert_values("0 1 2: 0.5 0 0.5");
    gif[16] = 99;
    put_literal("m.gif", gif);
    assert_fault(load_mask("m.gif"), "m.gif: a GIF in colour");
}

static void masks_that_would_mislead_are_reported(void **state)
{
    put_photo("s/images/0.jpg", 1, 2, 0);
    put_photo("s/images/1.jpg", 1, 2, 1);
    put_bmp_mask("s/masks/0.bmp", 1, 250);
    put_bmp_mask("s/masks/1.bmp", 2, 250);
    assert_ok(load_masks("s"));
    assert_int_equal(set.warnings.count, 0);
    put_bmp_mask("s/masks/1.bmp", 2, 0);
    assert_ok(load_masks("s"));
    assert_contains(set.warnings.items[0], "the index 0 is #fa0000 in s/masks/0.bmp and #000000");

    put_jpeg("m.jpg", (uint8_t[]){0, 9}, wick_shape_images(1, 1, 1, 2), 0, false);
    assert_fails(load_mask("m.jpg"), WICK_BAD_INPUT, "m.jpg: JPEG blurs");
    assert_int_equal(rename("m.jpg", "m.png"), 0);
    assert_fails(load_mask("m.png"), WICK_BAD_INPUT, "m.png: JPEG blurs");

    put_grey("t/a.png", 0);
    put_mask("t/a_mask.png", 255);
    assert_ok(load("t", (wick_data_options){.task = WICK_SEGMENT, .classes = 3}));
    assert_contains(set.warnings.items[0], "white is 255 and is ignored");
    put_grey("t/b.png", 1);
    put_mask("t/b_mask.png", 1);
    assert_ok(load_masks("t"));
    assert_contains(set.warnings.items[0], "save all masks in one way");
}

/* Every grey of the image is 100 times its class, so a flat pixel tells what its mask must say. */
static void count_agreement(const uint8_t *samples, wick_batch_options options, int *flat)
{
    const int32_t labels[2] = {0};
    for (int64_t step = 0; step < 20; step++) {
        const wick_step_state state = {.batches = step};
        const wick_batch_sample own = wick_batch_pick(&options, &state, samples, labels, NULL, 0);
        const wick_batch_sample other = wick_batch_pick(&options, &state, samples, labels, NULL, 1);
        for (int i = 0; i < options.height * options.width; i++) {
            const int row = i / options.width;
            const int column = i % options.width;
            const float value = wick_batch_blend(&options, &own, &other, row, column, 0);
            const int32_t target = wick_batch_pixel_target(&options, &own, &other, row, column);
            const bool is_flat = fabsf(value - rintf(value)) < 1e-5F;
            if (is_flat)
                assert_int_equal(target, value == 0 ? WICK_IGNORED : lrintf(value) - 1);
            *flat += is_flat;
        }
    }
}

static void masks_follow_every_augmentation(void **state)
{
    enum { ROWS = 24, COLUMNS = 32, AREA = ROWS * COLUMNS };
    uint8_t samples[2][2][AREA];
    for (int n = 0; n < 2; n++) {
        for (int i = 0; i < AREA; i++) {
            const int block = i / COLUMNS / 4 * 8 + i % COLUMNS / 4;
            samples[n][1][i] = wick_random_bits((uint64_t)n, (uint64_t)block) % 2;
            samples[n][0][i] = (uint8_t)(100 * samples[n][1][i]);
        }
    }
    static const wick_augment augments[] = {{.flip = true, .vflip = true, .shift = 3, .cutout = 5},
                                            {.shift = 4, .reflect = true, .alternate = true},
                                            {.crop = 0.3F, .flip = true, .cutmix = 1},
                                            {.rotate = 40, .shift = 2, .crop = 0.5F}};
    for (int i = 0; i < WICK_LENGTH(augments); i++) {
        const wick_batch_options options = {ROWS,
                                            COLUMNS,
                                            1,
                                            30,
                                            30,
                                            1,
                                            .batch = 2,
                                            .target_words = 1,
                                            .masked = true,
                                            .augment = augments[i],
                                            .scale = {0.01F},
                                            .bias = {1}};
        int flat = 0;
        count_agreement(samples[0][0], options, &flat);
        assert_true(flat > 20 * 30 * 30 / 2);
    }

    /* A crop that is taken from the files. */
    const wick_shape shape = wick_shape_images(1, 1, ROWS, COLUMNS);
    put_png("s/a.png", samples[0][0], shape);
    put_png("s/a_mask.png", samples[0][1], shape);
    assert_ok(load(
        "s", (wick_data_options){.task = WICK_SEGMENT, .shape = wick_shape_images(1, 1, 20, 20)}));
    for (uint64_t stream = 0; stream < 10; stream++) {
        uint8_t sample[2][20 * 20];
        assert_ok(wick_split_read(&set.splits[WICK_TRAIN], 0, 0.2F, stream, sample[0]));
        for (int i = 0; i < 20 * 20; i++)
            assert_true(abs(sample[0][i] - 100 * sample[1][i]) < 100);
    }
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(tags_come_in_many_forms),
        IN_FOLDER(a_tag_is_never_cut_up_or_dropped),
        IN_FOLDER(a_tag_is_not_mistaken_for_another),
        IN_FOLDER(a_doubtful_number_is_refused),
        IN_FOLDER(numbers_keep_their_columns),
        IN_FOLDER(images_find_their_masks),
        IN_FOLDER(a_list_names_the_right_classes),
        IN_FOLDER(a_bad_mask_is_named),
        IN_FOLDER(no_format_gives_a_palettes_colours),
        IN_FOLDER(masks_that_would_mislead_are_reported),
        IN_FOLDER(masks_follow_every_augmentation),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    wick_dataset_free(&set);
    return failures;
}
