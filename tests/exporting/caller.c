/* caller WEIGHTS THREADS: runs the exported model on each set of inputs that stdin holds.
   A tensor travels as its struct, its length in bytes, and its bytes. Each call is answered by
   its status, and then the outputs or the error. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static const int64_t item_bytes[] = {0, 1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};

static int failed(int64_t status, const partita_error *error) {
    fwrite(&status, sizeof status, 1, stdout);
    if (status != PARTITA_OK) fwrite(error, sizeof *error, 1, stdout);
    return status != PARTITA_OK;
}

int main(int count, char **words) {
    model_model *model;
    partita_error error = {{0}};
    if (count != 3) return 2;
    if (failed(model_load(&model, words[1], atoi(words[2]), &error), &error)) return model != NULL;
    while (getchar() != EOF) {
        partita_tensor inputs[MODEL_INPUTS + 1], outputs[MODEL_OUTPUTS + 1];
        int64_t bytes;
        for (int n = 0; n < MODEL_INPUTS; n++) {
            if (!fread(&inputs[n], sizeof inputs[n], 1, stdin) || !fread(&bytes, 8, 1, stdin)) return 2;
            inputs[n].data = bytes ? malloc(bytes) : NULL;
            if (bytes && !fread(inputs[n].data, bytes, 1, stdin)) return 2;
        }
        int is_refused = failed(model_run(model, inputs, outputs, &error), &error);
        if (is_refused && model_run(model, inputs, outputs, NULL) == PARTITA_OK) return 3;
        for (int n = 0; n < MODEL_OUTPUTS; n++) {
            if (is_refused && outputs[n].data) return 4;
            if (!is_refused) {
                bytes = item_bytes[outputs[n].dtype];
                for (int dim = 0; dim < outputs[n].rank; dim++) bytes *= outputs[n].shape[dim];
                fwrite(&outputs[n], sizeof outputs[n], 1, stdout);
                fwrite(outputs[n].data, 1, bytes, stdout);
            }
            model_release(&outputs[n]);
        }
        for (int n = 0; n < MODEL_INPUTS; n++) free(inputs[n].data);
    }
    model_unload(model);
    return 0;
}
