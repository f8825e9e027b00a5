mtrain_layer(eval PUBLIC mt_data)
