#include "io/import.h"

#include "base/ini.h"
#include "base/log.h"
#include "base/memory.h"
#include "models/model.h"

#include <stdio.h>
#include <stdlib.h>

mt_status mt_import_open(mt_import *import, const char *path, mt_stop stop, mt_error *err)
{
    *import = (mt_import){0};
    MT_TRY(mt_tensor_file_open(path, stop, &import->file, err));
    const mt_safetensors *metadata = mt_tensor_file_metadata(import->file);
    if (metadata && mt_is_checkpoint(metadata))
        MT_TRY(mt_checkpoint_read_info(metadata, &import->checkpoint, err));
    if (mt_import_answers(import)) {
        char origin[MT_PATH_MAX];
        MT_TRY(mt_path(origin, err, "%s: mtrain.vocabulary", path));
        return mt_vocabulary_parse(origin, import->checkpoint.vocabulary, &import->vocabulary, err);
    }

    const bool known = mt_naming_find(import->file, &import->naming);
    const char *other = mt_unsupported_model(&import->naming);
    if (other)
        return mt_fail(err, MT_ERR_INPUT,
                       "%s: this model is %s; mtrain has the RPN and Fast, Faster and Mask R-CNN, "
                       "on ResNet-18, 34, 50, 101 and 152, AlexNet and VGG16, and YOLOv3",
                       path, other);
    const size_t count = mt_tensor_file_count(import->file);
    if (!known)
        return mt_fail(
            err, MT_ERR_INPUT,
            "%s: none of its %zu tensors belongs to a ResNet, AlexNet, VGG16 or an R-CNN: expected "
            "names such as layer1.0.conv1.weight or " MT_BODY "layer1.0.conv1.weight, found %s",
            path, count, count ? mt_tensor_file_at(import->file, 0)->name : "none");
    import->architecture = mt_architecture_of(&import->naming);
    if (import->architecture.classes > MT_MAX_MODEL_CLASSES)
        return mt_fail(err, MT_ERR_INPUT, "%s: it has more than the limit of %d classes", path,
                       MT_MAX_MODEL_CLASSES);
    return MT_OK;
}

void mt_import_close(mt_import *import)
{
    free(import->guessed);
    mt_vocabulary_free(&import->vocabulary);
    mt_checkpoint_free_info(&import->checkpoint);
    mt_tensor_file_close(import->file);
    *import = (mt_import){0};
}

/* What weights lack, their config says nothing about. */
typedef struct {
    bool rpn, roi, mask, ssh;
} absent_parts;

static absent_parts absent_from(const mt_import *import)
{
    const mt_architecture *a = &import->architecture;
    return (absent_parts){!a->anchors, a->proposes_only, !a->mask_channels, !a->ssh_channels};
}

static bool is_left_alone(absent_parts absent, const char *key)
{
    return strcmp(key, "model.type") == 0 || (absent.rpn && mt_has_prefix(key, "rpn.")) ||
           (absent.roi && mt_has_prefix(key, "roi.")) ||
           (absent.ssh && mt_has_prefix(key, "ssh.")) ||
           (absent.mask && mt_has_prefix(key, "mask."));
}

typedef struct {
    mt_config *config;
    const char *path;
    const mt_log *log;
    absent_parts absent;
    mt_text changes;
    mt_error *failure; /* kept from the INI parser, as the user has no such text to look at */
} adoption;

static mt_status adopt_entry(void *context, const mt_ini_entry *entry, mt_error *err)
{
    const adoption *a = context;
    if (!entry->section || !entry->key) return MT_OK;
    char key[2 * MT_NAME_MAX];
    snprintf(key, sizeof key, "%s.%s", entry->section, entry->key);
    if (is_left_alone(a->absent, key)) return MT_OK;
    if (mt_config_adopt(a->config, key, entry->value, a->path, a->log, a->failure) == MT_OK)
        return MT_OK;
    *err = *a->failure;
    return err->status;
}

static mt_status note_change(void *context, const char *key, const char *before, const char *after,
                             mt_error *err)
{
    (void)before;
    mt_text *changes = &((adoption *)context)->changes;
    mt_text_printf(changes, "%s%s = %s", changes->length ? "; " : "", key, after);
    return mt_text_check(changes, err);
}

/* Frees `ini`. */
static mt_status adopt(mt_config *config, mt_text *ini, absent_parts absent, const char *path,
                       const char *kind, const mt_log *log, mt_error *err)
{
    adoption a = {config, path, log, absent, .failure = &(mt_error){0}};
    mt_config *before = mt_alloc(1, sizeof *before, err);
    mt_status status = before ? mt_text_check(ini, err) : MT_ERR_MEMORY;
    if (status == MT_OK) {
        *before = *config;
        status = mt_ini_parse(path, mt_text_string(ini), adopt_entry, &a, err);
    }
    if (a.failure->status != MT_OK) *err = *a.failure;
    if (status == MT_OK) status = mt_config_compare(before, config, note_change, &a, err);
    if (status == MT_OK && a.changes.length)
        mt_info(log, "config   for these %s weights: %s", kind, a.changes.data);
    mt_text_free(&a.changes);
    mt_text_free(ini);
    free(before);
    return status;
}

static mt_status adopt_config(mt_config *config, const mt_config *trained, absent_parts absent,
                              const char *path, const mt_log *log, mt_error *err)
{
    mt_text ini = {0};
    mt_config_write(trained, MT_CONFIG_MODEL, &ini);
    return adopt(config, &ini, absent, path, "mtrain", log, err);
}

mt_status mt_inherit_config(mt_config *config, const mt_config *trained, const char *path,
                            const mt_log *log, mt_error *err)
{
    return adopt_config(config, trained, (absent_parts){0}, path, log, err);
}

static mt_status inherit(const mt_import *import, mt_config *config, const mt_log *log,
                         mt_error *err)
{
    mt_config *trained = mt_alloc(1, sizeof *trained, err);
    if (!trained) return MT_ERR_MEMORY;
    mt_config_defaults(trained);
    mt_status status = mt_checkpoint_read_config(mt_tensor_file_metadata(import->file),
                                                 &import->checkpoint, trained, err);
    if (status == MT_OK)
        status = adopt_config(config, trained, absent_from(import),
                              mt_tensor_file_path(import->file), log, err);
    free(trained);
    return status;
}

/* A renamed copy of torchvision's COCO weights cannot be told from a model trained like them. */
static void mention_epsilon(const mt_import *import, const mt_config *config, const mt_log *log)
{
    const mt_architecture *a = &import->architecture;
    if (import->naming.dialect == &mt_torchvision_dialect && a->classes == 90 &&
        strcmp(a->backbone, "resnet50") == 0 && config->model.norm_eps != 0)
        mt_info(log, "config   if these are torchvision's COCO_V1 weights under another name, add "
                     "--set model.norm_eps=0, as torchvision does");
}

static void mention_cfg(const mt_import *import, const mt_log *log)
{
    const mt_darknet_file *file = mt_tensor_file_darknet(import->file);
    if (file && mt_darknet_is_whole(file) && !file->cfg_path[0])
        mt_info(log, "config   no .cfg of the same name lies beside them; if they were not trained "
                     "with the published anchors, put it there or set yolo.anchors");
}

mt_status mt_import_check_kind(const mt_import *import, const mt_config *config, mt_error *err)
{
    const bool answers = mt_import_answers(import);
    if (answers == mt_model_gives_of(config).answers) return MT_OK;
    return mt_fail(
        err, MT_ERR_INPUT, "%s: these weights %s, and so are for another model.type (%s)%s",
        mt_tensor_file_path(import->file), answers ? "answer questions" : "read pictures",
        mt_config_origin(config, "model.type"),
        answers ? "" : "; mtrain extract makes features with them");
}

mt_status mt_import_configure(const mt_import *import, mt_config *config, const mt_log *log,
                              mt_error *err)
{
    const mt_architecture *a = &import->architecture;
    MT_TRY(mt_import_check_kind(import, config, err));
    if (a->recipe && a->yolo != config->model.type && !config->stages.count)
        return mt_fail(
            err, MT_ERR_INPUT, "%s: these weights are for another model.type (%s); give --cfg %s",
            mt_tensor_file_path(import->file), mt_config_origin(config, "model.type"), a->recipe);
    if (import->checkpoint.config) return inherit(import, config, log, err);
    const mt_dialect *dialect = import->naming.dialect;
    mt_text ini = {0};
    mt_architecture_write(&import->architecture, &ini);
    if (dialect->conventions && dialect->conventions(&import->naming, &ini, err) != MT_OK) {
        mt_text_free(&ini);
        return err->status;
    }
    MT_TRY(adopt(config, &ini, absent_from(import), mt_tensor_file_path(import->file),
                 dialect->name, log, err));
    mention_epsilon(import, config, log);
    mention_cfg(import, log);
    return MT_OK;
}

/* An export of foreign weights has no training data, and maybe only numbers for names. */
static bool names_its_classes(const mt_checkpoint_info *checkpoint)
{
    for (size_t i = 0; i < checkpoint->class_count; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i + 1);
        if (checkpoint->data || strcmp(checkpoint->classes[i].name, number) != 0) return true;
    }
    return false;
}

mt_status mt_import_name_classes(mt_import *import, const mt_store *data, mt_error *err)
{
    if (import->classes) return MT_OK;
    const mt_checkpoint_info *checkpoint = &import->checkpoint;
    import->class_count = (size_t)import->architecture.classes;
    if (import->architecture
            .proposes_only) { /* it has the classes that it was trained on, if any */
        import->class_count = checkpoint->class_count ? checkpoint->class_count : 1;
        import->classes = checkpoint->class_count ? checkpoint->classes : &mt_any_object;
        return MT_OK;
    }
    if (checkpoint->class_count == import->class_count && names_its_classes(checkpoint)) {
        import->classes = checkpoint->classes;
        return MT_OK;
    }
    const mt_darknet_file *darknet = mt_tensor_file_darknet(import->file);
    if (darknet && (import->classes = darknet->classes)) return MT_OK;
    MT_TRY(mt_guess_classes(import->class_count, data, &import->guessed, &import->source, err));
    import->classes = import->guessed;
    return MT_OK;
}
