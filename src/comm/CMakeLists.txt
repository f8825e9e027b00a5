mtrain_layer(comm PUBLIC mt_device)
