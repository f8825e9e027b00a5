mtrain_layer(train PUBLIC mt_io mt_comm mt_eval mt_models mt_cpu)
target_compile_definitions(mt_train PRIVATE MT_VERSION="${PROJECT_VERSION}")
