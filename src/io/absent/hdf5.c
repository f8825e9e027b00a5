/* Stands in for features/hdf5*.c in a build without libhdf5. */
#include "io/features/formats.h"

mt_status mt_open_hdf5_features(const mt_feature_opening *opening, mt_feature_source **out,
                                mt_error *err)
{
    (void)out;
    return mt_fail(err, MT_ERR_INPUT,
                   "%s: this mtrain was built without HDF5; install libhdf5-dev and build it again",
                   opening->path);
}
