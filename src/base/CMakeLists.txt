mtrain_layer(base PUBLIC Threads::Threads m PRIVATE PkgConfig::YAJL)
