mtrain_layer(device PUBLIC mt_graph)
