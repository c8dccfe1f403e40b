#include "fuzz/targets.h"

#include "data/dataset.h"
#include "data/decoder.h"
#include "io/pretrained.h"
#include "runtime/tuner.h"
#include "train/history.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REQUIRE(condition)                                                                         \
    ((condition) ? (void)0 : (fprintf(stderr, "%s: %s\n", #condition, wick_last_error()), abort()))

static const char *file_of(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
    return path;
}

#define LITERAL_FILE(path, text) file_of(path, text, sizeof(text) - 1)

static char *text_of(const uint8_t *bytes, size_t size)
{
    char *text = calloc(size + 1, 1);
    REQUIRE(text);
    return memcpy(text, bytes, size);
}

/* Input is either taken, or refused as such with a reason. */
static bool accepted(wick_status status)
{
    REQUIRE(status == WICK_OK || (status == WICK_BAD_INPUT && *wick_last_error()));
    return status == WICK_OK;
}

static bool model(const uint8_t *bytes, size_t size)
{
    char *text = text_of(bytes, size);
    wick_model *parsed = NULL;
    const bool sound = accepted(wick_model_parse("fuzz.wick", text, &parsed)) &&
                       accepted(wick_model_check(parsed, NULL));
    wick_model_free(parsed);
    free(text);
    return sound;
}

/* Labels must be within the classes, and the last image must be there to read. */
static void check_split(const wick_split *split, int64_t classes)
{
    for (int64_t i = 0; i < split->shape.n; i++)
        REQUIRE(split->labels[i] >= 0 && split->labels[i] < classes);
    for (int64_t i = 0; split->values && i < split->shape.n * classes; i++)
        REQUIRE(isfinite(split->values[i]));
    const int64_t bytes = wick_split_image_bytes(split);
    uint8_t *pixels = malloc((size_t)bytes);
    REQUIRE(pixels && wick_split_read(split, split->shape.n - 1, 0, 0, pixels) == WICK_OK);
    for (int64_t i = split->shape.h * split->shape.w * split->shape.c; i < bytes; i++)
        REQUIRE(pixels[i] < classes || pixels[i] == WICK_IGNORED);
    free(pixels);
}

static bool task_set(const char *path, wick_task_kind task)
{
    wick_data_options options = {.shape = wick_shape_images(1, 3, 4, 4),
                                 .cache_bytes = 1 << 20,
                                 .threads = 1,
                                 .check = true};
    wick_data_options_set_task(&options, task);
    wick_dataset set = {0};
    const bool sound = accepted(wick_dataset_load(path, &options, &set));
    for (int kind = 0; sound && kind < WICK_SPLIT_COUNT; kind++)
        if (set.splits[kind].shape.n > 0)
            check_split(&set.splits[kind], set.classes);
    wick_dataset_free(&set);
    return sound;
}

static bool data_set(const char *path)
{
    return task_set(path, WICK_CLASSIFY);
}

/* The first byte says how many of the rest are the labels' file. */
static bool idx(const uint8_t *bytes, size_t size)
{
    if (size == 0 || bytes[0] >= size)
        return false;
    mkdir("idx", 0700);
    file_of("idx/train-labels", bytes + 1, bytes[0]);
    file_of("idx/train-images", bytes + 1 + bytes[0], size - 1 - bytes[0]);
    return data_set("idx");
}

/* The first byte says how many of the rest are the names of the classes. */
static bool cifar(const uint8_t *bytes, size_t size)
{
    if (size == 0 || bytes[0] >= size)
        return false;
    mkdir("cifar", 0700);
    file_of("cifar/batches.meta.txt", bytes + 1, bytes[0]);
    return data_set(file_of("cifar/data_batch_1.bin", bytes + 1 + bytes[0], size - 1 - bytes[0]));
}

static bool npz(const uint8_t *bytes, size_t size)
{
    mkdir("npz", 0700);
    return data_set(file_of("npz/set.npz", bytes, size));
}

/* The file as images beside good labels; and as labels beside good images, if it is no images. */
static bool npy(const uint8_t *bytes, size_t size)
{
    static const char labels[] = "\x93NUMPY\1\0\x1e\0{'descr':'|u1','shape':(2,)} \n\0\1";
    static const char images[] = "\x93NUMPY\1\0\x21\0{'descr':'|u1','shape':(2,1,1)} \nab";
    mkdir("npy", 0700);
    file_of("npy/y.npy", labels, sizeof labels - 1);
    if (data_set(file_of("npy/x.npy", bytes, size)))
        return true;
    file_of("npy/x.npy", images, sizeof images - 1);
    return data_set(file_of("npy/y.npy", bytes, size));
}

/* A label file, by its name and then through its folder. */
static bool label_file(const uint8_t *bytes, size_t size, wick_task_kind task)
{
    if (mkdir("csv", 0700) == 0) {
        LITERAL_FILE("csv/a.pgm", "P5 1 1 255 a");
        LITERAL_FILE("csv/b c.pgm", "P5 1 1 255 b");
        mkdir("csv/in", 0700);
        LITERAL_FILE("csv/in/7.pgm", "P5 1 1 255 c");
        LITERAL_FILE("csv/in/m.pgm", "P5 1 1 255 \1");
    }
    const bool sound = task_set(file_of("csv/set.csv", bytes, size), task);
    task_set("csv", task);
    return sound;
}

/* Its labels are classes, or the paths of masks. */
static bool csv(const uint8_t *bytes, size_t size)
{
    return label_file(bytes, size, WICK_CLASSIFY) || label_file(bytes, size, WICK_SEGMENT);
}

static bool tags(const uint8_t *bytes, size_t size)
{
    return label_file(bytes, size, WICK_MULTILABEL);
}

static bool numbers(const uint8_t *bytes, size_t size)
{
    return label_file(bytes, size, WICK_REGRESS);
}

/* A list of classes, beside a mask of indices, of colours, or in black and white. */
static bool legend(const uint8_t *bytes, size_t size)
{
    static const char *const masks[] = {"P2 2 1 255 0 2", "P3 2 1 255 0 0 0 255 0 0",
                                        "P2 2 1 255 0 255"};
    mkdir("legend", 0700);
    LITERAL_FILE("legend/a.pgm", "P5 2 1 255 ab");
    file_of("legend/classes.txt", bytes, size);
    bool sound = false;
    for (int i = 0; i < WICK_LENGTH(masks); i++) {
        file_of("legend/a_mask.pnm", masks[i], strlen(masks[i]));
        sound |= task_set("legend", WICK_SEGMENT);
    }
    return sound;
}

/* The file is its own image too, so their sizes agree. */
static bool mask(const uint8_t *bytes, size_t size)
{
    mkdir("mask", 0700);
    file_of("mask/a.png", bytes, size);
    file_of("mask/a_mask.png", bytes, size);
    return task_set("mask", WICK_SEGMENT);
}

#define SMALL_MODEL                                                                                \
    "input channels=3 height=2 width=2 classes=2\n"                                                \
    "stem: conv out=1 kernel=1 bias=false\nflatten\nfc: linear out=classes\n"

/* As the start of a run whose classes are in another order. */
static bool fine_tune(wick_safetensors *file, const wick_model *model)
{
    wick_origin origin;
    const bool sound =
        accepted(wick_origin_read(file, &origin)) &&
        accepted(wick_weights_match_head(file, &origin, model, (char *[]){"1", "0"},
                                         wick_min(model->classes, 2), &(wick_notices){0}));
    wick_origin_free(&origin);
    return sound;
}

/* As weights that were trained elsewhere, for the model beside them. */
static bool download(wick_safetensors *file)
{
    file_of(wick_path_beside(file->path, "model.wick").text, SMALL_MODEL, strlen(SMALL_MODEL));
    wick_weights_info info;
    const bool sound = accepted(wick_download_info(file, &info)) &&
                       (file->count == 0 || fine_tune(file, info.model));
    wick_weights_info_free(&info);
    return sound;
}

/* As Wick's own weights, and as a checkpoint. */
static bool own_weights(const wick_safetensors *file)
{
    wick_weights_info info;
    if (!accepted(wick_weights_info_read(file, &info)))
        return false;
    wick_manifest manifest;
    accepted(wick_checkpoint_position(file, wick_task_of(info.model), &(wick_position){0}));
    accepted(wick_checkpoint_manifest(file, &manifest));
    wick_manifest_free(&manifest);
    wick_weights_info_free(&info);
    return true;
}

/* The file as weights, and as a set that is packed for its own task. */
static bool safetensors(const uint8_t *bytes, size_t size)
{
    mkdir("tensors", 0700);
    const char *path = file_of("tensors/file.safetensors", bytes, size);
    wick_safetensors file;
    if (!accepted(wick_safetensors_open(path, &file)))
        return false;
    for (int i = 0; i < file.count; i++)
        if (wick_stored_is_real(&file.tensors[i]))
            wick_stored_is_finite(&file.tensors[i]);
    wick_task_kind task = WICK_CLASSIFY;
    const bool packed = accepted(wick_task_kind_read(&file, &task)) && task_set(path, task);
    const bool weights =
        wick_safetensors_metadata(&file, "wick_version") ? own_weights(&file) : download(&file);
    wick_safetensors_close(&file);
    return packed || weights;
}

/* A download's config.json. */
static bool config(const uint8_t *bytes, size_t size)
{
    mkdir("config", 0700);
    file_of("config/config.json", bytes, size);
    wick_safetensors file;
    REQUIRE(wick_safetensors_open(LITERAL_FILE("config/model.safetensors", "\2\0\0\0\0\0\0\0{}"),
                                  &file) == WICK_OK);
    const bool sound = download(&file);
    wick_safetensors_close(&file);
    return sound;
}

/* A run's metrics.csv, which a resumed run reads. */
static bool metrics(const uint8_t *bytes, size_t size)
{
    wick_history history = {0};
    accepted(wick_history_read(&history, file_of("metrics.csv", bytes, size), 100));
    free(history.epochs);
    return history.count > 0;
}

static bool exif(const uint8_t *bytes, size_t size)
{
    wick_decoding job = {.orientation = 0};
    wick_decoding_orient(&job, bytes, size);
    REQUIRE(job.orientation >= 0 && job.orientation <= 8);
    return job.orientation > 0;
}

/* Our own part is PNM, PNG's chunks, TIFF's samples, the checks for a file that is cut short, and
 * resizing. */
static bool image(const uint8_t *bytes, size_t size)
{
    uint8_t pixels[5 * 7 * 3];
    return accepted(wick_image_crop(file_of("image", bytes, size), wick_shape_images(1, 3, 5, 7),
                                    NULL, size % 2 ? 0.1F : 0, size, pixels));
}

/* The checksum is made right, or nothing would get past it. */
static bool tuning(const uint8_t *bytes, size_t size)
{
    char folder[PATH_MAX];
    REQUIRE(getcwd(folder, sizeof folder) && setenv("XDG_CACHE_HOME", folder, 1) == 0);
    mkdir("wick", 0700);
    mkdir("wick/tuning-6", 0700);
    char *text = text_of(bytes, size);
    FILE *file = fopen(wick_text_format("wick/tuning-6/%016" PRIx64, wick_hash("key")).text, "w");
    REQUIRE(file && fprintf(file, "%016" PRIx64 "\n%s", wick_hash(text), text) > 0 &&
            !fclose(file));
    free(text);
    static wick_algorithm_list findings;
    const bool sound = wick_tune_cache_load("key", &findings);
    if (sound)
        wick_tune_cache_save("key", &findings);
    return sound;
}

const fuzz_target fuzz_targets[] = {{"model", model},
                                    {"idx", idx},
                                    {"cifar", cifar},
                                    {"npz", npz},
                                    {"npy", npy},
                                    {"csv", csv},
                                    {"tags", tags},
                                    {"numbers", numbers},
                                    {"legend", legend},
                                    {"mask", mask},
                                    {"safetensors", safetensors},
                                    {"config", config},
                                    {"metrics", metrics},
                                    {"exif", exif},
                                    {"image", image},
                                    {"tuning", tuning},
                                    {0}};
