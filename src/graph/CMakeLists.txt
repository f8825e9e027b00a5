mtrain_layer(graph PUBLIC mt_ops)
