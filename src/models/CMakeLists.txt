mtrain_layer(models PUBLIC mt_graph mt_data)
