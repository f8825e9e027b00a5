mtrain_layer(train PUBLIC mt_eval)
