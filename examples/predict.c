/* Prints the objects that a trained model finds.
 *     predict-example runs/first/best.safetensors photo.jpg... */
#include <mtrain/predict.h>

#include <stdio.h>

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "Usage: %s WEIGHTS IMAGE...\n", argv[0]);
        return 2;
    }
    const mt_predictor_options options = {.job.weights = argv[1]};
    mt_predictor *predictor;
    mt_error err;
    mt_status status = mt_predictor_open(&options, &predictor, &err);
    for (int image = 2; status == MT_OK && image < argc; image++) {
        mt_prediction found;
        status = mt_predictor_run_file(predictor, argv[image], &found, &err);
        for (size_t i = 0; i < found.count; i++) {
            const mt_detected_object *object = &found.objects[i];
            printf("%s\t%s\t%.3f\t%.1f %.1f %.1f %.1f\n", argv[image], object->class_name,
                   object->score, object->x1, object->y1, object->x2, object->y2);
        }
        mt_prediction_free(&found);
    }
    if (status != MT_OK) fprintf(stderr, "%s\n", err.message);
    mt_predictor_close(predictor);
    return status != MT_OK;
}
