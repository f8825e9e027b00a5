mtrain_layer(ops PUBLIC mt_base)
